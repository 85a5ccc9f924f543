"""The three-tap table that resampling and the patch embedding share."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..checks import check_floating
from ..indices import check_integers


class Barycentric(NamedTuple):
    """Three source vertices (int32) and their weights (float32) for each target vertex.

    Both are `(target vertices, 3)`, or `(tables, target vertices, 3)` when stacked. A tap whose
    weight is 0 contributes nothing, even where the source is NaN. With `source_vertices`, data
    that has too many vertices is refused, which the indices alone cannot show.
    """

    indices: Tensor
    weights: Tensor
    source_vertices: int | None = None

    def to(self, device: torch.device | str) -> "Barycentric":
        return Barycentric(self.indices.to(device), self.weights.to(device), self.source_vertices)


def check_table(table: Barycentric, vertices: int) -> None:
    """Check a table's form against data with this many vertices."""
    if not isinstance(table, Barycentric):
        raise TypeError(f"expected a Barycentric(indices, weights), not {type(table).__name__}")
    check_integers("the table's indices", table.indices)
    check_floating("the table's weights", table.weights)
    shape = tuple(table.indices.shape)
    if shape != table.weights.shape or len(shape) not in (2, 3) or shape[-1] != 3 or 0 in shape:
        raise ValueError(
            "the table's indices and weights must both be (target vertices, 3) or "
            f"(tables, target vertices, 3), not {shape} and {tuple(table.weights.shape)}"
        )
    if table.source_vertices not in (None, vertices):
        raise ValueError(
            f"the data's last axis has {vertices:,} vertices but the table's source sphere has "
            f"{table.source_vertices:,}; put the vertices last, and build the table from the "
            "data's own sphere"
        )
