"""Launches the Triton folding: sums over the frequencies, then all that follows from them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..launch import Team, cdiv, launch
from ..parts import add_parts
from ..shapes import contiguous, tile_side
from . import gpu_kernels as kernels

ELEMENTS, MOST_PARTS = 512, 256  # in a tile of a spectrum; of all samples' frequencies


def fold(x: Tensor, inputs: Sequence[Any], eps: float, outputs: Sequence[Tensor | None]) -> None:
    mean, covariance, spectrum, far, *parameters = map(contiguous, inputs)
    arrays, parts, numbers = _summed(inputs[0], spectrum, far, parameters[0], None)
    arrays = mean, covariance, *arrays, *parameters, *outputs
    launch(kernels.fold, inputs[0].shape[0] * parts, Team(), arrays, float(eps), *numbers)


def fold_backward(inputs: Sequence[Any], gradients: Sequence[Any]) -> None:
    mean, covariance, spectrum, far, *rest = map(contiguous, inputs)
    *of_inputs, of_far, of_weight, of_bias, of_gain, of_shift = gradients
    arrays, parts, numbers = _summed(inputs[0], spectrum, far, rest[0], rest[-1])
    totals = [of_gain, of_shift] + ([] if of_weight is None else [of_weight, of_bias])
    if far is not None and far.ndim == 2:
        totals, of_far = [*totals, of_far], None
    programs = inputs[0].shape[0] * parts
    sums = of_gain.new_empty(1, sum([each.numel() for each in totals]), programs)
    arrays = mean, covariance, *arrays, *rest, *of_inputs, of_far, sums
    launch(kernels.fold_backward, programs, Team(), arrays, *numbers)
    add_parts(sums, *totals)


def _summed(
    mean: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    partner: Tensor | None,
) -> tuple[tuple[Any, ...], int, tuple[Any, ...]]:
    """The kernels' (spectrum, far, mixer, wave sums), a sample's parts, and their last numbers."""
    batch, channels = mean.shape
    if spectrum is None or far is None:
        return (None,) * 4, *_plan(batch, 1, channels, False)
    frequencies = spectrum.numel() // (batch * channels)
    parts, numbers = _plan(batch, frequencies, channels, spectrum.ndim > 5)
    sums = mean.new_empty(batch, parts, channels, dtype=torch.float32)
    arrays = (spectrum, None, far, sums) if far.ndim == 2 else (spectrum, far, None, sums)
    launch(kernels.sum_waves, batch * parts, Team(), (*arrays, weight, partner), *numbers)
    return arrays, parts, numbers


@lru_cache(maxsize=256)
def _plan(
    batch: int, frequencies: int, channels: int, grouped: bool
) -> tuple[int, tuple[Any, ...]]:
    side = tile_side(channels)
    step = tile_side(ELEMENTS // side)
    tiles = cdiv(frequencies, step)
    turns = cdiv(tiles, cdiv(MOST_PARTS, batch))
    parts = cdiv(tiles, turns)
    layout = (frequencies, channels, 1) if grouped else (frequencies, 1, frequencies)
    return parts, (layout, parts, turns, channels, side, step, MOST_PARTS)
