"""Where a SiT looks: its attention, drawn on the vertices of the patches' mesh."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from fastops.precision import working_dtype
from fastops.sphere.table import Barycentric

from .encoder import Block
from .sit import SiT


def attention_maps(
    model: SiT,
    x: Tensor,
    tables: Barycentric | None = None,
    choice: Tensor | None = None,
    *,
    confounds: Tensor | None = None,
) -> Tensor:
    """Attention from the regression token to the patches: (batch, layers, heads, vertices).

    Under mean pooling the head reads every token, so the maps average over all of them.
    """
    with _inspecting(model):
        tokens = model.sequence(model.embed(x, tables, choice), confounds)
        read = _pooling_weights(model, tokens)
        rows = [(read @ weights)[..., 0, :] for weights in _attention(model, tokens)]
        return _on_vertices(model, torch.stack(rows, 1))


def attention_rollout(
    model: SiT,
    x: Tensor,
    tables: Barycentric | None = None,
    choice: Tensor | None = None,
    *,
    confounds: Tensor | None = None,
) -> Tensor:
    """Attention followed through all layers, from the head to the patches: (batch, vertices).

    A layer counts as the mean of its heads, averaged with the identity for its residual path.
    """
    with _inspecting(model):
        tokens = model.sequence(model.embed(x, tables, choice), confounds)
        flow = _pooling_weights(model, tokens)
        for weights in reversed([each.mean(1) for each in _attention(model, tokens)]):
            flow = (flow + flow @ weights) / 2
        return _on_vertices(model, flow[:, 0])


@contextmanager
def _inspecting(model: nn.Module) -> Iterator[None]:
    """No dropout, no gradients and no change to the running statistics."""
    modes = {each: each.training for each in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for each, training in modes.items():
            each.training = training


def _attention(model: SiT, tokens: Tensor) -> Iterator[Tensor]:
    for block in model.encoder.blocks:
        yield cast(Block, block).attention(tokens).to(working_dtype(tokens))
        tokens = block(tokens)


def _pooling_weights(model: SiT, tokens: Tensor) -> Tensor:
    """(1, tokens): each token's share in what the head reads."""
    count = tokens.shape[1]
    first = torch.eye(1, count, device=tokens.device, dtype=working_dtype(tokens))
    return first if model.pool == "token" else torch.full_like(first, 1 / count)


def _on_vertices(model: SiT, by_token: Tensor) -> Tensor:
    """A vertex gets the mean over the patches that hold it, and 0 if there is none."""
    patches, vertices = model.embed.patches, model.embed.vertices
    values = by_token[..., 1:].to(working_dtype(by_token)).repeat_interleave(patches.shape[1], -1)
    sums = values.new_zeros(*values.shape[:-1], vertices).index_add_(-1, patches.flatten(), values)
    return sums / torch.bincount(patches.flatten(), minlength=vertices).clamp(min=1)
