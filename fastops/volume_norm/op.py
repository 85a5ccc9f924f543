"""`volume_norm`: operators and gradients. On a GPU the definition runs."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose
from ..precision import cast
from ..registration import register
from . import cpu, reference


def volume_norm(x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str) -> Tensor:
    """activation(LN(x)), channels-last. `activation` is "none", "relu" or "selu"."""
    if x.dtype == torch.float16 or choose(x) != "cpu":
        return reference.volume_norm(x, gain, shift, eps, activation)
    return _norm(x, cast(gain, torch.float32), cast(shift, torch.float32), eps, activation)[0]


def _new_map(like: Tensor) -> Tensor:
    return torch.empty_like(like, memory_format=torch.channels_last_3d)


def _empty_outputs(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str
) -> tuple[Tensor, Tensor]:
    """The result, and each sample's mean and 1 / deviation for the backward pass."""
    return _new_map(x), x.new_empty(x.shape[0], 2, dtype=torch.float64)


def _volume_norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str
) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(x, gain, shift, eps, activation)
    if x.numel():
        cpu.norm(x, gain, shift, eps, activation, outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.activation = inputs[4]


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_norm_backward(*ctx.saved_tensors, grad, ctx.activation), None, None


def _empty_gradients(
    x: Tensor, gain: Tensor, y: Tensor, moments: Tensor, grad: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    return _new_map(x), gain.new_empty(*gain.shape), gain.new_empty(*gain.shape)


def _volume_norm_backward(
    x: Tensor, gain: Tensor, y: Tensor, moments: Tensor, grad: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(x, gain, y, moments, grad, activation)
    if x.numel():
        cpu.norm_backward(x, gain, y, moments, grad, activation, grads)
    else:
        for each in grads:
            each.zero_()
    return grads


_norm = register(_volume_norm, _empty_outputs, _context, _backward)
_norm_backward = register(_volume_norm_backward, _empty_gradients)
