"""Launches the Triton patch embedding."""

from typing import Any

import torch
from torch import Tensor

from ..launch import Team, cdiv, is_exact, launch, multiprocessors, two_tiles
from ..tiles import matrices, tileable
from . import gpu_kernels as kernels
from .checks import Gather

# A tile's rows, features and most dims, without resampling and with it.
FORWARD = {False: (64, 16, 96, Team(4, 3)), True: (64, 16, 96, Team(4, 1))}
WEIGHT_GRADIENT = {False: (32, 64, 96, Team(4, 3)), True: (16, 64, 64, Team(4, 2))}
SURFACE_GRADIENT = {False: (64, 64, 16, Team(4, 2)), True: (64, 32, 16, Team(4, 2))}
PARTS_AT_ONCE = 2


def embed(x: Tensor, gather: Gather, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    batch, patches, dim = out.shape
    rows, features, most, team = FORWARD[gather.taps is not None]
    dims = two_tiles(dim, most)
    launch(
        *(kernels.embed_patches, cdiv(batch * patches, rows) * cdiv(dim, sum(dims)), team),
        (x, *gather, weight, bias, out),
        *(*_sizes(x, gather), dim, weight.shape[1], rows, features, *dims, is_exact(out.dtype)),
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
    if grad_weight is not None:
        rows, features, most, team = WEIGHT_GRADIENT[gather.taps is not None]
        dims = two_tiles(dim, most)
        tiles = cdiv(dim, sum(dims)) * cdiv(width, features)
        wanted = max(1, PARTS_AT_ONCE * multiprocessors(x) // tiles)
        rows_per_part = cdiv(count, wanted * rows) * rows
        sums = weight.new_empty(cdiv(count, rows_per_part), dim, width)
        launch(
            *(kernels.embed_weight_gradient, sums.shape[0] * tiles, team),
            (x, *gather, tokens, sums),
            *(*_sizes(x, gather), matrices(tokens), rows_per_part, rows, features, *dims, exact),
        )
        torch.sum(sums, 0, out=grad_weight)
    if grad_x is not None:
        rows, features, step, team = SURFACE_GRADIENT[gather.taps is not None]
        launch(
            *(kernels.embed_surface_gradient, cdiv(count, rows) * cdiv(width, features), team),
            (grad_x.zero_(), *gather, tokens, weight),
            *(*_sizes(grad_x, gather), matrices(tokens), width, rows, features, step, exact),
        )


def _sizes(x: Tensor, gather: Gather) -> tuple[Any, ...]:
    tables = (0, 0) if gather.taps is None else gather.taps.shape[:2]
    return (*x.shape, *x.stride()), (*gather.patches.shape, *tables)
