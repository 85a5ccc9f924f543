"""Launches the C++ step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..fold_norm.reference import MOST_CANCELLATION, as_spectrum, variance_within
from ..hartley.basis import scaled_bases
from ..hartley.op import analyse
from ..shapes import contiguous, with_whole_planes
from ..summary import Affine


def sampled_mean(x: Tensor, mean: Tensor) -> None:
    native.run("sampled_mean", native.readable(x), mean)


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


def lone_block(
    x: Tensor,
    parameters: Sequence[Tensor | None],
    modes: Sequence[int] | None,
    skip: bool,
    eps: float,
    y: Tensor,
    *kept: Tensor,
) -> None:
    bases = _bases(x, modes)
    inputs = bases, skip, eps, MOST_CANCELLATION, _in_runs(x), *map(contiguous, parameters)
    written = native.writable(y)
    cancels = native.run("lone_block", *inputs, None, written, *kept)
    far, weight = parameters[:2]
    if cancels and weight is not None:
        if far is not None and modes is not None:
            far = as_spectrum(far, analyse(x, modes, 1.0))
        native.run("lone_block", *inputs, variance_within(x, weight, far).double(), written, *kept)
    native.write_back(written, y)


def lone_block_backward(
    x: Tensor,
    saved: Sequence[Tensor | None],
    modes: Sequence[int] | None,
    skip: bool,
    of_x: bool,
    grad_y: Tensor,
    grad_x: Tensor,
    grad_parameters: Sequence[Tensor | None],
) -> None:
    inputs = _bases(x, modes), skip, of_x, _in_runs(x), *map(contiguous, saved), _in_runs(grad_y)
    written = native.writable(grad_x)
    native.run("lone_block_backward", *inputs, written, *grad_parameters)
    native.write_back(written, grad_x)


def _bases(x: Tensor, modes: Sequence[int] | None) -> Sequence[Tensor] | None:
    return None if modes is None else scaled_bases(x, modes, 0.0, "cpu")[0]


def _in_runs(volume: Tensor) -> Tensor:
    """Readable, with whole planes or channels-last."""
    is_interleaved = volume.is_contiguous(memory_format=torch.channels_last_3d)
    return native.readable(volume if is_interleaved else with_whole_planes(volume))
