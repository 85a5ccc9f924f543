"""A block that takes and gives a plain volume, as one C++ call.

It is the summary, the folding and the step. Apart, they cost more than a small volume's arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..fold_norm.op import folded_parameters
from ..hartley.op import is_channels_last, memory_format
from ..recycling import new_map
from ..registration import register
from ..shapes import new_gradients
from . import cpu


def lone_block(
    x: Tensor,
    mixer: Tensor | None,
    modes: Sequence[int] | None,
    point: nn.Linear | None,
    norm: nn.GroupNorm,
    skip: bool,
    dtype: torch.dtype,
) -> Tensor:
    """SELU(norm(point(x) + idht(mixer dht(x)))), plus x with `skip`, in x's memory format."""
    parameters = mixer, *folded_parameters(point, norm)
    return _block(x, *parameters, norm.eps, dtype, modes, skip, is_channels_last(x))[0]


def _empty_outputs(
    x: Tensor,
    mixer: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    dtype: torch.dtype,
    modes: Sequence[int] | None,
    skip: bool,
    channels_last: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """y, and what `Between` in csrc/lone_block.cpp keeps in float64 and in float32."""
    batch, channels, _, _, _ = shape = x.shape
    frequencies = 0 if modes is None else 8 * math.prod(modes)
    return (
        new_map(x, shape, dtype, memory_format(channels_last)),
        gain.new_empty(batch * (channels * (channels + 1) + 1), dtype=torch.float64),
        gain.new_empty(batch * channels * (channels + 2 + 2 * frequencies)),
    )


def _lone_block(
    x: Tensor,
    mixer: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    dtype: torch.dtype,
    modes: Sequence[int] | None,
    skip: bool,
    channels_last: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    parameters = mixer, weight, bias, gain, shift
    outputs = _empty_outputs(x, *parameters, eps, dtype, modes, skip, channels_last)
    if x.numel():
        cpu.lone_block(x, parameters, modes, skip, eps, *outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[8:]


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 11
    needed = ctx.needs_input_grad
    grads = _block_backward(*ctx.saved_tensors, grad, *ctx.options, needed[0])
    wanted = [each if is_needed else None for each, is_needed in zip(grads, needed, strict=False)]
    return *wanted, *[None] * 5


def _empty_gradients(
    x: Tensor,
    mixer: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    moments: Tensor,
    folded: Tensor,
    grad: Tensor,
    modes: Sequence[int] | None,
    skip: bool,
    channels_last: bool,
    of_x: bool,
) -> list[Tensor]:
    grad_x = new_map(x, x.shape, x.dtype, memory_format(channels_last))
    return [grad_x, *new_gradients(gain, mixer, weight, bias, gain, gain)]


def _lone_block_backward(
    x: Tensor,
    mixer: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    moments: Tensor,
    folded: Tensor,
    grad: Tensor,
    modes: Sequence[int] | None,
    skip: bool,
    channels_last: bool,
    of_x: bool,
) -> list[Tensor]:
    """Without `of_x`, x's gradient is left unfinished."""
    saved = mixer, weight, bias, gain, moments, folded
    grads = _empty_gradients(x, *saved, grad, modes, skip, channels_last, of_x)
    if not x.numel():
        return [each.zero_() for each in grads]
    wanted = [each if each.numel() else None for each in grads[1:]]
    cpu.lone_block_backward(x, saved, modes, skip, of_x, grad, grads[0], wanted)
    return grads


_block = register(_lone_block, _empty_outputs, _context, _backward)
_block_backward = register(_lone_block_backward, _empty_gradients)
