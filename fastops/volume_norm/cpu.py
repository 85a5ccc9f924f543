"""Launches the C++ kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..shapes import contiguous
from .reference import ACTIVATIONS

_NUMBERS = {name: number for number, name in enumerate(ACTIVATIONS)}


def norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    activation: str,
    order: torch.memory_format,
    outputs: Sequence[Tensor],
) -> None:
    inputs = x.contiguous(memory_format=order), gain.contiguous(), shift.contiguous()
    native.run("volume_norm", _NUMBERS[activation], eps, *inputs, *outputs)


def norm_backward(
    x: Tensor,
    gain: Tensor,
    shift: Tensor | None,
    y: Tensor | None,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    order: torch.memory_format,
    grads: Sequence[Tensor],
) -> None:
    x, grad = x.contiguous(memory_format=order), grad.contiguous(memory_format=order)
    y = None if y is None else y.contiguous(memory_format=order)
    inputs = x, gain.contiguous(), contiguous(shift), y, moments.contiguous(), grad
    native.run("volume_norm_backward", _NUMBERS[activation], *inputs, *grads)
