"""Launches the Triton patch embedding."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from ..tiles import block_size, dot_precision, launch, matrices, multiprocessors, tileable
from . import gpu_kernels as kernels
from .checks import Gather

WIDE, NARROW = 32, 16  # a tile's side that is kept, and the side that is summed over
MOST_DIMS = 256  # a program gathers its tile once for this many outputs


def embed(x: Tensor, gather: Gather, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    tokens, dims = out.flatten(0, 1), _dims(weight)
    launch(
        kernels.embed_patches,
        cdiv(len(tokens), WIDE) * cdiv(len(weight), dims),
        x,
        *(*_source(x, gather), matrices(weight), bias, matrices(tokens)),
        *(WIDE, NARROW, dims, dot_precision(out.dtype)),
        num_warps=8,
        num_stages=2,
    )


def embed_backward(
    x: Tensor,
    gather: Gather,
    weight: Tensor,
    grad: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    tokens, precision = tileable(grad.flatten(0, 1)), dot_precision(grad.dtype)
    if grad_weight is not None:
        dims = _dims(weight)
        tiles = cdiv(len(weight), dims) * cdiv(weight.shape[1], WIDE)
        rows_per_part = cdiv(len(tokens), cdiv(2 * multiprocessors(x), tiles) * NARROW) * NARROW
        sums = weight.new_empty((cdiv(len(tokens), rows_per_part), *weight.shape))
        launch(
            kernels.embed_weight_gradient,
            len(sums) * tiles,
            x,
            *(*_source(x, gather), matrices(tokens), sums, rows_per_part),
            *(NARROW, WIDE, dims, precision),
            num_warps=8,
            num_stages=2,
        )
        torch.sum(sums, 0, out=grad_weight)
    if grad_x is not None:
        launch(
            kernels.embed_surface_gradient,
            cdiv(len(tokens), WIDE) * cdiv(weight.shape[1], WIDE),
            x,
            *(*_source(grad_x.zero_(), gather), matrices(tokens), matrices(weight)),
            *(WIDE, WIDE, NARROW, precision),
            num_stages=2,
        )


def _dims(weight: Tensor) -> int:
    return min(MOST_DIMS, block_size(len(weight)))


def _source(x: Tensor, gather: Gather) -> tuple[Any, ...]:
    patches, taps, tap_weights, choice = gather
    tables = None if taps is None else (taps, tap_weights, choice, *taps.shape[:2])
    return (x, *x.shape, *x.stride()), (patches, *patches.shape), tables
