"""Launches the Triton attention."""

import torch
from torch import Tensor
from triton import cdiv

from ..tiles import dot_precision, launch, matrices, multiprocessors, tileable
from .gpu_kernels import weighted_sum

ROWS, TERMS, FEATURES = 64, 32, 16  # larger tiles spill registers
COLUMNS = [(16, 0), (32, 0), (32, 16), (64, 0), (64, 16), (64, 32)]


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    _sum(out, (q, k), None, v, scale)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    _sum(grads[0], (q, k), (grad, v), k, scale)
    _sum(grads[1], (k, q), (v, grad), q, scale)
    _sum(grads[2], (k, q), None, grad, scale)


def _sum(
    out: Tensor,
    scores: tuple[Tensor, Tensor],
    slope: tuple[Tensor, Tensor] | None,
    values: Tensor,
    scale: float,
) -> None:
    batch, heads, rows, width = out.shape
    terms = values.shape[2]
    wide, narrow = min(COLUMNS, key=lambda pair: (cdiv(width, sum(pair)), sum(pair)))
    programs = batch * heads * cdiv(rows, ROWS) * cdiv(width, wide + narrow)
    # Too few rows to fill the card: split the sum as well.
    wanted = max(1, 4 * multiprocessors(out) // programs)
    terms_per_part = max(2, cdiv(terms, wanted * TERMS)) * TERMS
    parts = cdiv(terms, terms_per_part)
    partial = out if parts == 1 else out.new_empty((parts, *out.shape))
    launch(
        weighted_sum,
        parts * programs,
        out,
        *(matrices(tileable(each)) for each in (*scores, *(slope or scores), values)),
        *(partial, scale, batch * heads, heads, terms_per_part, slope is not None),
        *(ROWS, TERMS // 2 if slope else TERMS, FEATURES, wide, narrow),
        dot_precision(scores[0].dtype),
        num_stages=2,
    )
    if parts > 1:
        torch.sum(partial, 0, out=out)
