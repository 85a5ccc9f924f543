"""`volume_norm`: operators and gradients. On a GPU the definition runs."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose
from ..hartley.op import memory_format
from ..precision import cast
from ..registration import register
from . import cpu, reference


def volume_norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str, channels_last: bool = True
) -> Tensor:
    """activation(LN(x)), where `activation` is "none", "relu" or "selu"."""
    if x.dtype == torch.float16 or choose(x) != "cpu":
        return reference.volume_norm(x, gain, shift, eps, activation)
    parameters = cast(gain, torch.float32), cast(shift, torch.float32)
    return _norm(x, *parameters, eps, activation, channels_last)[0]


def _new_map(like: Tensor, channels_last: bool) -> Tensor:
    return torch.empty_like(like, memory_format=memory_format(channels_last))


def _empty_outputs(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str, channels_last: bool = True
) -> tuple[Tensor, Tensor]:
    """The result, and each sample's mean and 1 / deviation for the backward pass."""
    return _new_map(x, channels_last), x.new_empty(x.shape[0], 2, dtype=torch.float64)


def _volume_norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str, channels_last: bool = True
) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(x, gain, shift, eps, activation, channels_last)
    if x.numel():
        cpu.norm(x, gain, shift, eps, activation, memory_format(channels_last), outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_norm_backward(*ctx.saved_tensors, grad, *ctx.options), None, None, None


def _empty_gradients(
    x: Tensor,
    gain: Tensor,
    y: Tensor,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    channels_last: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    return _new_map(x, channels_last), gain.new_empty(*gain.shape), gain.new_empty(*gain.shape)


def _volume_norm_backward(
    x: Tensor,
    gain: Tensor,
    y: Tensor,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    channels_last: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(x, gain, y, moments, grad, activation, channels_last)
    if x.numel():
        order = memory_format(channels_last)
        cpu.norm_backward(x, gain, y, moments, grad, activation, order, grads)
    else:
        for each in grads:
            each.zero_()
    return grads


_norm = register(_volume_norm, _empty_outputs, _context, _backward)
_norm_backward = register(_volume_norm_backward, _empty_gradients)
