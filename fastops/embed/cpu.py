"""Launches the C++ patch embedding."""

import torch
from torch import Tensor

from .. import native
from ..precision import cast
from .checks import Gather


def embed(x: Tensor, gather: Gather, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    written = native.writable(out)
    native.run("embed", native.readable(x), *_narrowed(gather, x.shape[0]), weight, bias, written)
    native.write_back(written, out)


def embed_backward(
    x: Tensor,
    gather: Gather,
    weight: Tensor,
    grad: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    inputs = native.readable(x), *_narrowed(gather, x.shape[0]), weight, native.readable(grad)
    native.run("embed_backward", *inputs, grad_x, grad_weight)


def _narrowed(gather: Gather, batch: int) -> list[Tensor | None]:
    """Tables must be int32. For the patches, converting pays only over several samples."""
    patches, taps, weights, choice = gather
    patches = cast(patches, torch.int32) if batch > 2 else patches
    if taps is None or choice is None:
        return [patches, None, None, None]
    return [patches, cast(taps, torch.int32), weights, cast(choice, torch.int32)]
