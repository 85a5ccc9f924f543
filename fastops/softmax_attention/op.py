"""`softmax_attention`: operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose
from ..batching import as_one_batch
from ..precision import cast
from ..registration import register
from . import cpu, reference


def softmax_attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    """Three of (batch, heads, tokens, features) to (batch, queries, heads, features).

    There must be a key, and values may be no wider than keys.
    """
    if choose(q) != "cpu":
        return reference.attention(q, k, v, scale)
    out, _ = _attention(*(cast(each, torch.float32) for each in (q, k, v)), scale)
    return cast(out, q.dtype)


def _empty_outputs(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each softmax's denominator for the backward pass."""
    batch, heads, queries, _ = q.shape
    return q.new_empty(batch, queries, heads, v.shape[3]), q.new_empty(batch, heads, queries)


def _softmax_attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(q, k, v, scale)
    if q.numel():
        cpu.attention((q, k, v), scale, *outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.scale = inputs[3]


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_attention_backward(*ctx.saved_tensors, grad, ctx.scale), None


def _empty_gradients(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_totals: Tensor, grad: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """With a token's heads side by side, as the projections before attention have them."""
    grad_q, grad_k, grad_v = (
        each.new_empty(each.transpose(1, 2).shape).transpose(1, 2) for each in (q, k, v)
    )
    return grad_q, grad_k, grad_v


def _softmax_attention_backward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_totals: Tensor, grad: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(q, k, v, out, log_totals, grad, scale)
    if q.numel():
        cpu.attention_backward((q, k, v), scale, out, log_totals, grad, grads)
    else:
        for each in grads:
            each.zero_()
    return grads


_attention = register(
    _softmax_attention, _empty_outputs, _context, _backward, batching=as_one_batch
)
_attention_backward = register(_softmax_attention_backward, _empty_gradients, batching=as_one_batch)
