"""Launches the C++ kernels."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def mix(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    native.run("attention_mix", *(each.contiguous() for each in inputs), *outputs)


def mix_backward(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    native.run("attention_mix_backward", *(each.contiguous() for each in inputs), *gradients)
