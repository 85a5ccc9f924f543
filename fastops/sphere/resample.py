"""Barycentric resampling tables."""

from typing import NamedTuple

from torch import Tensor


class Barycentric(NamedTuple):
    """Three source vertices (int32) and their weights (float32) for each target vertex.

    Both are `(target vertices, 3)`, or `(tables, target vertices, 3)` when stacked. A tap whose
    weight is 0 contributes nothing, even where the source is NaN. Indices are always in range.
    """

    indices: Tensor
    weights: Tensor
