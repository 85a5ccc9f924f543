"""Launches the C++ patch embedding."""

import torch
from torch import Tensor

from .. import native
from ..precision import cast
from .checks import Gather


def embed(x: Tensor, gather: Gather, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    written = native.writable(out)
    native.run("embed", native.readable(x), *_in_int32(gather), weight, bias, written)
    native.write_back(written, out)


def embed_backward(
    x: Tensor,
    gather: Gather,
    weight: Tensor,
    grad: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    inputs = native.readable(x), *_in_int32(gather), weight, native.readable(grad)
    native.run("embed_backward", *inputs, grad_x, grad_weight)


def _in_int32(gather: Gather) -> list[Tensor | None]:
    return [
        each if each is None or each.is_floating_point() else cast(each, torch.int32)
        for each in gather
    ]
