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
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    activation: str,
    channels_last: bool = True,
    keeps_output: bool = True,
) -> Tensor:
    """activation(LN(x)), where `activation` is "none", "relu" or "selu".

    Without `keeps_output` the result may be changed in place, and backward activates x again.
    """
    if x.dtype == torch.float16 or choose(x) != "cpu":
        return reference.volume_norm(x, gain, shift, eps, activation)
    parameters = cast(gain, torch.float32), cast(shift, torch.float32)
    return _norm(x, *parameters, eps, activation, channels_last, keeps_output)[0]


def _new_map(like: Tensor, channels_last: bool) -> Tensor:
    return torch.empty_like(like, memory_format=memory_format(channels_last))


def _empty_outputs(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    activation: str,
    channels_last: bool = True,
    keeps_output: bool = True,
) -> tuple[Tensor, Tensor]:
    """The result, and each sample's mean and 1 / deviation for the backward pass."""
    return _new_map(x, channels_last), x.new_empty(x.shape[0], 2, dtype=torch.float64)


def _volume_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    activation: str,
    channels_last: bool = True,
    keeps_output: bool = True,
) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(x, gain, shift, eps, activation, channels_last)
    if x.numel():
        cpu.norm(x, gain, shift, eps, activation, memory_format(channels_last), outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    (x, gain, shift, _, *ctx.options, keeps_output), (y, moments) = inputs, output
    ctx.save_for_backward(x, gain, moments, *((y, None) if keeps_output else (None, shift)))
    ctx.mark_non_differentiable(moments)


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    x, gain, moments, y, shift = ctx.saved_tensors
    return *_norm_backward(x, gain, y, moments, grad, *ctx.options, shift), *[None] * 4


def _empty_gradients(
    x: Tensor,
    gain: Tensor,
    y: Tensor | None,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    channels_last: bool = True,
    shift: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    return _new_map(x, channels_last), gain.new_empty(*gain.shape), gain.new_empty(*gain.shape)


def _volume_norm_backward(
    x: Tensor,
    gain: Tensor,
    y: Tensor | None,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    channels_last: bool = True,
    shift: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(x, gain, y, moments, grad, activation, channels_last)
    if x.numel():
        order = memory_format(channels_last)
        cpu.norm_backward(x, gain, shift, y, moments, grad, activation, order, grads)
    else:
        for each in grads:
            each.zero_()
    return grads


_norm = register(_volume_norm, _empty_outputs, _context, _backward)
_norm_backward = register(_volume_norm_backward, _empty_gradients)
