"""`head_matrices`: checks, operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose_for_width, launchers, needs_checks
from ..checks import check_exactly, check_gpu_width, check_lengths, check_positive
from ..registration import register
from ..shapes import new_gradients
from . import reference


def head_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    """`attention_mix`'s matrices from HartleyMHA3d's weights, in the working type.

    Moving the key projection onto the queries and the value projection onto the output leaves the
    spectrum itself as every head's keys and values.
    """
    if (backend := choose_for_width(qkv, qkv.shape[1], out.shape[0])) == "reference":
        return reference.head_matrices(qkv, out, heads, scale)
    return _matrices(qkv, out, heads, scale, backend)


def _check(qkv: Tensor, out: Tensor, heads: int) -> None:
    (_, channels), (outputs, features) = qkv.shape, out.shape
    check_positive(heads=heads, channels=channels, outputs=outputs)
    check_gpu_width(channels, outputs)
    check_lengths("the heads' features", [features])
    features = features // heads * heads
    check_exactly(qkv, torch.float32, (qkv, (3 * features, channels)), (out, (outputs, features)))


def _empty_matrices(
    qkv: Tensor, out: Tensor, heads: int, scale: float, backend: str = "cpu"
) -> tuple[Tensor, Tensor]:
    if needs_checks(backend):
        _check(qkv, out, heads)
    channels, outputs = qkv.shape[1], out.shape[0]
    return qkv.new_empty(heads, channels, channels), qkv.new_empty(heads, channels, outputs)


def _head_matrices(
    qkv: Tensor, out: Tensor, heads: int, scale: float, backend: str = "cpu"
) -> tuple[Tensor, Tensor]:
    matrices = _empty_matrices(qkv, out, heads, scale, backend)
    launchers("head_matrices", backend).multiply(qkv, out, scale, matrices)
    return matrices


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[3:]


def _backward(ctx: Any, of_query: Tensor, of_output: Tensor) -> tuple[Tensor | None, ...]:
    grads = _matrices_backward(*ctx.saved_tensors, of_query, of_output, *ctx.options)
    return *grads, None, None, None


def _empty_gradients(
    qkv: Tensor,
    out: Tensor,
    of_query: Tensor,
    of_output: Tensor,
    scale: float,
    backend: str = "cpu",
) -> list[Tensor]:
    if needs_checks(backend):
        _check(qkv, out, heads := of_query.shape[0])
        channels, outputs = qkv.shape[1], out.shape[0]
        incoming = (of_query, (heads, channels, channels)), (of_output, (heads, channels, outputs))
        check_exactly(qkv, torch.float32, *incoming)
    return new_gradients(qkv, qkv, out)


def _head_matrices_backward(
    qkv: Tensor,
    out: Tensor,
    of_query: Tensor,
    of_output: Tensor,
    scale: float,
    backend: str = "cpu",
) -> list[Tensor]:
    inputs = qkv, out, of_query, of_output
    grads = _empty_gradients(*inputs, scale, backend)
    launchers("head_matrices", backend).multiply_backward(inputs, scale, grads)
    return grads


_matrices = register(_head_matrices, _empty_matrices, _context, _backward)
_matrices_backward = register(_head_matrices_backward, _empty_gradients)
