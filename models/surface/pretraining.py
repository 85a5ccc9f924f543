"""Masked patch prediction."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastops.embed.reference import gather_patches
from fastops.indices import check_integers, check_range
from fastops.precision import cast, without_slow_autocast, working_dtype
from fastops.sphere.table import Barycentric

from .linear import linear
from .sit import SiT


class Corruption(NamedTuple):
    """Which patches are corrupted, and with what. Both are (batch, corrupted patches)."""

    patches: Tensor
    sources: Tensor  # the patch whose embedding each gets; the patch count means the mask token


class MaskedPatchPrediction(nn.Module):
    """Pre-trains `model`, which it shares. Returns the mean squared error on corrupted patches.

    `corrupt` is the share of each sample's patches that is corrupted. Each of those gets the mask
    token with probability `mask`, another patch's embedding with probability `swap`, or stays.
    """

    def __init__(
        self, model: SiT, corrupt: float = 0.5, mask: float = 0.8, swap: float = 0.1
    ) -> None:
        super().__init__()
        if not 0 < corrupt <= 1:
            raise ValueError(f"corrupt must be above 0 and at most 1, not {corrupt}")
        if not (mask >= 0 and swap >= 0 and mask + swap <= 1):
            raise ValueError(
                f"mask and swap must be probabilities that sum to 1 at most, not {mask} and {swap}"
            )
        self.model, self.mask, self.swap = model, mask, swap
        self.count = max(1, round(corrupt * len(model.embed.patches)))
        weight = model.embed.weight
        dim, features = weight.shape
        self.mask_token = nn.Parameter(weight.new_empty(1, 1, dim).normal_())
        self.decoder = nn.Linear(dim, features, device=weight.device, dtype=weight.dtype)

    def draw(self, batch: int, generator: torch.Generator | None = None) -> Corruption:
        """A random corruption. Keep it, or seed the generator alike, for fixed validation masks."""
        total = self.model.embed.patches.shape[0]
        device = self.mask_token.device if generator is None else generator.device
        order, fate, other = torch.rand(3, batch, total, generator=generator, device=device)
        patches = order.argsort(dim=1, stable=True)[:, : self.count]
        fate, other = fate[:, : self.count], other[:, : self.count]
        others = (patches + 1 + (other * (total - 1)).long()) % total
        sources = torch.where(fate < self.mask + self.swap, others, patches)
        return Corruption(patches, torch.where(fate < self.mask, total, sources))

    def forward(
        self,
        x: Tensor,
        tables: Barycentric | None = None,
        choice: Tensor | None = None,
        *,
        confounds: Tensor | None = None,
        corruption: Corruption | None = None,
    ) -> Tensor:
        embedded = cast(self.model.embed(x, tables, choice), self.mask_token.dtype)
        batch, total, _ = embedded.shape
        if corruption is None:
            corruption = self.draw(batch)
        else:
            _check(corruption, batch, total)
        patches, sources = (each.to(x.device, torch.int64) for each in corruption)
        origins = torch.arange(total, device=x.device).repeat(batch, 1).scatter(1, patches, sources)
        offered = torch.cat([embedded, self.mask_token.expand(batch, -1, -1)], 1)
        encoded = self.model.encoder(self.model.sequence(_rows(offered, origins), confounds))
        corrupted = _rows(encoded, patches + 1).flatten(0, 1)
        with without_slow_autocast(self.decoder.weight):
            rebuilt = linear(corrupted, self.decoder.weight, self.decoder.bias)
        wanted = _rows(gather_patches(x, self.model.embed.patches, tables, choice), patches)
        error = cast(rebuilt, working_dtype(rebuilt)) - wanted.flatten(0, 1)
        return error.square().sum() / max(1, error.numel())


def _rows(tokens: Tensor, indices: Tensor) -> Tensor:
    return tokens.gather(1, indices[..., None].expand(-1, -1, tokens.shape[2]))


def _check(corruption: Corruption, batch: int, total: int) -> None:
    patches, sources = corruption
    check_integers("corruption.patches", patches)
    check_integers("corruption.sources", sources)
    if patches.ndim != 2 or patches.shape[0] != batch or sources.shape != patches.shape:
        raise ValueError(
            f"the corruption is {tuple(patches.shape)} and {tuple(sources.shape)} for a batch of "
            f"{batch}; get one from .draw({batch})"
        )
    check_range("corruption.patches", patches, total, "patches")
    check_range("corruption.sources", sources, total + 1, "patches, counting the mask token")
