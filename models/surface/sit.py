"""The Surface Vision Transformer (Dahan et al., "Surface Analysis with Vision Transformers")."""

from typing import Any

import torch
from torch import Tensor, nn

from fastops.checks import check_floating, check_positive, check_same_device
from fastops.embed.module import IcoPatchEmbed
from fastops.parameters import Device
from fastops.precision import cast, without_autocast
from fastops.sphere.table import Barycentric

from .encoder import Encoder


class SiT(nn.Module):
    """(batch, channels, vertices) to (batch, outputs): values to regress, or logits.

    The defaults are SiT-tiny on `ico_patches()`. `dropout` acts inside the feed-forward layers,
    and before the encoder unless `embed_dropout` says otherwise. `confounds` is the number of
    values, such as age at scan, that `forward` takes for each sample. `qkv_bias`, `norm_eps` and
    `encoder_norm` (one more LayerNorm before pooling) exist to match pre-trained weights.
    """

    def __init__(
        self,
        channels: int,
        outputs: int = 1,
        *,
        dim: int = 192,
        depth: int = 12,
        heads: int = 3,
        mlp_dim: int | None = None,
        patches: Tensor | None = None,
        vertices: int | None = None,
        pool: str = "token",
        dropout: float = 0.0,
        embed_dropout: float | None = None,
        confounds: int = 0,
        qkv_bias: bool = False,
        norm_eps: float = 1e-5,
        encoder_norm: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        mlp_dim = 4 * dim if mlp_dim is None else mlp_dim
        check_positive(outputs=outputs, dim=dim, depth=depth, heads=heads, mlp_dim=mlp_dim)
        if dim % heads:
            raise ValueError(f"dim must be a multiple of heads, but they are {dim} and {heads}")
        if pool not in ("token", "mean"):
            raise ValueError(f"pool must be 'token' or 'mean', not {pool!r}")
        self.heads, self.pool, self.confounds = heads, pool, confounds
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.embed = IcoPatchEmbed(channels, dim, patches, vertices=vertices, **factory)
        self.token = nn.Parameter(torch.empty(1, 1, dim, **factory))
        self.position = nn.Parameter(torch.empty(1, len(self.embed.patches) + 1, dim, **factory))
        if confounds:
            check_positive(confounds=confounds)
            self.deconfound = nn.Sequential(
                nn.BatchNorm1d(confounds, **factory), nn.Linear(confounds, dim, **factory)
            )
        self.dropout = nn.Dropout(dropout if embed_dropout is None else embed_dropout)
        self.encoder = Encoder(
            dim, depth, heads, mlp_dim, dropout, qkv_bias, norm_eps, encoder_norm, **factory
        )
        self.head_norm = nn.LayerNorm(dim, norm_eps, **factory)
        self.head = nn.Linear(dim, outputs, **factory)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.token)
        nn.init.normal_(self.position)

    def forward(
        self,
        x: Tensor,
        tables: Barycentric | None = None,
        choice: Tensor | None = None,
        *,
        confounds: Tensor | None = None,
    ) -> Tensor:
        tokens = self.sequence(self.embed(x, tables, choice), confounds)
        pooled = self.encoder(tokens, self.pool == "token").mean(1)
        # bfloat16 would round an age of 40 weeks to a quarter of a week.
        with without_autocast(pooled):
            return self.head(self.head_norm(cast(pooled, self.token.dtype)))

    def sequence(self, embedded: Tensor, confounds: Tensor | None = None) -> Tensor:
        """The encoder's input, (batch, 1 + patches, dim), from the embedded patches."""
        batch = embedded.shape[0]
        embedded = cast(embedded, self.token.dtype)  # under autocast, sums keep the weights' type
        if self.confounds or confounds is not None:
            embedded = embedded + self._embed_confounds(confounds, batch)[:, None]
        tokens = torch.cat([self.token.expand(batch, -1, -1), embedded], 1)
        return self.dropout(tokens + self.position)

    def _embed_confounds(self, confounds: Tensor | None, batch: int) -> Tensor:
        if not self.confounds:
            raise ValueError("this model takes no confounds; build it with confounds=1, or more")
        if confounds is None:
            raise ValueError(f"this model needs confounds=, of shape ({batch}, {self.confounds})")
        check_floating("confounds", confounds)
        check_same_device(confounds=confounds, weights=self.token)
        rows = confounds[:, None] if confounds.ndim == 1 else confounds
        if rows.shape != (batch, self.confounds):
            raise ValueError(
                f"confounds must be ({batch}, {self.confounds}), not {tuple(confounds.shape)}"
            )
        if batch == 1 and self.deconfound[0].training:
            raise ValueError(
                "confounds are normalised over the batch, so training needs two samples or more; "
                "use drop_last=True in the loader, or call model.eval() to predict"
            )
        return self.deconfound(cast(rows, self.token.dtype))

    def extra_repr(self) -> str:
        return f"heads={self.heads}, pool={self.pool!r}"


def sit_tiny(channels: int, outputs: int = 1, **options: Any) -> SiT:
    """Width 192, 3 heads, 12 layers. `options` are those of `SiT`."""
    return SiT(channels, outputs, dim=192, heads=3, **options)


def sit_small(channels: int, outputs: int = 1, **options: Any) -> SiT:
    """Width 384, 6 heads, 12 layers. `options` are those of `SiT`."""
    return SiT(channels, outputs, dim=384, heads=6, **options)
