"""Launches the C++ convolution."""

from collections.abc import Sequence

from torch import Tensor

from .. import native
from ..shapes import contiguous


def contract(operands: Sequence[Tensor], missing: int, groups: int, bias: Tensor | None) -> None:
    """Of the weight, the input and the output, write the `missing` one."""
    weight, *maps = operands
    native.run("local_conv", missing, groups, weight.contiguous(), *maps, contiguous(bias))
