"""Launches the C++ kernels."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def multiply(qkv: Tensor, out: Tensor, scale: float, matrices: Sequence[Tensor]) -> None:
    native.run("head_matrices", scale, qkv.contiguous(), out.contiguous(), *matrices)


def multiply_backward(inputs: Sequence[Tensor], scale: float, gradients: Sequence[Tensor]) -> None:
    native.run("head_matrices_backward", scale, *map(Tensor.contiguous, inputs), *gradients)
