"""`softmax_attention`: operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose
from ..batching import as_one_batch
from ..precision import autocast_dtype
from ..registration import register
from . import cpu, reference


def softmax_attention(qkv: Tensor) -> Tensor:
    """(batch, tokens, 3, heads, features) to (batch, tokens, heads, features)."""
    if qkv.dtype != torch.float32 or autocast_dtype(qkv) is not None or choose(qkv) != "cpu":
        return reference.attention(qkv)
    return _attention(qkv)[0]


def _empty_outputs(qkv: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each softmax's denominator for the backward pass."""
    batch, tokens, _, heads, features = qkv.shape
    return qkv.new_empty(batch, tokens, heads, features), qkv.new_empty(batch, heads, tokens)


def _softmax_attention(qkv: Tensor) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(qkv)
    if qkv.numel():
        cpu.attention(qkv, *outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor]:
    return (_attention_backward(*ctx.saved_tensors, grad),)


def _empty_gradient(qkv: Tensor, out: Tensor, log_totals: Tensor, grad: Tensor) -> Tensor:
    return qkv.new_empty(qkv.shape)


def _softmax_attention_backward(
    qkv: Tensor, out: Tensor, log_totals: Tensor, grad: Tensor
) -> Tensor:
    grad_qkv = _empty_gradient(qkv, out, log_totals, grad)
    if qkv.numel():
        cpu.attention_backward(qkv, out, log_totals, grad, grad_qkv)
    return grad_qkv


_attention = register(
    _softmax_attention, _empty_outputs, _context, _backward, batching=as_one_batch
)
_attention_backward = register(_softmax_attention_backward, _empty_gradient, batching=as_one_batch)
