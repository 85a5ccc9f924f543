"""Launches the Triton patch embedding."""

from collections.abc import Sequence
from math import gcd
from typing import Any

import torch
from torch import Tensor

from ..launch import Team, cdiv, is_exact, launch, multiprocessors, two_tiles
from ..tiles import matrices, tileable
from . import gpu_kernels as kernels
from .checks import Gather

# A tile's rows, features and most dims.
FORWARD, WEIGHT_GRADIENT = (64, 32, 64, Team(4, 3)), (32, 64, 96, Team(4, 3))
SURFACE_GRADIENT = {False: (64, 64, 16, Team(4, 2)), True: (64, 32, 16, Team(4, 2))}  # by taps
PACKED, PARTS_AT_ONCE = 1024, 2  # numbers in a tile of the copy; programs for each multiprocessor


def embed(x: Tensor, gather: Gather, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    batch, patches, dim = out.shape
    rows, features, most, team = FORWARD
    dims = two_tiles(dim, most)
    launch(
        *(kernels.embed_patches, cdiv(batch * patches, rows) * cdiv(dim, sum(dims)), team),
        (_packed(x, gather), gather.patches, weight, bias, out),
        *(*_sizes(x, gather), dim, rows, features, *dims, is_exact(out.dtype)),
    )


def embed_backward(
    x: Tensor,
    gather: Gather,
    weight: Tensor,
    grad: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    tokens, exact = tileable(grad.flatten(0, 1)), is_exact(grad.dtype)
    count, (dim, width) = tokens.shape[0], weight.shape
    sizes = *_sizes(x, gather), matrices(tokens)
    if grad_weight is not None:
        rows, features, most, team = WEIGHT_GRADIENT
        dims = two_tiles(dim, most)
        tiles = cdiv(dim, sum(dims)) * cdiv(width, features)
        wanted = max(1, PARTS_AT_ONCE * multiprocessors(x) // tiles)
        rows_per_part = cdiv(count, wanted * rows) * rows
        sums = weight.new_empty(cdiv(count, rows_per_part), dim, width)
        launch(
            *(kernels.embed_weight_gradient, sums.shape[0] * tiles, team),
            (_packed(x, gather), gather.patches, tokens, sums),
            *(*sizes, rows_per_part, rows, features, *dims, exact),
        )
        torch.sum(sums, 0, out=grad_weight)
    if grad_x is not None:
        rows, features, step, team = SURFACE_GRADIENT[gather.taps is not None]
        launch(
            *(kernels.embed_surface_gradient, cdiv(count, rows) * cdiv(width, features), team),
            (grad_x.zero_(), *gather, tokens, weight),
            *(*sizes, x.shape[2], _tables(x, gather)[0], rows, features, step, exact),
        )


def _packed(x: Tensor, gather: Gather) -> Tensor:
    (batch, channels, sources), (stack, targets) = x.shape, _tables(x, gather)
    packed = x.new_empty(batch, targets, channels, dtype=torch.float32)
    side = min(1 << (channels - 1).bit_length(), 16)
    launch(
        *(
            kernels.pack_surface,
            batch * cdiv(channels, side) * cdiv(targets * side, PACKED),
            Team(),
        ),
        (x, *gather[1:], packed),
        *(x.stride(), sources, targets, stack, channels, side, PACKED // side),
    )
    return packed


def _tables(x: Tensor, gather: Gather) -> Sequence[int]:
    """Their number, and the vertices that the patches index."""
    return (0, x.shape[2]) if gather.taps is None else gather.taps.shape[:2]


def _sizes(x: Tensor, gather: Gather) -> tuple[Any, ...]:
    (batch, channels, _), (patches, size) = x.shape, gather.patches.shape
    return (batch, _tables(x, gather)[1], patches), (channels, size * channels, gcd(channels, 4))
