"""Launches the C++ kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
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
    y: Tensor,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    order: torch.memory_format,
    grads: Sequence[Tensor],
) -> None:
    x, y, grad = (each.contiguous(memory_format=order) for each in (x, y, grad))
    inputs = x, gain.contiguous(), y, moments.contiguous(), grad
    native.run("volume_norm_backward", _NUMBERS[activation], *inputs, *grads)
