"""Launches the C++ convolution."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def contract(operands: Sequence[Tensor], missing: int, fourier: bool) -> None:
    """Of the weight, the spectrum and the output, write the `missing` one, which is contiguous."""
    kernel = "fourier_conv" if fourier else "frequency_conv"
    native.run(kernel, missing, *(each.contiguous() for each in operands))
