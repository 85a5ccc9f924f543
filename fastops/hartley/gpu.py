"""Launches the Triton transform: along the width, then the height, then the depth."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..checks import LONGEST_AXIS
from ..launch import Team, cdiv, is_exact, launch
from ..shapes import tile_side
from . import gpu_kernels as kernels
from .basis import Tables
from .layout import cell_strides, group_of

Bases = Sequence[Tables]
Strides = tuple[int, ...]

# By (axis, whether it shrinks): a tile's lines, terms and most outputs.
LINE_TILES = {
    (4, True): (128, 16, 64, Team(4, 3)),
    (4, False): (64, 16, 128, Team(4, 2)),
    (3, True): (64, 32, 64, Team(4, 3)),
    (3, False): (64, 16, 128, Team(4, 2)),
}
# A tile's depths, frequencies and columns.
ANALYSIS, SYNTHESIS = (32, 32, 16, Team(4, 1)), (64, 16, 16, Team(4, 1))


def dht(volume: Tensor, spectrum: Tensor, bases: Bases, scale: float) -> None:
    rows = empty_rows(volume, bases)
    _along(4, _within_reach(volume), rows, bases[2].analysis)
    from_rows(rows, spectrum, bases, scale)


def idht(spectrum: Tensor, volume: Tensor, bases: Bases, scale: float) -> None:
    written = _within_reach(volume)
    _along(4, to_rows(spectrum, volume, bases, scale), written, bases[2].synthesis)
    if written is not volume:
        volume.copy_(written)


def empty_rows(volume: Tensor, bases: Bases) -> Tensor:
    batch, channels, depth, height, _ = volume.shape
    return volume.new_empty(batch, channels, depth, height, bases[2].waves, dtype=torch.float32)


def from_rows(rows: Tensor, spectrum: Tensor, bases: Bases, scale: float) -> None:
    sheets = _empty_sheets(rows, bases)
    _along(3, rows, sheets, bases[1].analysis)
    _, frequencies, columns, _ = ANALYSIS
    kept = [basis.waves - 1 for basis in bases]
    tiles = cdiv(kept[0], frequencies) * cdiv(kept[1] * kept[2], columns)
    _depth(kernels.analyse_depth, tiles, ANALYSIS, sheets, spectrum, bases, scale)


def to_rows(spectrum: Tensor, volume: Tensor, bases: Bases, scale: float) -> Tensor:
    """`volume` gives only the shape."""
    sheets = _empty_sheets(volume, bases)
    depths, _, columns, _ = SYNTHESIS
    tiles = cdiv(bases[0].size, depths) * cdiv(bases[1].waves * bases[2].waves, columns)
    _depth(kernels.synthesise_depth, tiles, SYNTHESIS, sheets, spectrum, bases, scale)
    rows = empty_rows(volume, bases)
    _along(3, sheets, rows, bases[1].synthesis)
    return rows


def _within_reach(volume: Tensor) -> Tensor:
    """Offsets along a tile's lines take 32 bits."""
    return volume if volume.stride(4) <= LONGEST_AXIS else volume.contiguous()


def _empty_sheets(like: Tensor, bases: Bases) -> Tensor:
    batch, channels, depth, _, _ = like.shape
    shape = batch, channels, depth, bases[1].waves, bases[2].waves
    return like.new_empty(*shape, dtype=torch.float32)


def _along(axis: int, source: Tensor, target: Tensor, table: Tensor) -> None:
    layouts = source.shape, source.stride(), target.shape[axis], target.stride()
    programs, team, numbers = _lines(axis, *layouts)
    launch(kernels.transform_lines, programs, team, (source, target, table), *numbers, is_exact())


@lru_cache(maxsize=256)
def _lines(
    axis: int, shape: Sequence[int], reads: Strides, outputs: int, writes: Strides
) -> tuple[int, Team, tuple[Any, ...]]:
    """Lines are numbered as they lie in the larger tensor, and axes that adjoin in both are one."""
    terms = shape[axis]
    shrinks = outputs < terms
    others = [(shape[i], reads[i], writes[i]) for i in range(5) if i != axis and shape[i] > 1]
    runs: list[tuple[int, int, int]] = []
    for size, read, write in sorted(others, key=lambda each: each[1 if shrinks else 2]):
        if runs and (read, write) == (runs[-1][0] * runs[-1][1], runs[-1][0] * runs[-1][2]):
            runs[-1] = size * runs[-1][0], *runs[-1][1:]
        else:
            runs.append((size, read, write))
    sizes, of_source, of_target = zip(*runs or [(1, 0, 0)], strict=True)
    lines, step, most, team = LINE_TILES[axis, shrinks]
    columns = min(most, tile_side(outputs))
    numbers = (
        *(prod(sizes), sizes, of_source, of_target, (terms, reads[axis]), (outputs, writes[axis])),
        *(of_source[0] < reads[axis], of_target[0] < writes[axis], lines, step, columns),
    )
    return cdiv(prod(sizes), lines) * cdiv(outputs, columns), team, numbers


def _depth(
    kernel: Any,
    tiles: int,
    tile: tuple[int, int, int, Team],
    sheets: Tensor,
    spectrum: Tensor,
    bases: Bases,
    scale: float,
) -> None:
    batch, channels, depth, height, width = sheets.shape
    launch(
        *(kernel, batch * channels * tiles, tile[3], (sheets, spectrum, bases[0].basis)),
        *(cell_strides(spectrum), scale, channels, depth),
        (bases[0].waves // 2, height // 2, width // 2),
        tuple(group_of(spectrum) or (1, 1, 1)),
        *(*tile[:3], is_exact()),
    )
