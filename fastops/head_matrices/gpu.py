"""Launches the Triton kernels."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..launch import Team, launch
from ..shapes import tile_side
from . import gpu_kernels as kernels


def multiply(qkv: Tensor, out: Tensor, scale: float, matrices: Sequence[Tensor]) -> None:
    _launch(kernels.merge_weights, scale, qkv.contiguous(), out.contiguous(), *matrices)


def multiply_backward(inputs: Sequence[Tensor], scale: float, gradients: Sequence[Tensor]) -> None:
    _launch(kernels.merge_weights_backward, scale, *map(Tensor.contiguous, inputs), *gradients)


def _launch(kernel: Any, scale: float, *arrays: Tensor) -> None:
    heads, channels, outputs = arrays[3].shape
    sizes = arrays[1].shape[1] // heads, channels, outputs
    launch(kernel, heads, Team(), arrays, float(scale), sizes, tile_side(max(channels, outputs)))
