"""The definition of the patch embedding, in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..precision import cast, working_dtype
from ..sphere.table import Barycentric


def gather_patches(
    x: Tensor, patches: Tensor, tables: Barycentric | None = None, choice: Tensor | None = None
) -> Tensor:
    """(batch, channels, vertices) to (batch, patches, patch vertices * channels), channel last."""
    if tables is not None:
        x = _resample(x, tables, choice)
    rows = x.transpose(1, 2).index_select(1, patches.flatten())
    return rows.reshape(x.shape[0], patches.shape[0], patches.shape[1] * x.shape[1])


def patch_embed(
    x: Tensor,
    patches: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    tables: Barycentric | None,
    choice: Tensor | None,
) -> Tensor:
    return F.linear(gather_patches(x, patches, tables, choice), weight, bias)


def _resample(x: Tensor, tables: Barycentric, choice: Tensor | None) -> Tensor:
    indices, weights = tables.indices, tables.weights
    if choice is not None:
        indices, weights = indices.index_select(0, choice), weights.index_select(0, choice)
    taps = indices.long().flatten(-2).unsqueeze(-2).expand(x.shape[0], x.shape[1], -1)
    values = cast(x, working_dtype(x)).gather(2, taps).unflatten(2, indices.shape[-2:])
    weights = cast(weights, values.dtype).unsqueeze(-3)
    # Masked vertices often hold NaN, which a weight of 0 alone would let through.
    return cast((torch.where(weights != 0, values, 0) * weights).sum(-1), x.dtype)
