"""Launches the C++ kernels."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def attention(qkv: Sequence[Tensor], scale: float, out: Tensor, log_totals: Tensor) -> None:
    native.run("softmax_attention", scale, *qkv, out.transpose(1, 2), log_totals)


def attention_backward(
    qkv: Sequence[Tensor],
    scale: float,
    out: Tensor,
    log_totals: Tensor,
    grad: Tensor,
    grads: Sequence[Tensor],
) -> None:
    inputs = *qkv, out.transpose(1, 2), log_totals.contiguous(), grad.transpose(1, 2)
    native.run("softmax_attention_backward", scale, *inputs, *grads)
