"""Launches the C++ step. Sums come back in parts: (batch, parts, channels, channels + 1)."""

from torch import Tensor

from .. import native
from .statistics import Affine


def step(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: list[Tensor] | None,
    y: Tensor | None,
    spectrum: Tensor | None,
    moments: bool,
) -> Tensor | None:
    sums = _empty_sums(x, affine) if moments else None
    with native.writable(y) as (written,):
        native.run("block", bases, skip, native.readable(x), *affine, written, spectrum, sums)
    return sums


def step_backward(
    x: Tensor,
    affine: Affine,
    skip: bool,
    bases: list[Tensor] | None,
    grad_y: Tensor | None,
    grad_summary: Affine,
    grad_x: Tensor,
    grad_far: Tensor | None,
) -> Tensor | None:
    sums = None if affine.weight is None else _empty_sums(x, affine)
    _, pull, push, grad_spectrum = grad_summary
    incoming = None if grad_y is None else native.readable(grad_y), grad_spectrum, pull, push
    with native.writable(grad_x) as (written,):
        inputs = bases, skip, native.readable(x), *affine
        native.run("block_backward", *inputs, *incoming, written, grad_far, sums)
    return sums


def _empty_sums(x: Tensor, affine: Affine) -> Tensor:
    batch, channels, depth = x.shape[:3]
    return affine.centre.new_empty((batch, depth, channels, channels + 1))
