"""Launches the C++ step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..shapes import contiguous
from ..summary import Affine


def sampled_mean(x: Tensor, steps: Sequence[int], mean: Tensor) -> None:
    native.run("sampled_mean", *steps, native.readable(x), mean)


def step(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Sequence[Tensor] | None,
    y: Tensor | None,
    summary: Sequence[Tensor | None],
) -> None:
    written = None if y is None else native.writable(y)
    native.run("block", bases, skip, native.readable(x), *affine, written, *summary)
    native.write_back(written, y)


def step_backward(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: Sequence[Tensor] | None,
    outputs: Sequence[Tensor | None],
    grad_y: Tensor | None,
    passed: Tensor | None,
    grad_summary: Sequence[Tensor | None],
    grad_x: Tensor,
    grad_affine: Sequence[Tensor | None],
) -> None:
    y, *moments = outputs
    y = y if y is not None and y.dtype == torch.float32 else None  # rounding loses SELU's value
    inputs = bases, skip, native.readable(x), *affine, y, *map(contiguous, moments)
    volumes = (None if each is None else native.readable(each) for each in (grad_y, passed))
    incoming = *volumes, *map(contiguous, grad_summary)
    written = native.writable(grad_x)
    native.run("block_backward", *inputs, *incoming, written, *grad_affine)
    native.write_back(written, grad_x)
