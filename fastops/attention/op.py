"""`selu_attention`: checks, operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose, launchers, needs_checks
from ..batching import as_one_batch
from ..checks import check_floating, check_lengths, check_same_device
from ..precision import autocast_dtype, cast, function_dtype, without_autocast, working_dtype
from ..registration import register
from ..shapes import with_leading, with_rank
from . import cpu, reference


def selu_attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    """SELU(scale q k^T) v on `(batch, heads, tokens, features)`, without storing the scores.

    `scale` defaults to 1 / sqrt(features). Queries and keys may differ in number, and values in
    width. As in `scaled_dot_product_attention`, the leading axes broadcast.
    """
    check_floating("q", q)
    check_floating("k", k)
    check_floating("v", v)
    dtype = function_dtype(q)
    if not q.dtype == k.dtype == v.dtype and autocast_dtype(q) is not None:
        q, k, v = (each.to(working_dtype(each)) for each in (q, k, v))
    leading = _check(q, k, v)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else _number(scale)
    if (backend := choose(q)) == "reference":
        with without_autocast(q):
            q, k, v = (each.to(working_dtype(each)) for each in (q, k, v))
            return reference.attention(q, k, v, scale).to(dtype)
    if leading is not None:
        q, k, v = (each.expand(*leading, -1, -1) for each in (q, k, v))
    if q.ndim == 4:
        return cast(_attend(q, k, v, scale, backend), dtype)
    out = _attend(with_rank(q, 4), with_rank(k, 4), with_rank(v, 4), scale, backend)
    return cast(with_leading(out, q.shape[:-2], 2), dtype)


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float, backend: str) -> Tensor:
    if backend == "cpu" and torch.is_grad_enabled() and cpu.keeps_weights(q, k, v):
        return _attention_and_weights(q, k, v, scale)[0]
    return _attention(q, k, v, scale, backend)


def _number(scale: float) -> float:
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number; to learn it, multiply q by it and pass scale=1")
    return float(scale)


def _check(q: Tensor, k: Tensor, v: Tensor) -> torch.Size | None:
    """Return the leading axes that the three broadcast to, or None if they have them already."""
    if not (q.is_cpu and k.is_cpu and v.is_cpu):
        check_same_device(q=q, k=k, v=v)
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"q, k and v are {q.dtype}, {k.dtype} and {v.dtype}; give them one type with .to(dtype)"
        )
    shapes = of_q, of_k, of_v = tuple(q.shape), tuple(k.shape), tuple(v.shape)
    if len(of_q) < 2 or len(of_k) < 2 or len(of_v) < 2:
        problem = "each must be (batch, heads, tokens, features)"
    elif of_q[-1] != of_k[-1]:
        problem = "q and k need the same number of features, on the last axis"
    elif of_k[-2] != of_v[-2]:
        problem = "k and v need the same number of tokens, on the last axis but one"
    elif of_q[:-2] == of_k[:-2] == of_v[:-2]:
        return None
    else:
        try:
            return torch.broadcast_shapes(of_q[:-2], of_k[:-2], of_v[:-2])
        except RuntimeError:
            problem = "their batch sizes and head counts must be equal or 1"
    raise ValueError(f"q, k and v have shapes {shapes}, but {problem}")


def _empty_output(q: Tensor, k: Tensor, v: Tensor, scale: float, backend: str) -> Tensor:
    return q.new_empty(*_output_shape(q, k, v, backend), dtype=torch.float32)


def _output_shape(q: Tensor, k: Tensor, v: Tensor, backend: str) -> tuple[int, ...]:
    *leading, features = q.shape
    values = v.shape[-1]
    check_lengths("feature widths", (features, values))
    if needs_checks(backend) and (_check(q, k, v) is not None or q.ndim != 4):
        raise ValueError("the operator takes four axes, already broadcast: call selu_attention")
    return *leading, values


def _selu_attention(q: Tensor, k: Tensor, v: Tensor, scale: float, backend: str) -> Tensor:
    out = _empty_output(q, k, v, scale, backend)
    if not (q.numel() and v.numel()):
        return out.zero_()
    launchers("attention", backend).attention(q, k, v, scale, out)
    return out


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_attention_backward(*ctx.saved_tensors, grad, *ctx.options), None, None


def _empty_pair(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    weights = q.new_empty(*q.shape[:-1], k.shape[-2], dtype=torch.float32)
    return _empty_output(q, k, v, scale, "cpu"), weights


def _selu_attention_and_weights(
    q: Tensor, k: Tensor, v: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    out, weights = _empty_pair(q, k, v, scale)
    if not (q.numel() and v.numel()):
        return out.zero_(), weights.zero_()
    cpu.plain_attention(q, k, v, scale, out, weights)
    return out, weights


def _pair_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.scale = inputs[3]


def _pair_backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 4
    *inputs, weights = ctx.saved_tensors
    return *_attention_backward(*inputs, grad, ctx.scale, "cpu", weights), None


def _empty_gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    grad: Tensor,
    scale: float,
    backend: str,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    shape = _output_shape(q, k, v, backend)
    if (grad.shape, grad.dtype, grad.device) != (shape, torch.float32, q.device):
        raise ValueError("the gradient must have the output's shape, type and device")
    return grad.new_empty(*q.shape), grad.new_empty(*k.shape), grad.new_empty(*v.shape)


def _selu_attention_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    grad: Tensor,
    scale: float,
    backend: str,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(q, k, v, grad, scale, backend)
    if not (q.numel() and v.numel()):
        for each in grads:
            each.zero_()
    elif weights is None:
        launchers("attention", backend).attention_backward(q, k, v, grad, scale, grads)
    else:
        cpu.plain_attention_backward((q, k, v), weights, grad, scale, grads)
    return grads


_attention = register(_selu_attention, _empty_output, _context, _backward, batching=as_one_batch)
_attention_and_weights = register(
    _selu_attention_and_weights, _empty_pair, _pair_context, _pair_backward, batching=as_one_batch
)
_attention_backward = register(_selu_attention_backward, _empty_gradients, batching=as_one_batch)
