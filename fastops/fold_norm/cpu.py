"""Launches the C++ folding."""

from collections.abc import Sequence

from torch import Tensor

from .. import native
from ..shapes import contiguous
from .reference import MOST_CANCELLATION, as_spectrum, variance_within


def fold(
    x: Tensor, inputs: Sequence[Tensor | None], eps: float, outputs: Sequence[Tensor | None]
) -> None:
    arguments = eps, MOST_CANCELLATION, *map(contiguous, inputs)
    cancels = native.run("fold_norm", *arguments, None, *outputs)
    spectrum, far, weight = inputs[2:5]
    if cancels and weight is not None:
        far = None if far is None else as_spectrum(far, spectrum)
        native.run("fold_norm", *arguments, variance_within(x, weight, far).double(), *outputs)


def fold_backward(inputs: Sequence[Tensor | None], gradients: Sequence[Tensor | None]) -> None:
    native.run("fold_norm_backward", *map(contiguous, inputs), *gradients)
