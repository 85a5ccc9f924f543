"""What passes between the two halves of a block: folding its norm, and the fused step."""

from typing import NamedTuple

from torch import Tensor


class Summarised(NamedTuple):
    """A feature map, with all that the next block needs to know before it reads it."""

    values: Tensor
    spectrum: Tensor | None
    mean: Tensor  # (batch, channels), float64
    covariance: Tensor  # (batch, channels, channels), float64
    source: Tensor | None = None  # the map that this one came from, if the step passed it on


class Affine(NamedTuple):
    """For each sample, u = weight (x - centre) + bias + idht(far), in float32."""

    centre: Tensor
    weight: Tensor | None
    bias: Tensor | None
    far: Tensor | None


def values_of(x: Tensor | Summarised) -> Tensor:
    return x.values if isinstance(x, Summarised) else x
