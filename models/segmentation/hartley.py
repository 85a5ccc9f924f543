"""HartleyMHA and HNOSeg: the two networks of the HartleyMHA paper's figure 1."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastops import (
    Activation3d,
    Downsample3d,
    HartleyBlock3d,
    HartleyConv3d,
    HartleyMHA3d,
    Upsample3d,
)
from fastops.block.chain import maps_for_output
from fastops.checks import check_layer_input, check_positive
from fastops.hartley.module import SpectralLayer
from fastops.parameters import Device
from fastops.recompute import recomputed

from .convolution import Conv3d


class LocalBlock3d(nn.Module):
    """A residual 3x3x3 convolution, which the paper's networks do not have.

    It finds the edges that a few low frequencies cannot, but ties a network to one voxel size.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Groups save work, and keep small maps off torch's slow CPU convolution.
        groups = channels // math.gcd(channels, 8)
        self.conv = Conv3d(channels, channels, 3, padding=1, groups=groups, bias=False)
        self.mix = Activation3d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(self.conv(x))


class HartleyNetwork(nn.Module):
    """Halve the image, run residual blocks, and turn all their maps into logits at full size."""

    block_type: Callable[[SpectralLayer], Activation3d] = HartleyBlock3d
    deep_supervision = True  # without it, the output layer takes one map

    def __init__(
        self,
        in_channels: int,
        classes: int,
        spectral: Callable[[], SpectralLayer],
        blocks: int,
        device: Device,
        dtype: torch.dtype | None,
        local: int = 0,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, classes=classes, blocks=blocks)
        if not 0 <= local <= blocks:
            raise ValueError(f"local must be from 0 to the {blocks} blocks, not {local}")
        layers = [spectral() for _ in range(blocks)]
        self.in_channels, self.modes, width = in_channels, layers[0].modes, layers[0].in_channels
        self.down = Downsample3d(in_channels, width)
        self.stem = nn.ModuleList([Activation3d(width, mix=False), Activation3d(width)])
        self.blocks = nn.ModuleList(map(self.block_type, layers))
        for number in reversed(range(local)):
            self.blocks.insert(1 + number * blocks // local, LocalBlock3d(width))
        maps = len(self.blocks) + 1 if self.deep_supervision else 1
        self.head = Upsample3d(width * maps, classes)
        self.to(device=device, dtype=dtype)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, in_channels, D, H, W) to logits (batch, classes, D, H, W)."""
        check_layer_input(image, self.in_channels, self.head.weight)
        self._check_size(image.shape[2:])
        return self.head(self._maps(image), image.shape[2:])

    def _maps(self, image: Tensor) -> Iterable[Tensor]:
        return maps_for_output(self.blocks, recomputed(self._first_map, image))

    def _first_map(self, image: Tensor, hands_on: bool = True) -> Any:
        normalise, mix = self.stem
        following = self.blocks[0] if hands_on else None
        return mix(normalise(self.down(image), following=mix), following=following)

    def _check_size(self, shape: Sequence[int]) -> None:
        least = tuple(4 * k - 1 for k in self.modes)
        if any(size < needed for size, needed in zip(shape, least, strict=True)):
            raise ValueError(
                f"modes {self.modes} do not fit an image of {tuple(shape)}: pad it to at least "
                f"{least}, or use modes of at most {tuple((size + 1) // 4 for size in shape)}"
            )


class HartleyMHA(HartleyNetwork):
    """Blocks of multi-head attention between frequencies. The defaults are the paper's."""

    def __init__(
        self,
        in_channels: int,
        classes: int,
        modes: int | Sequence[int] = (14, 14, 10),
        *,
        channels: int = 12,
        blocks: int = 16,
        heads: int = 4,
        group: int | Sequence[int] = 2,
        norm: str = "forward",
        local: int = 0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        def spectral() -> SpectralLayer:
            return HartleyMHA3d(channels, modes, heads, group, norm=norm)

        super().__init__(in_channels, classes, spectral, blocks, device, dtype, local)


class HNOSeg(HartleyNetwork):
    """Blocks with one channel matrix for all frequencies. The defaults are the paper's."""

    def __init__(
        self,
        in_channels: int,
        classes: int,
        modes: int | Sequence[int] = (14, 14, 10),
        *,
        channels: int = 12,
        blocks: int = 32,
        local: int = 0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        def spectral() -> SpectralLayer:
            return HartleyConv3d(channels, channels, modes)

        super().__init__(in_channels, classes, spectral, blocks, device, dtype, local)
