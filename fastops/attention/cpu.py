"""Launches the C++ attention, which works in float32 throughout."""

from torch import Tensor

from .. import native


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    native.run("attention", scale, q.float(), k.float(), v.float(), out)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    native.run("attention_backward", scale, q.float(), k.float(), v.float(), grad, *grads)
