"""Launches the Triton convolutions. `weight` is (maps' channels, 8 * image's channels)."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from torch import Tensor
from triton import cdiv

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
    programs = _tiles(maps[0]) * cdiv(weight.shape[1], CORNERS)
    arguments = tuple(map(_map, maps)), weight, bias, addend, _image(image)
    _launch(kernels.upsample_tiles, programs, image, *arguments)


def downsample(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    partners: Sequence[Tensor],
    maps: Sequence[Tensor],
) -> Tensor | None:
    """Write `maps`. With `partners`, return the weight's gradient between them and `image`."""
    for x, rows in _with_rows(maps):
        programs = _tiles(x) * cdiv(x.shape[1], CHANNELS)
        arguments = _image(image), weight[rows], None if bias is None else bias[rows], _map(x)
        _launch(kernels.downsample_tiles, programs, image, *arguments)
    if not partners:
        return None
    tiles = _tiles(partners[0])
    tiles_per_part = cdiv(tiles, 8 * multiprocessors(image))
    sums = weight.new_empty((cdiv(tiles, tiles_per_part), *weight.shape))
    for x, rows in _with_rows(partners):
        programs = len(sums) * cdiv(x.shape[1], CHANNELS) * cdiv(weight.shape[1], CORNERS)
        parts = sums[:, rows], sums.stride(0), tiles, tiles_per_part
        _launch(kernels.weight_gradient_tiles, programs, image, _image(image), _map(x), *parts)
    return sums.sum(0)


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
