"""Launches the Triton step, whose sums come in parts: (batch, parts, channels, channels + 1)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from ..hartley.gpu import join_sheets, split_into_sheets
from ..hartley.layout import cells
from ..precision import without_autocast
from ..summary import Affine
from ..tiles import block_size, dot_precision, launch
from . import gpu_kernels as kernels

Bases = Sequence[Tensor] | None
ROWS = 8
# Voxels in a tile, and warps for 16 channels: the largest shares that spill no register.
FORWARD, BACKWARD = (32, 2), (16, 4)


def step(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Bases,
    y: Tensor | None,
    summary: Sequence[Tensor | None],
) -> None:
    spectrum, mean, covariance = summary
    rows, sums = _empty_rows(x, spectrum, bases), None if mean is None else _empty_sums(x)
    inputs, voxels = (*affine[:3], _to_rows(affine.far, bases, 1.0)), math.prod(x.shape[2:])
    _launch(kernels.step_rows, x, bases, skip, *inputs, _volume(y), rows, sums)
    _from_rows(rows, spectrum, bases, 1 / voxels)
    if sums is not None:
        averages = sums.sum(1, dtype=torch.float64) / voxels
        shift = averages[:, :, -1:]
        torch.baddbmm(averages[:, :, :-1], shift, shift.mT, alpha=-1, out=covariance)
        torch.add(shift[:, :, 0], affine.centre, alpha=int(skip), out=mean)


def step_backward(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Bases,
    outputs: Sequence[Tensor | None],
    grad_y: Tensor | None,
    passed: Tensor | None,
    grad_summary: Sequence[Any],
    grad_x: Tensor,
    grad_affine: Sequence[Any],
) -> None:
    grad_spectrum, grad_mean, grad_covariance = grad_summary
    grad_weight, grad_bias, grad_far = grad_affine
    _, mean, _ = outputs
    pull, push, voxels = None, None, math.prod(x.shape[2:])
    if mean is not None:
        # pull (y - centre) + push is each voxel's share of the moments' gradients.
        pull = (grad_covariance + grad_covariance.mT) / voxels
        shift = (mean - affine.centre if skip else mean)[:, :, None]
        push = torch.baddbmm(grad_mean[:, :, None] / voxels, pull, shift, alpha=-1)[:, :, 0]
        pull, push = pull.float().contiguous(), push.float().contiguous()
    rows, sums = _empty_rows(x, grad_far, bases), None if affine.weight is None else _empty_sums(x)
    inputs = *affine[:3], _to_rows(affine.far, bases, 1.0)
    grad_rows = _to_rows(grad_spectrum, bases, 1 / voxels)
    gradients = _volume(grad_y), pull, push, grad_rows, _volume(grad_x)
    _launch(kernels.step_rows_backward, x, bases, skip, *inputs, *gradients, rows, sums)
    _from_rows(rows, grad_far, bases, 1.0)
    if passed is not None:
        grad_x += passed
    if sums is not None:
        total = sums.sum(1)
        grad_weight.copy_(total[:, :, :-1])
        grad_bias.copy_(total[:, :, -1])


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
    return _along_height(bases[1].T, split_into_sheets(cells(spectrum), bases, scale))


def _from_rows(rows: Tensor | None, spectrum: Tensor | None, bases: Bases, scale: float) -> None:
    if rows is not None and spectrum is not None and bases is not None:
        join_sheets(_along_height(bases[1], rows), cells(spectrum), bases, scale)
