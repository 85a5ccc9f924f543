"""Launches the Triton step. Sums come back in parts: (batch, parts, channels, channels + 1)."""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from ..hartley.gpu import join_sheets, split_into_sheets
from ..precision import without_autocast
from ..tiles import block_size, dot_precision, launch
from . import gpu_kernels as kernels
from .statistics import Affine

Bases = list[Tensor] | None
ROWS = 8
# Voxels in a tile, and warps for 16 channels: the largest shares that spill no register.
FORWARD, BACKWARD = (32, 2), (16, 4)


def step(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Bases,
    y: Tensor | None,
    spectrum: Tensor | None,
    moments: bool,
) -> Tensor | None:
    rows, sums = _empty_rows(x, spectrum, bases), _empty_sums(x) if moments else None
    inputs = *affine[:3], _to_rows(affine.far, bases, 1.0)
    _launch(kernels.step_rows, x, bases, skip, *inputs, _volume(y), rows, sums)
    _from_rows(rows, spectrum, bases, 1 / math.prod(x.shape[2:]))
    return sums


def step_backward(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Bases,
    grad_y: Tensor | None,
    grad_summary: Affine,
    grad_x: Tensor,
    grad_far: Tensor | None,
) -> Tensor | None:
    rows, sums = _empty_rows(x, grad_far, bases), None if affine.weight is None else _empty_sums(x)
    _, pull, push, grad_spectrum = grad_summary
    inputs = *affine[:3], _to_rows(affine.far, bases, 1.0)
    grad_rows = _to_rows(grad_spectrum, bases, 1 / math.prod(x.shape[2:]))
    gradients = _volume(grad_y), pull, push, grad_rows, _volume(grad_x)
    _launch(kernels.step_rows_backward, x, bases, skip, *inputs, *gradients, rows, sums)
    _from_rows(rows, grad_far, bases, 1.0)
    return sums


def _launch(kernel: Any, x: Tensor, bases: Bases, skip: bool, *arguments: Any) -> None:
    voxels, warps = FORWARD if kernel is kernels.step_rows else BACKWARD
    basis, waves = (None, 1) if bases is None else (bases[2].T.contiguous(), len(bases[2]))
    launch(
        kernel,
        x.shape[0] * _parts(x),
        x,
        *(_volume(x), *arguments, basis, tuple(x.shape[2:])),
        *(skip, x.shape[1], waves, ROWS, voxels, dot_precision()),
        num_warps=min(8, warps * block_size(x.shape[1]) // 16),
        num_stages=1,
    )


def _parts(x: Tensor) -> int:
    return x.shape[2] * cdiv(x.shape[3], ROWS)


def _volume(x: Tensor | None) -> tuple[Any, ...] | None:
    return None if x is None else (x, *x.stride()[:3])


def _empty_sums(x: Tensor) -> Tensor:
    batch, channels = x.shape[:2]
    return x.new_empty((batch, _parts(x), channels, channels + 1), dtype=torch.float32)


def _empty_rows(x: Tensor, spectrum: Tensor | None, bases: Bases) -> Tensor | None:
    if spectrum is None or bases is None:
        return None
    return spectrum.new_empty((*x.shape[:4], bases[2].shape[0]))


def _along_height(matrix: Tensor, sheets: Tensor) -> Tensor:
    stacked = sheets.flatten(0, 2)
    with without_autocast(sheets):
        return torch.bmm(matrix.expand(len(stacked), -1, -1), stacked).unflatten(
            0, sheets.shape[:3]
        )


def _to_rows(spectrum: Tensor | None, bases: Bases, scale: float) -> Tensor | None:
    if spectrum is None or bases is None:
        return None
    return _along_height(bases[1].T, split_into_sheets(spectrum, bases, scale))


def _from_rows(rows: Tensor | None, spectrum: Tensor | None, bases: Bases, scale: float) -> None:
    if rows is not None and spectrum is not None and bases is not None:
        join_sheets(_along_height(bases[1], rows), spectrum, bases, scale)
