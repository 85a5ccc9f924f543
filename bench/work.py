"""Floating-point operations that each op needs: the numerators of the floors."""

import math
from collections.abc import Sequence


def transform(volumes: int, shape: Sequence[int], modes: Sequence[int]) -> float:
    """Three thin products on 2k + 1 real waves, in the kernels' order of axes.

    Folding mirrored samples halves a product, and quarters it on an even side, for one or two
    additions a sample.
    """
    samples, total = volumes * math.prod(shape), 0.0
    for axis in (1, 2, 0):
        folds, waves = 2 - shape[axis] % 2, 2 * modes[axis] + 1
        total += samples * (2 * waves / 2**folds + folds)
        samples = samples * waves // shape[axis]
    return total


def attention(heads: int, tokens: int, features: int, backward: bool) -> float:
    """Two products forward; five backward, one of which recomputes the scores."""
    return (7 if backward else 2) * 2 * heads * tokens**2 * features


def channel_mix(positions: int, inputs: int, outputs: int, backward: bool) -> float:
    return (3 if backward else 1) * 2 * positions * inputs * outputs
