"""V-Net with deep supervision, as the HartleyMHA paper compares with it."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from fastops.parameters import Device
from fastops.precision import cast, function_dtype, working_dtype
from fastops.strided_conv.op import upsample

from .convolution import Conv3d, Doubling3d
from .ushaped import LEVELS, UShapedNetwork, VolumeNorm, cropped

CONVOLUTIONS = (1, 2, 3, 3, 3)  # at each level, finest first


class _Step(nn.Module):
    """A convolution, LN and SELU."""

    def __init__(self, conv: Conv3d | Doubling3d) -> None:
        super().__init__()
        self.conv, self.norm = conv, VolumeNorm(conv.out_channels)
        nn.init.xavier_uniform_(conv.weight)
        if conv.bias is not None:
            nn.init.zeros_(conv.bias)

    def forward(self, x: Tensor, *output_size: Sequence[int]) -> Tensor:
        return self.norm(self.conv(x, *output_size), "selu")


class _Level(nn.Module):
    """3x3x3 convolutions, plus a 1x1x1 projection of their input."""

    def __init__(self, inputs: int, width: int, count: int) -> None:
        super().__init__()
        sizes = pairwise([inputs, *[width] * count])
        self.steps = nn.Sequential(*(_Step(Conv3d(*each, 3, padding=1)) for each in sizes))
        self.projection = _Step(Conv3d(inputs, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.steps(x) + self.projection(x)


class VNetDS(UShapedNetwork):
    """Five levels, all of which feed the output layer. The defaults are the paper's."""

    def __init__(
        self,
        in_channels: int,
        classes: int,
        *,
        channels: int = 12,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, classes, channels, head_levels=LEVELS)
        widths, upper = self.widths, self.widths[:-1]
        self.encoder = nn.ModuleList(map(_Level, [channels, *upper], widths, CONVOLUTIONS))
        self.halve = nn.ModuleList(_Step(Conv3d(w, w, 3, 2, 1)) for w in upper)
        self.enlarge = nn.ModuleList(_Step(Doubling3d(2 * w, w, 3)) for w in upper)
        self.decoder = nn.ModuleList(map(_Level, widths[1:], upper, CONVOLUTIONS))
        self.to(device=device, dtype=dtype)

    def body(self, x: Tensor) -> list[Tensor]:
        maps = [self.encoder[0](x)]
        for level in range(1, LEVELS):
            maps.append(self.encoder[level](self.halve[level - 1](maps[-1])))
        for level in reversed(range(LEVELS - 1)):
            x = self.enlarge[level](maps[level + 1], maps[level].shape[2:])
            maps[level] = self.decoder[level](torch.cat([x, maps[level]], 1))
        return maps

    def _logits(self, maps: list[Tensor], shape: Sequence[int]) -> Tensor:
        finest, *coarser = self.head.weight.split(self.widths)
        rest = cast(coarse_logits(maps[1:], coarser, shape), working_dtype(maps[0])).contiguous()
        return upsample(maps[:1], finest, self.head.bias, rest, shape, function_dtype(maps[0]))


def coarse_logits(
    maps: Sequence[Tensor], weights: Sequence[Tensor], shape: Sequence[int]
) -> Tensor:
    """What levels 1 and below add to the logits.

    The output layer commutes with repeating voxels, so it is applied at each level's own size.
    """
    *finer, total = (
        x.movedim(1, -1) @ weight.flatten(1) for x, weight in zip(maps, weights, strict=True)
    )
    for corners in reversed(finer):
        total = repeat(total, "b d h w c -> b (d 2) (h 2) (w 2) c")
        total = corners + cropped(total.movedim(-1, 1), corners.shape[1:4]).movedim(1, -1)
    # Copies joined by cat: the gradient of a repeat along such short axes takes five times as long.
    total = cast(total, function_dtype(total))
    rows = rearrange(total, "b d h w (c i j k) -> b c d i h j w k", i=2, j=2, k=2).contiguous()
    for axis in (6, 4, 2):  # each is cropped while the tensor is still small
        doubled = torch.cat([rows, rows], axis + 1).flatten(axis, axis + 1)
        rows = doubled.narrow(axis, 0, shape[axis // 2 - 1])
    return rows
