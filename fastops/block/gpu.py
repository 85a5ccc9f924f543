"""Launches the Triton step. Its sums come in parts: (batch, channels (channels + 1), parts)."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import Any

import torch
from torch import Tensor

from ..checks import check_gpu_width
from ..hartley.basis import Tables
from ..hartley.gpu import empty_rows, from_rows, to_rows
from ..launch import Team, cdiv, is_exact, launch, multiprocessors
from ..parts import add_parts, tile_for
from ..shapes import contiguous, tile_side
from ..summary import Affine
from . import gpu_kernels as kernels

Bases = Sequence[Tables] | None

# By direction and a tile's least rows: its rows, and programs for each multiprocessor.
TILES = {
    (False, 16): (16, 8, Team(1, 2)),
    (False, 32): (32, 6, Team(2, 2)),
    (False, 64): (64, 1, Team(8, 1)),
    (True, 16): (16, 8, Team(1, 2)),
    (True, 32): (32, 4, Team(2, 1)),
    (True, 64): (64, 1, Team(8, 1)),
}


def step(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Bases,
    y: Tensor | None,
    summary: Sequence[Any],
) -> None:
    spectrum, mean, covariance = summary
    batch, channels, depth, height, width = x.shape
    voxels = depth * height * width
    programs, parts, team, numbers = _plan_for(x, bases, False)
    far = _to_rows(affine.far, x, bases, 1.0)
    rows = None if spectrum is None or bases is None else empty_rows(x, bases)
    sums = None if mean is None else _empty_sums(x, parts)
    arrays = x.contiguous(), *affine[:3], far, y, rows, sums, _strips(bases)
    launch(kernels.step_rows, programs, team, arrays, *numbers, skip, is_exact())
    if rows is not None and bases is not None:
        from_rows(rows, spectrum, bases, 1 / voxels)
    if sums is not None:
        moments = sums, affine.centre if skip else None, mean, covariance
        entries, tile = batch * channels**2, tile_for(parts)
        counts = entries, channels, parts, voxels, *tile
        launch(kernels.moments_of_sums, cdiv(entries, tile[0]), Team(), moments, *counts)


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
    grad_spectrum, *of_moments = grad_summary
    grad_weight, grad_bias, grad_far = grad_affine
    _, _, depth, height, width = x.shape
    programs, parts, team, numbers = _plan_for(x, bases, True)
    rows = None if grad_far is None or bases is None else empty_rows(x, bases)
    sums = None if affine.weight is None else _empty_sums(x, parts)
    arrays = (
        *(x.contiguous(), *affine[:3], _to_rows(affine.far, x, bases, 1.0)),
        *map(contiguous, (grad_y, passed, outputs[1], *of_moments)),
        _to_rows(grad_spectrum, x, bases, 1 / (depth * height * width)),
        *(grad_x, rows, sums, _strips(bases)),
    )
    launch(kernels.step_rows_backward, programs, team, arrays, *numbers, skip, is_exact())
    if rows is not None and bases is not None:
        from_rows(rows, grad_far, bases, 1.0)
    if sums is not None:
        add_parts(sums, grad_weight, grad_bias)


def _plan_for(x: Tensor, bases: Bases, backward: bool) -> tuple[int, int, Team, tuple[Any, ...]]:
    return _plan(x.shape, 1 if bases is None else bases[2].waves, backward, multiprocessors(x))


@lru_cache(maxsize=256)
def _plan(
    shape: Sequence[int], waves: int, backward: bool, processors: int
) -> tuple[int, int, Team, tuple[Any, ...]]:
    """Programs, the parts of a sample's sums, and the kernels' last numbers."""
    batch, channels, depth, height, width = shape
    check_gpu_width(channels)
    side, at_once, team = TILES[backward, tile_side(channels)]
    lines = side // channels
    tiles = cdiv(depth * height, lines)
    turns = min(tiles, cdiv(batch * tiles, at_once * processors))
    shares = cdiv(tiles, turns)
    run = gcd(width, 4)
    sizes = depth * height, width // run, shares, turns
    numbers = *sizes, channels, waves, tile_side(waves), side, run
    return batch * shares, shares * lines, team, numbers


def _strips(bases: Bases) -> Tensor | None:
    return None if bases is None else bases[2].strips


def _empty_sums(x: Tensor, parts: int) -> Tensor:
    batch, channels, _, _, _ = x.shape
    return x.new_empty(batch, channels * (channels + 1), parts, dtype=torch.float32)


def _to_rows(spectrum: Tensor | None, x: Tensor, bases: Bases, scale: float) -> Tensor | None:
    return None if spectrum is None or bases is None else to_rows(spectrum, x, bases, scale)
