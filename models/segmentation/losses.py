"""The Pearson correlation loss, computed a chunk of voxels at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fastops.checks import check_floating, check_same_device
from fastops.precision import without_autocast, working_dtype
from fastops.registration import register

EPSILON = 1e-7  # under the root: a class that is absent or everywhere gets r = 0, and no gradient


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
    _, _, scores, truth, shared = _sums(logits.flatten(2), labels.flatten(1)).unbind()
    return ((1 - shared * (scores * truth + EPSILON).rsqrt()) / 2).mean()


def _chunks(logits: Tensor, labels: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Softmax scores and one-hot truth, in pieces that stay in a processor's cache."""
    batch, classes, voxels = logits.shape
    step = max(256, (2**19 if logits.is_cpu else 2**23) // (batch * classes))
    dtype = working_dtype(logits)
    numbers = torch.arange(classes, dtype=dtype, device=logits.device)[:, None]
    for first in range(0, voxels, step):
        part = slice(first, first + step)
        scores = logits[:, :, part].softmax(1, dtype=dtype)
        yield (
            part,
            scores,
            torch.eq(labels[:, None, part].to(dtype), numbers, out=torch.empty_like(scores)),
        )


def _empty_sums(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.new_empty((5, *logits.shape[:2]), dtype=working_dtype(logits))


def _pearson_sums(logits: Tensor, labels: Tensor) -> Tensor:
    """Means of score and truth, then their centred sums of squares and of products."""
    classes, voxels = logits.shape[1:]
    rows = []
    with without_autocast(logits):
        for _, scores, truth in _chunks(logits, labels):
            mean, count = scores.mean(2), truth.sum(2)
            scores -= mean[:, :, None]
            products = truth.mul_(scores).sum(2)
            size = torch.full_like(mean, scores.shape[2])
            rows.append(torch.stack([size, mean, count, scores.square_().sum(2), products]))
    sizes, means, counts, squares, products = torch.stack(rows, 1)
    if (counts.sum(2) != sizes[:, :, 0]).any():
        values = labels.long().unique().tolist()
        raise ValueError(
            f"labels must lie in 0..{classes - 1} for {classes} classes, but they run from "
            f"{values[0]} to {values[-1]}; renumber them, or give the network more classes"
        )
    mean, count = (sizes * means).sum(0) / voxels, counts.sum(0)
    shifts = means - mean
    squares, products = (squares + sizes * shifts**2).sum(0), (products + counts * shifts).sum(0)
    truth = count * (sizes - counts).sum(0) / voxels
    return torch.stack([mean, count / voxels, squares, truth, products * (truth > 0)])


def _context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs, output)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return _sums_backward(*ctx.saved_tensors, grad), None


def _empty_gradient(logits: Tensor, labels: Tensor, sums: Tensor, grad: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


def _pearson_sums_backward(logits: Tensor, labels: Tensor, sums: Tensor, grad: Tensor) -> Tensor:
    grad_logits = _empty_gradient(logits, labels, sums, grad)
    score_mean, truth_mean = sums[:2, :, :, None]
    of_mean, _, of_squares, _, of_products = grad[..., None]
    constant = of_mean / logits.shape[2] - 2 * of_squares * score_mean - of_products * truth_mean
    with without_autocast(logits):
        for part, scores, truth in _chunks(logits, labels):
            pull = truth.mul_(of_products).add_(constant).addcmul_(scores, 2 * of_squares)
            pull *= scores
            total = pull.sum(1, keepdim=True)
            torch.addcmul(pull, scores, total, value=-1, out=grad_logits[:, :, part])
    return grad_logits


_sums = register(_pearson_sums, _empty_sums, _context, _backward)
_sums_backward = register(_pearson_sums_backward, _empty_gradient)
