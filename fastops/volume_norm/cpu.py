"""Launches the C++ kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from .reference import ACTIVATIONS

_NUMBERS = {name: number for number, name in enumerate(ACTIVATIONS)}


def _packed(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last_3d)


def norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str, outputs: Sequence[Tensor]
) -> None:
    inputs = _packed(x), gain.contiguous(), shift.contiguous()
    native.run("volume_norm", _NUMBERS[activation], eps, *inputs, *outputs)


def norm_backward(
    x: Tensor,
    gain: Tensor,
    y: Tensor,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    grads: Sequence[Tensor],
) -> None:
    inputs = _packed(x), gain.contiguous(), _packed(y), moments.contiguous(), _packed(grad)
    native.run("volume_norm_backward", _NUMBERS[activation], *inputs, *grads)
