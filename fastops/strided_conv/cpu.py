"""Launches the C++ convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..shapes import with_whole_planes


def upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    image: Tensor,
) -> None:
    written = native.writable(image)
    native.run("upsample", [*map(_readable, maps)], weight, bias, addend, written)
    native.write_back(written, image)


def downsample(image: Tensor, weight: Tensor, bias: Tensor, out: Tensor) -> None:
    written = native.writable(out)
    native.run("downsample", native.readable(image), weight, bias, [], [written], None, None, None)
    native.write_back(written, out)


def backward(
    image: Tensor,
    weight: Tensor,
    maps: Sequence[Tensor],
    grad_weight: Tensor,
    grad_bias: Tensor | None,
    grad_maps: Sequence[Tensor],
) -> None:
    sums = (None, grad_bias) if grad_maps else (grad_bias, None)
    inputs = native.readable(image), weight, None, [*map(_readable, maps)]
    written = [*map(native.writable, grad_maps)]
    native.run("downsample", *inputs, written, grad_weight, *sums)
    for pair in zip(written, grad_maps, strict=True):
        native.write_back(*pair)


def _readable(x: Tensor) -> Tensor:
    """The kernel also reads float32 whose planes are evenly spaced, as in channels-last."""
    if x.dtype == torch.float32 and x.stride(3) == x.shape[4] * x.stride(4):
        return x
    return with_whole_planes(native.readable(x))
