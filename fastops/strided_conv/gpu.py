"""Launches the Triton convolutions."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from ..shapes import with_whole_planes
from ..tiles import dot_precision, launch, multiprocessors
from . import gpu_kernels as kernels

CHANNELS, CORNERS, VOXELS = 16, 32, 64


def upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    image: Tensor,
) -> None:
    maps, weight = [*map(with_whole_planes, maps)], weight.flatten(1)
    programs = _tiles(maps[0]) * cdiv(weight.shape[1], CORNERS)
    arguments = tuple(map(_map, maps)), weight, bias, addend, _image(image)
    _launch(kernels.upsample_tiles, programs, image, *arguments)


def downsample(image: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    programs = _tiles(out) * cdiv(out.shape[1], CHANNELS)
    arguments = _image(image), weight.flatten(1), bias, _map(out)
    _launch(kernels.downsample_tiles, programs, image, *arguments)


def backward(
    image: Tensor,
    weight: Tensor,
    maps: Sequence[Tensor],
    grad_weight: Tensor,
    grad_bias: Tensor | None,
    grad_maps: Sequence[Tensor],
) -> None:
    for x, rows in _with_rows(grad_maps):
        downsample(image, weight[rows], None, x)
    tiles = _tiles(maps[0])
    tiles_per_part = cdiv(tiles, 8 * multiprocessors(image))
    sums = weight.new_empty((cdiv(tiles, tiles_per_part), *weight.flatten(1).shape))
    for x, rows in _with_rows([*map(with_whole_planes, maps)]):
        programs = len(sums) * cdiv(x.shape[1], CHANNELS) * cdiv(sums.shape[2], CORNERS)
        parts = sums[:, rows], sums.stride(0), tiles, tiles_per_part
        _launch(kernels.weight_gradient_tiles, programs, image, _image(image), _map(x), *parts)
    torch.sum(sums, 0, out=grad_weight.flatten(1))
    if grad_bias is not None:
        incoming = image if grad_maps else maps[0]
        torch.sum(incoming, (0, 2, 3, 4), dtype=torch.float32, out=grad_bias)


def _launch(kernel: Any, programs: int, like: Tensor, *arguments: Any) -> None:
    constants = CHANNELS, CORNERS, VOXELS, dot_precision()
    launch(kernel, programs, like, *arguments, *constants, num_stages=1)


def _with_rows(maps: Sequence[Tensor]) -> list[tuple[Tensor, slice]]:
    """Each map, and its rows of the weight."""
    ends = accumulate(x.shape[1] for x in maps)
    return [(x, slice(end - x.shape[1], end)) for x, end in zip(maps, ends, strict=True)]


def _tiles(x: Tensor) -> int:
    batch, _, depth, height, width = x.shape
    return batch * depth * cdiv(height * width, VOXELS)


def _image(image: Tensor) -> tuple[Any, ...]:
    return image, *image.shape[1:], *image.stride()


def _map(x: Tensor) -> tuple[Any, ...]:
    return x, x.shape[1], *x.stride()[:3]
