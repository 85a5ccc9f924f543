"""`pearson_loss`: checks, operators and gradients."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..backend import choose, launchers
from ..checks import check_floating, check_same_device
from ..precision import cast, working_dtype
from ..registration import register
from . import reference

GPU_CLASSES = 256  # a Triton program holds them all


def pearson_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over samples and classes, background included, of (1 - r) / 2.

    r is Pearson's correlation between a class's softmax score and its one-hot truth. `logits` is
    (batch, classes, ...); `labels` holds integers as (batch, ...) or (batch, 1, ...).
    """
    check_floating("logits", logits)
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.is_complex():
        raise TypeError("labels must be a tensor of class numbers; convert them with .long()")
    check_same_device(logits=logits, labels=labels)
    if labels.ndim == logits.ndim > 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if (
        logits.ndim < 3
        or labels.shape != (logits.shape[0], *logits.shape[2:])
        or not logits.numel()
    ):
        raise ValueError(
            f"expected logits (batch, classes, ...) and labels (batch, ...) with at least one "
            f"voxel, but got {tuple(logits.shape)} and {tuple(labels.shape)}"
        )
    logits, labels, backend = logits.flatten(2), labels.flatten(1), choose(logits)
    if backend == "reference" or (backend == "triton" and logits.shape[1] > GPU_CLASSES):
        return reference.loss(*reference.sums(logits, _numbers(labels, logits.shape[1])))
    return reference.loss(*_sums(logits, labels, backend)[2:].unbind())


def _empty_numbers(labels: Tensor, classes: int) -> Tensor:
    return labels.new_empty(labels.shape, dtype=torch.long)


def _class_numbers(labels: Tensor, classes: int) -> Tensor:
    """An operator, so that compiled and mapped calls check their labels too."""
    numbers = _empty_numbers(labels, classes).copy_(labels)
    least, most = map(int, numbers.aminmax())
    if least < 0 or most >= classes:
        raise ValueError(
            f"labels must lie in 0..{classes - 1} for {classes} classes, but they run from "
            f"{least} to {most}; renumber them, or give the network more classes"
        )
    return numbers


def _launchers(logits: Tensor, labels: Tensor, backend: str | None) -> ModuleType:
    backend = backend or ("cpu" if logits.is_cpu else "triton")
    check_same_device(logits=logits, labels=labels)
    if logits.ndim != 3 or labels.shape != logits.shape[::2] or not logits.numel():
        raise ValueError("expected logits (batch, classes, voxels) and labels (batch, voxels)")
    if backend == "triton" and logits.shape[1] > GPU_CLASSES:
        raise ValueError(f"the Triton kernel takes up to {GPU_CLASSES} classes")
    return launchers("pearson", backend)


def _empty_sums(logits: Tensor, labels: Tensor, backend: str | None = None) -> Tensor:
    return logits.new_empty((5, *logits.shape[:2]), dtype=working_dtype(logits))


def _pearson_sums(logits: Tensor, labels: Tensor, backend: str | None = None) -> Tensor:
    """Means of score and truth, then their centred sums of squares and of products."""
    kernels = _launchers(logits, labels, backend)
    sums = logits.new_empty(5, *logits.shape[:2], dtype=torch.float32)
    if not kernels.sums(logits, labels, sums):
        _class_numbers(labels, logits.shape[1])
    return cast(sums, working_dtype(logits))


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output)
    ctx.options = inputs[2:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _sums_backward(*ctx.saved_tensors, grad, *ctx.options), None, None


def _empty_gradient(
    logits: Tensor, labels: Tensor, sums: Tensor, grad: Tensor, backend: str | None = None
) -> Tensor:
    return logits.new_empty(logits.shape)


def _pearson_sums_backward(
    logits: Tensor, labels: Tensor, sums: Tensor, grad: Tensor, backend: str | None = None
) -> Tensor:
    kernels = _launchers(logits, labels, backend)
    grad_logits = _empty_gradient(logits, labels, sums, grad)
    of_mean, _, of_squares, _, of_products = grad
    constant = of_mean / logits.shape[2] - 2 * of_squares * sums[0] - of_products * sums[1]
    # The derivative by a score is a constant, plus multiples of that score and of its truth.
    slopes = logits.new_empty((*logits.shape[:2], 3), dtype=torch.float32)
    slopes.copy_(torch.stack([constant, 2 * of_squares, of_products], -1))
    kernels.gradient(logits, labels, slopes, grad_logits)
    return grad_logits


_numbers = register(_class_numbers, _empty_numbers)
_sums = register(_pearson_sums, _empty_sums, _context, _backward)
_sums_backward = register(_pearson_sums_backward, _empty_gradient)
