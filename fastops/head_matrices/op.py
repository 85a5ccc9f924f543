"""`head_matrices`: operators and gradients. On a GPU the definition runs."""

from typing import Any

from torch import Tensor

from ..backend import choose
from ..registration import register
from ..shapes import new_gradients
from . import cpu, reference


def head_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    """`attention_mix`'s matrices from HartleyMHA3d's weights, in the working type.

    Moving the key projection onto the queries and the value projection onto the output leaves the
    spectrum itself as every head's keys and values.
    """
    if choose(qkv) != "cpu":
        return reference.head_matrices(qkv, out, heads, scale)
    return _matrices(qkv, out, heads, scale)


def _empty_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    channels, outputs = qkv.shape[1], out.shape[0]
    return qkv.new_empty(heads, channels, channels), qkv.new_empty(heads, channels, outputs)


def _head_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    matrices = _empty_matrices(qkv, out, heads, scale)
    cpu.multiply(qkv, out, scale, matrices)
    return matrices


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.scale = inputs[3]


def _backward(ctx: Any, of_query: Tensor, of_output: Tensor) -> tuple[Tensor | None, ...]:
    return *_matrices_backward(*ctx.saved_tensors, of_query, of_output, ctx.scale), None, None


def _empty_gradients(
    qkv: Tensor, out: Tensor, of_query: Tensor, of_output: Tensor, scale: float
) -> list[Tensor]:
    return new_gradients(qkv, qkv, out)


def _head_matrices_backward(
    qkv: Tensor, out: Tensor, of_query: Tensor, of_output: Tensor, scale: float
) -> list[Tensor]:
    grads = _empty_gradients(qkv, out, of_query, of_output, scale)
    cpu.multiply_backward((qkv, out, of_query, of_output), scale, grads)
    return grads


_matrices = register(_head_matrices, _empty_matrices, _context, _backward)
_matrices_backward = register(_head_matrices_backward, _empty_gradients)
