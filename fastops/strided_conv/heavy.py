"""The CPU's forms for images that are smaller than the weights, which are then read only once."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..frequency_conv.op import mix_channels
from ..shapes import known_below
from . import reference

MANY_WEIGHTS = 2**17
FEW_VOXELS = 256  # of one map, below which a product for each sample is too thin


def is_faster(weight: Tensor, image: Sequence[int]) -> bool:
    """The C++ reads all weights for each band of voxels, which a small image does not repay."""
    return weight.numel() > MANY_WEIGHTS and known_below(math.prod(image), weight.numel())


def downsample(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `reference.downsample`, with the whole batch in one product."""
    image = reference.with_even_sides(image)
    batch, channels, *sides = image.shape
    d, h, w = (side // 2 for side in sides)
    corners = image.reshape(batch, channels, d, 2, h, 2, w, 2).permute(1, 3, 5, 7, 0, 2, 4, 6)
    mixed = mix_channels(weight.flatten(1), corners.reshape(1, 8 * channels, batch * d, h, w))
    maps = mixed.view(weight.shape[0], batch, d, h, w).transpose(0, 1).contiguous()
    return maps + bias[:, None, None, None]


def upsample(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None, shape: Sequence[int]
) -> Tensor:
    """As `reference.upsample`."""
    if not known_below(math.prod(maps[0].shape[2:]), FEW_VOXELS):
        return reference.upsample(maps, weight, bias, shape)
    image = F.conv_transpose3d(torch.cat(list(maps), 1), weight, bias, stride=2)
    return image[:, :, : shape[0], : shape[1], : shape[2]]
