"""Multi-head attention between groups of frequencies."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..attention_mix.op import attention_mix
from ..checks import Triple, check_positive, triple
from ..hartley.layout import check_group
from ..hartley.module import SpectralLayer
from ..head_matrices.op import head_matrices
from ..parameters import Device, glorot_
from ..precision import cast
from ..shapes import known_below
from .op import selu_attention

WIDE = 64  # channels


class HartleyMHA3d(SpectralLayer):
    """Self-attention over a volume's lowest frequencies (the paper's equations 5 and 6).

    Each block of `group` neighbouring frequencies is one token. `out_channels` and `head_dim`,
    the width of one frequency in one head, default to `channels`. The input is
    `(batch, channels, D, H, W)` of any size that holds the modes, and the output has that size.
    """

    group: Triple

    def __init__(
        self,
        channels: int,
        modes: int | Sequence[int] = (14, 14, 10),
        heads: int = 4,
        group: int | Sequence[int] = 2,
        *,
        out_channels: int | None = None,
        head_dim: int | None = None,
        norm: str = "forward",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        head_dim = channels if head_dim is None else head_dim
        check_positive(channels=channels, heads=heads, head_dim=head_dim)
        super().__init__(channels, channels if out_channels is None else out_channels, modes, norm)
        self.heads, self.head_dim, self.group = heads, head_dim, triple("group", group)
        check_group(self.group, self.modes)
        width = heads * self.head_dim
        self.qkv_weight = nn.Parameter(torch.empty(3 * width, channels, device=device, dtype=dtype))
        self.out_weight = nn.Parameter(self.qkv_weight.new_empty(self.out_channels, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        width = self.heads * self.head_dim
        glorot_(self.qkv_weight, self.in_channels, width)
        glorot_(self.out_weight, width, self.out_channels)

    def mix(self, spectrum: Tensor) -> Tensor:
        batch, *grid, channels = spectrum.shape
        tokens, members = math.prod(grid[:3]), math.prod(grid[3:])
        scale = (members * self.head_dim) ** -0.5
        rows, heads = spectrum.reshape(batch, tokens, members, channels), self.heads
        weights = cast(self.qkv_weight, rows.dtype), cast(self.out_weight, rows.dtype)
        # Merging the projections is cubic in the width, which only enough frequencies repay.
        is_sparse = channels >= WIDE and known_below(batch * tokens * members - 1, channels)
        if self.head_dim >= channels and not is_sparse:
            mixed = attention_mix(rows, *head_matrices(*weights, heads, scale))
        else:
            qkv = F.linear(rows, weights[0]).unflatten(3, (3, heads, self.head_dim))
            q, k, v = qkv.permute(3, 0, 4, 1, 2, 5).flatten(4).unbind()
            attended = selu_attention(q, k, v, scale).unflatten(3, (members, self.head_dim))
            mixed = F.linear(attended.permute(0, 2, 3, 1, 4).flatten(3), weights[1])
        return mixed.reshape(batch, *grid, self.out_channels)

    def any_weight(self) -> Tensor:
        return self.qkv_weight

    def extra_repr(self) -> str:
        options = f"heads={self.heads}, head_dim={self.head_dim}, group={self.group}"
        return f"{super().extra_repr()}, {options}"
