"""Launches the C++ attention, which works in float32 throughout."""

import torch
from torch import Tensor

from .. import native
from ..precision import cast


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    native.run("attention", scale, *_in_float32(q, k, v), out)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    native.run("attention_backward", scale, *_in_float32(q, k, v), grad, *grads)


def _in_float32(*tensors: Tensor) -> list[Tensor]:
    return [cast(each, torch.float32) for each in tensors]
