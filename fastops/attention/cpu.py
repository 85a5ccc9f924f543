"""Launches the C++ attention, which works in float32 throughout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..precision import cast
from ..shapes import known_below

LEAST_SHORT_WIDTH = 64  # narrower features would leave vector lanes idle


def is_short(k: Tensor, v: Tensor) -> bool:
    """Whether a query's weights are at most twice as many as its features and results."""
    *_, keys, features = k.shape
    values = v.shape[-1]
    is_wide = known_below(LEAST_SHORT_WIDTH - 1, features)
    is_wide = is_wide and known_below(LEAST_SHORT_WIDTH - 1, values)
    return is_wide and known_below(keys - 1, 2 * (features + values))


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    if is_short(k, v):
        short_attention(q, k, v, scale, out, None)
    else:
        native.run("attention", scale, *_in_float32(q, k, v), out)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    native.run("attention_backward", scale, *_in_float32(q, k, v), grad, *grads)


def short_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor, weights: Tensor | None
) -> None:
    native.run("short_attention", scale, *_in_float32(q, k, v), out, weights)


def short_attention_backward(
    inputs: Sequence[Tensor], weights: Tensor, grad: Tensor, scale: float, grads: Sequence[Tensor]
) -> None:
    kept = weights.contiguous()
    native.run("short_attention_backward", scale, *_in_float32(*inputs), kept, grad, *grads)


def _in_float32(*tensors: Tensor) -> list[Tensor]:
    return [cast(each, torch.float32) for each in tensors]
