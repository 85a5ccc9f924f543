"""`local_conv`: one operator for the output and for gradients of any order, as `frequency_conv`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backend import choose
from ..hartley.op import is_channels_last, memory_format
from ..registration import register
from ..shapes import known_below, new_volume
from . import cpu

LEAST_VOXELS = 256  # of a sample: fewer fill too little of the vectors
VOXELS_A_CHANNEL = 4  # with fewer, transforming the weights costs more than it saves
FEW_VOXELS, FEW_CHANNELS = 512, 48  # up to both, oneDNN's set-up takes most of its time


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """Whether the C++ can run, and beats oneDNN."""
    if choose(x) != "cpu":
        return False
    batch, _, d, h, w = x.shape
    voxels, channels = batch * d * h * w, max(weight.shape[:2])
    if channels <= FEW_CHANNELS and known_below(voxels, FEW_VOXELS + 1):
        return True
    # oneDNN skips the padding, which is two thirds of a single slice's taps. But it trains slowly.
    is_flat = (known_below(d, 2) or known_below(h, 2)) and not torch.is_grad_enabled()
    is_small = known_below(d * h * w, LEAST_VOXELS)
    return not (is_flat or is_small or known_below(voxels, VOXELS_A_CHANNEL * channels))


def local_conv(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int = 1) -> Tensor:
    """`F.conv3d` of float32 with kernel 3 and padding 1, which is also what runs on a GPU."""
    if choose(x) != "cpu" or not x.numel():
        return F.conv3d(x, weight, bias, padding=1, groups=groups)
    return _contract(weight, x, None, bias, groups, is_channels_last(x))


def _empty_missing(
    weight: Tensor | None,
    x: Tensor | None,
    output: Tensor | None,
    bias: Tensor | None,
    groups: int,
    channels_last: bool,
) -> Tensor:
    match weight, x, output:
        case None, Tensor(), Tensor():
            return x.new_empty(output.shape[1], x.shape[1] // groups, 3, 3, 3)
        case Tensor(), None, Tensor() as given:
            channels = groups * weight.shape[1]
        case Tensor(), Tensor() as given, None:
            channels = weight.shape[0]
        case _:
            raise ValueError("the operator takes two of the weight, the input and the output")
    shape = given.shape[0], channels, *given.shape[2:]
    return new_volume(given, shape, torch.float32, memory_format(channels_last))


def _local_conv(
    weight: Tensor | None,
    x: Tensor | None,
    output: Tensor | None,
    bias: Tensor | None,
    groups: int,
    channels_last: bool,
) -> Tensor:
    operands: list[Any] = [weight, x, output]
    missing = 0 if weight is None else 1 if x is None else 2
    operands[missing] = _empty_missing(weight, x, output, bias, groups, channels_last)
    cpu.contract(operands, missing, groups, bias)
    return operands[missing]


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    operands = [grad if each is None else each for each in ctx.saved_tensors]
    grads = [
        _contract(*operands[:i], None, *operands[i + 1 :], None, *ctx.options) if needed else None
        for i, needed in enumerate(ctx.needs_input_grad[:3])
    ]
    return *grads, _channel_sums(grad) if ctx.needs_input_grad[3] else None, None, None


def _channel_sums(x: Tensor) -> Tensor:
    # On a narrow channels-last map, a single sum takes up to six times as long.
    return x.sum((0, 2, 3)).sum(1) if x.stride(1) == 1 else x.sum((0, 2, 3, 4))


_contract = register(_local_conv, _empty_missing, _context, _backward)
