"""Launches the C++ kernels."""

from torch import Tensor

from .. import native
from .reference import split_heads


def attention(qkv: Tensor, out: Tensor, log_totals: Tensor) -> None:
    scale = qkv.shape[4] ** -0.5
    native.run("softmax_attention", scale, *split_heads(qkv), out.transpose(1, 2), log_totals)


def attention_backward(
    qkv: Tensor, out: Tensor, log_totals: Tensor, grad: Tensor, grad_qkv: Tensor
) -> None:
    inputs = *split_heads(qkv), out.transpose(1, 2), log_totals.contiguous(), grad.transpose(1, 2)
    native.run("softmax_attention_backward", qkv.shape[4] ** -0.5, *inputs, *split_heads(grad_qkv))
