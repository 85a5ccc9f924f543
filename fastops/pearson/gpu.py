"""Launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from ..launch import Team, cdiv, launch
from . import gpu_kernels as kernels

TILE, TEAM = 4096, Team(8)  # a program's scores


def _padded(classes: int) -> int:
    return 1 << (classes - 1).bit_length()


def _part_voxels(classes: int) -> int:
    return TILE // _padded(classes)


def sums(logits: Tensor, labels: Tensor, out: Tensor) -> bool:
    """Return whether every label is a class."""
    batch, classes, voxels = logits.shape
    step = _part_voxels(classes)
    parts = out.new_empty(4, batch, classes, cdiv(voxels, step))
    part_sums(logits, labels, parts)
    means, counts, squares, products = parts
    sizes = torch.full_like(means[0, 0], step)
    sizes[-1] = (voxels - 1) % step + 1
    mean, count = (sizes * means).sum(2) / voxels, counts.sum(2)
    shifts = means - mean[..., None]
    squares, products = (squares + sizes * shifts**2).sum(2), (products + counts * shifts).sum(2)
    truth = count * (sizes - counts).sum(2) / voxels
    torch.stack([mean, count / voxels, squares, truth, products * (truth > 0)], out=out)
    return bool((counts.sum(1) == sizes).all())  # last, since reading it waits for the stream


def part_sums(logits: Tensor, labels: Tensor, parts: Tensor) -> None:
    """Of each part: the mean score, the truth's count, and sums about that mean."""
    _launch(kernels.pearson_parts, logits, labels, parts)


def gradient(logits: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> None:
    _launch(kernels.pearson_gradient, logits, labels, slopes, grad)


def _launch(kernel: Any, logits: Tensor, labels: Tensor, *others: Tensor) -> None:
    batch, classes, voxels = logits.shape
    tile, arrays = (_padded(classes), _part_voxels(classes)), (logits, labels.contiguous(), *others)
    programs = batch * cdiv(voxels, tile[1])
    launch(kernel, programs, TEAM, arrays, (batch, classes, voxels), logits.stride(), *tile)
