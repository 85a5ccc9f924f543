"""Launches the C++ kernels."""

from collections.abc import Sequence

from torch import Tensor

from .. import native
from .reference import ACTIVATIONS

_NUMBERS = {name: number for number, name in enumerate(ACTIVATIONS)}


def _rows(x: Tensor) -> Tensor:
    """(batch, voxels, channels): a view of a channels-last map, and a copy of any other."""
    return x.flatten(2).mT.contiguous()


def norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str, outputs: Sequence[Tensor]
) -> None:
    inputs = _rows(x), gain.contiguous(), shift.contiguous()
    native.run("volume_norm", _NUMBERS[activation], eps, *inputs, _rows(outputs[0]), outputs[1])


def norm_backward(
    x: Tensor,
    gain: Tensor,
    y: Tensor,
    moments: Tensor,
    grad: Tensor,
    activation: str,
    grads: Sequence[Tensor],
) -> None:
    inputs = _rows(x), gain.contiguous(), _rows(y), moments.contiguous(), _rows(grad)
    native.run("volume_norm_backward", _NUMBERS[activation], *inputs, _rows(grads[0]), *grads[1:])
