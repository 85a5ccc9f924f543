"""Launches the C++ convolution."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def contract(operands: Sequence[Tensor], missing: int) -> None:
    native.run("frequency_conv", missing, *(each.contiguous() for each in operands))
