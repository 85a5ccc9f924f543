"""Launches the Triton convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..launch import Team, cdiv, is_exact, launch, multiprocessors
from ..shapes import with_whole_planes
from . import gpu_kernels as kernels

CHANNELS, CORNERS = 16, 32
UP, DOWN, SUMS = (64, Team(4)), (64, Team(4)), (32, Team(2))  # a tile's voxels
MOST_MAPS = 5  # whose sums a program holds at once
PARTS_AT_ONCE = 8


def upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    image: Tensor,
) -> None:
    programs = _tiles(maps[0], UP) * cdiv(8 * image.shape[1], CORNERS)
    whole = tuple(map(with_whole_planes, maps))
    _launch(kernels.upsample_tiles, programs, UP, image, whole, (weight, bias, addend))


def downsample(image: Tensor, weight: Tensor, bias: Tensor | None, *maps: Tensor) -> None:
    programs = _tiles(maps[0], DOWN) * cdiv(_widest(maps), CHANNELS)
    _launch(kernels.downsample_tiles, programs, DOWN, image, maps, (weight, bias))


def backward(
    image: Tensor,
    weight: Tensor,
    maps: Sequence[Tensor],
    grad_weight: Tensor,
    grad_bias: Tensor | None,
    grad_maps: Sequence[Tensor],
) -> None:
    tiles, corners = _tiles(maps[0], SUMS), 8 * image.shape[1]
    turns = cdiv(tiles, PARTS_AT_ONCE * multiprocessors(image))
    parts, row = cdiv(tiles, turns), 0
    sums = weight.new_empty(parts, weight.shape[0], corners)
    for first in range(0, len(maps), MOST_MAPS):
        some = tuple(map(with_whole_planes, maps[first : first + MOST_MAPS]))
        if grad_maps:
            downsample(image, weight[row:], None, *grad_maps[first : first + MOST_MAPS])
        programs = parts * cdiv(_widest(some), CHANNELS) * cdiv(corners, CORNERS)
        rest = (sums[:, row:],), sums.stride(0), tiles, parts
        _launch(kernels.weight_gradient_tiles, programs, SUMS, image, some, *rest)
        row += sum([each.shape[1] for each in some])
    torch.sum(sums, 0, out=grad_weight.flatten(1))
    if grad_bias is not None:
        incoming = image if grad_maps else maps[0]
        torch.sum(incoming, (0, 2, 3, 4), dtype=torch.float32, out=grad_bias)


def _launch(
    kernel: Any,
    programs: int,
    tile: tuple[int, Team],
    image: Tensor,
    maps: tuple[Tensor, ...],
    others: tuple[Tensor | None, ...],
    *numbers: int,
) -> None:
    launch(
        *(kernel, programs, tile[1], (image, maps, *others)),
        (*image.shape[1:], *image.stride()),
        tuple([(each.shape[1], *each.stride()[:3]) for each in maps]),
        *(_widest(maps), *numbers, CHANNELS, CORNERS, tile[0], is_exact()),
    )


def _widest(maps: Sequence[Tensor]) -> int:
    return max([each.shape[1] for each in maps])


def _tiles(x: Tensor, tile: tuple[int, Team]) -> int:
    batch, _, depth, height, width = x.shape
    return batch * depth * cdiv(height * width, tile[0])
