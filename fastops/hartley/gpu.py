"""Launches the Triton transform. Between its two steps, spectra are views from `cells`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from ..tiles import dot_precision, launch, matrices, tileable
from . import gpu_kernels as kernels
from .layout import cells

# Rows and columns of the source's tile, then of the target's. Larger ones spill registers.
TO_SHEETS, FROM_SHEETS = (32, 16, 32, 32), (16, 32, 64, 32)
DEPTHS, FREQUENCIES, COLUMNS = 16, 16, 32


def dht(volume: Tensor, spectrum: Tensor, bases: Sequence[Tensor], scale: float) -> None:
    spectrum = cells(spectrum)
    sheets = _empty_sheets(spectrum, bases)
    _planes(tileable(volume), sheets, bases[1], bases[2].T, TO_SHEETS)
    join_sheets(sheets, spectrum, bases, scale)


def join_sheets(sheets: Tensor, spectrum: Tensor, bases: Sequence[Tensor], scale: float) -> None:
    modes = [basis.shape[0] // 2 for basis in bases]
    tiles = cdiv(2 * modes[0], FREQUENCIES) * cdiv(4 * modes[1] * modes[2], COLUMNS)
    _depth(kernels.analyse_depth, tiles, sheets, spectrum, bases, scale)


def split_into_sheets(spectrum: Tensor, bases: Sequence[Tensor], scale: float) -> Tensor:
    sheets = _empty_sheets(spectrum, bases)
    tiles = cdiv(sheets.shape[2], DEPTHS) * cdiv(sheets.shape[3] * sheets.shape[4], COLUMNS)
    _depth(kernels.synthesise_depth, tiles, sheets, spectrum, bases, scale)
    return sheets


def idht(spectrum: Tensor, volume: Tensor, bases: Sequence[Tensor], scale: float) -> None:
    sheets, written = split_into_sheets(cells(spectrum), bases, scale), tileable(volume)
    _planes(sheets, written, bases[1].T, bases[2], FROM_SHEETS)
    if written is not volume:
        volume.copy_(written)


def _empty_sheets(spectrum: Tensor, bases: Sequence[Tensor]) -> Tensor:
    shape = (*spectrum.shape[:2], bases[0].shape[1], bases[1].shape[0], bases[2].shape[0])
    return spectrum.new_empty(shape, dtype=torch.float32)


def _planes(
    source: Tensor, target: Tensor, left: Tensor, right: Tensor, tile: tuple[int, int, int, int]
) -> None:
    batch, channels, depth, rows, columns = target.shape
    launch(
        kernels.transform_planes,
        batch * channels * depth * cdiv(rows, tile[2]) * cdiv(columns, tile[3]),
        source,
        *map(matrices, (source, target, left, right)),
        *(channels, depth, *tile, dot_precision()),
        num_stages=2 if tile is TO_SHEETS else 1,
    )


def _depth(
    kernel: Any, tiles: int, sheets: Tensor, spectrum: Tensor, bases: Sequence[Tensor], scale: float
) -> None:
    batch, channels, depth = sheets.shape[:3]
    launch(
        kernel,
        batch * channels * tiles,
        sheets,
        *(sheets, spectrum, spectrum.stride(), bases[0], scale, channels, depth),
        tuple(basis.shape[0] // 2 for basis in bases),
        tuple(spectrum.shape[3::2]),
        *(DEPTHS, FREQUENCIES, COLUMNS, dot_precision()),
        num_stages=2,
    )
