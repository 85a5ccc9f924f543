"""Launches the Triton kernels."""

from typing import Any

from torch import Tensor

from ..launch import Team, cdiv, launch
from . import gpu_kernels as kernels

TILE, TEAM = 4096, Team(8)  # a program's scores


def _padded(classes: int) -> int:
    return 1 << (classes - 1).bit_length()


def part_voxels(classes: int) -> int:
    return TILE // _padded(classes)


def part_sums(logits: Tensor, labels: Tensor, parts: Tensor) -> None:
    _launch(kernels.pearson_parts, logits, labels, parts)


def gradient(logits: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> None:
    _launch(kernels.pearson_gradient, logits, labels, slopes, grad)


def _launch(kernel: Any, logits: Tensor, labels: Tensor, *others: Tensor) -> None:
    batch, classes, voxels = logits.shape
    tile, arrays = (_padded(classes), part_voxels(classes)), (logits, labels.contiguous(), *others)
    programs = batch * cdiv(voxels, tile[1])
    launch(kernel, programs, TEAM, arrays, (batch, classes, voxels), logits.stride(), *tile)
