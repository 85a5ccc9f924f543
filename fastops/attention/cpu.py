"""Launches the C++ attention, which works in float32 throughout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..precision import cast
from ..shapes import contiguous, known_below

LEAST_WIDTH = 64  # narrower features would leave vector lanes idle in plain products
MOST_TILED_WIDTH = 255  # of features and values together, or the tiles outgrow the first cache
FEW_QUERIES, FEW_QUERIES_BACKWARD = 8, 64  # up to here, plain products beat the tiles


def keeps_weights(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether they are few for each key, or at most twice a query's features and results."""
    *_, keys, features = k.shape
    values = v.shape[-1]
    if known_below(q.shape[-2] - 1, FEW_QUERIES):
        return True
    is_wide = known_below(LEAST_WIDTH - 1, features) and known_below(LEAST_WIDTH - 1, values)
    return is_wide and known_below(keys - 1, 2 * (features + values))


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    if _is_plain(q, k, v):
        plain_attention(q, k, v, scale, out, None)
    else:
        native.run("attention", scale, *_in_float32(q, k, v), out)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    has_few = q.shape[2] <= FEW_QUERIES_BACKWARD and min(k.shape[3], v.shape[3]) >= LEAST_WIDTH
    if has_few or _is_plain(q, k, v):
        plain_attention_backward((q, k, v), None, grad, scale, grads)
    else:
        native.run("attention_backward", scale, *_in_float32(q, k, v), grad, *grads)


def plain_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor, weights: Tensor | None
) -> None:
    native.run("plain_attention", scale, *_in_float32(q, k, v), out, weights)


def plain_attention_backward(
    inputs: Sequence[Tensor],
    weights: Tensor | None,
    grad: Tensor,
    scale: float,
    grads: Sequence[Tensor],
) -> None:
    kept = contiguous(weights)
    native.run("plain_attention_backward", scale, *_in_float32(*inputs), kept, grad, *grads)


def _is_plain(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return k.shape[3] + v.shape[3] > MOST_TILED_WIDTH or keeps_weights(q, k, v)


def _in_float32(*tensors: Tensor) -> list[Tensor]:
    return [cast(each, torch.float32) for each in tensors]
