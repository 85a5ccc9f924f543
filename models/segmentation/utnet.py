"""A 3D reconstruction of UTNet (Gao et al., arXiv:2107.00781), which was published in 2D.

The HartleyMHA paper gives only its 7.1M parameters. LN stands in for batch normalisation, since
the batch is one image.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from fastops.parameters import Device
from fastops.precision import cast, without_autocast, working_dtype
from fastops.shapes import known_below
from fastops.softmax_attention.op import softmax_attention

from .convolution import Conv3d, Doubling3d
from .ushaped import UShapedNetwork, VolumeNorm, cropped

HEADS = 4
CELLS = 8  # keys along each axis, whatever the map's size


class _Residual(nn.Module):
    """Two pre-activation 3x3x3 convolutions and a shortcut."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.steps = nn.Sequential(
            *(VolumeNorm(inputs), nn.ReLU(), Conv3d(inputs, width, 3, padding=1, bias=False)),
            *(VolumeNorm(width), nn.ReLU(), Conv3d(width, width, 3, padding=1, bias=False)),
        )
        self.shortcut = nn.Identity() if inputs == width else Conv3d(inputs, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        norm, _, conv, next_norm, _, next_conv = self.steps  # the norms do the ReLUs' work
        return next_conv(next_norm(conv(norm(x, "relu")), "relu")) + self.shortcut(x)


def _averaged(x: Tensor, axes: list[int]) -> Tensor:
    """As adaptive_avg_pool3d to CELLS along these axes, which is slow on channels-last maps."""
    if not axes:
        return x
    dtype, x = x.dtype, cast(x, working_dtype(x))
    cells = torch.arange(CELLS, device=x.device)[:, None]
    for axis in axes:
        shape, size = x.shape, x.shape[axis]
        starts = torch.arange(size, device=x.device) * CELLS - cells * size
        inside = ((starts > -CELLS) & (starts < size)).to(x.dtype)
        rows = x.flatten(axis + 1).flatten(0, axis - 1)
        with without_autocast(x):
            x = (inside / inside.sum(1, keepdim=True)).expand(rows.shape[0], -1, -1).bmm(rows)
        x = x.view(*shape[:axis], CELLS, *shape[axis + 1 :])
    return cast(x, dtype)


class PooledAttention(nn.Module):
    """Each voxel of `x` attends to `source`, averaged over 8x8x8 cells, with relative positions."""

    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        features = -(-width // HEADS)
        self.scale = features**-0.5
        self.query = nn.Linear(width, HEADS * features, bias=False)
        self.key_value = nn.Linear(source_width, 2 * HEADS * features, bias=False)
        self.out = nn.Linear(HEADS * features, width)
        self.offsets = nn.Parameter(self.scale * torch.randn(3, 2 * CELLS - 1, features))

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        q = self.query(x.movedim(1, -1)).unflatten(-1, (HEADS, -1))
        # Averaging commutes with the projection, which is cheapest between shrinking and growing.
        short = [axis for axis in (3, 2, 1) if known_below(source.shape[1 + axis], CELLS)]
        pooled = _averaged(source.movedim(1, -1), [axis for axis in (1, 2, 3) if axis not in short])
        kv = _averaged(self.key_value(cast(pooled, q.dtype)), short)
        k, v = rearrange(kv, "b d h w (n heads f) -> n b heads (d h w) f", n=2, heads=HEADS)

        # A score's position term is a sum over axes. As further features, of the query against a
        # one-hot cell, it goes through fused attention, and no voxels x 512 bias is ever stored.
        cells = torch.cartesian_prod(*[torch.arange(CELLS, device=x.device)] * 3)
        one_hot = F.one_hot(cells, CELLS).flatten(1).to(k.dtype).expand(*k.shape[:2], -1, -1)
        queries = torch.cat([q, *(self._position_scores(q, axis) for axis in range(3))], -1)
        queries, keys = queries.flatten(1, 3).transpose(1, 2), torch.cat([k, one_hot], -1)
        attended = softmax_attention(queries, keys, v, self.scale).flatten(2)
        return self.out(attended).unflatten(1, x.shape[2:]).movedim(-1, 1)

    def _position_scores(self, q: Tensor, axis: int) -> Tensor:
        """Each query against the embedding of its offset to each cell along one axis."""
        size, letter = q.shape[1 + axis], "dhw"[axis]
        own = (2 * torch.arange(size, device=q.device) + 1) * CELLS // (2 * size)
        offsets = torch.arange(CELLS, device=q.device) - own[:, None] + CELLS - 1
        return torch.einsum(f"bdhwnf,{letter}cf->bdhwnc", q, self.offsets[axis][offsets])


class _Transformer(nn.Module):
    """Attention, then an MLP. With `source_width`, keys and values come from a coarser map."""

    def __init__(self, width: int, source_width: int | None = None) -> None:
        super().__init__()
        self.norm, self.mlp_norm = VolumeNorm(width), VolumeNorm(width)
        self.source_norm = None if source_width is None else VolumeNorm(source_width)
        self.attention = PooledAttention(width, source_width or width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(inplace=True), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, asking: Tensor, source: Tensor) -> Tensor:
        """Add to `x` what the voxels of `asking` find in `source`."""
        asking = self.norm(asking)
        x = x + self.attention(
            asking, asking if self.source_norm is None else self.source_norm(source)
        )
        return x + self.mlp(self.mlp_norm(x).movedim(1, -1)).movedim(-1, 1)


class _Down(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual, self.transformer = _Residual(width // 2, width), _Transformer(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.residual(F.max_pool3d(x, 2, ceil_mode=True))
        return self.transformer(x, x, x)


class _Up(nn.Module):
    def __init__(self, width: int, attends: bool) -> None:
        super().__init__()
        self.enlarge = Doubling3d(2 * width, width, 2)
        self.transformer = _Transformer(width, 2 * width) if attends else None
        self.residual = _Residual(2 * width, width)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        x = cropped(self.enlarge(coarse), skip.shape[2:])
        if self.transformer is not None:
            x = self.transformer(x, skip, coarse)
        return self.residual(torch.cat([x, skip], 1))


class UTNet(UShapedNetwork):
    """A residual U-Net with attention at all levels but the finest. A reconstruction."""

    def __init__(
        self,
        in_channels: int,
        classes: int,
        *,
        channels: int = 16,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, classes, channels, head_levels=1)
        self.first = _Residual(channels, channels)
        self.encoder = nn.ModuleList(map(_Down, self.widths[1:]))
        self.decoder = nn.ModuleList(_Up(w, attends=w > channels) for w in self.widths[:-1])
        self.to(device=device, dtype=dtype)

    def body(self, x: Tensor) -> list[Tensor]:
        maps = [self.first(x)]
        for down in self.encoder:
            maps.append(down(maps[-1]))
        x = maps.pop()
        for up in reversed(self.decoder):
            x = up(x, maps.pop())
        return [x]
