"""Launches the C++ convolution."""

from collections.abc import Sequence

from torch import Tensor

from .. import native
from ..shapes import contiguous


def contract(
    operands: Sequence[Tensor], missing: int, fourier: bool, shared: bool, *added: Tensor | None
) -> None:
    """Of the weight, the spectrum and the output, write the `missing` one, which is contiguous."""
    kernel = "fourier_conv" if fourier else "mix_channels" if shared else "frequency_conv"
    given = (*operands, *added) if kernel == "mix_channels" else operands
    native.run(kernel, missing, *map(contiguous, given))
