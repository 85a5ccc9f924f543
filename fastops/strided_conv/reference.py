"""The definitions in plain PyTorch. `weight` is (maps' channels, image's channels, 2, 2, 2)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def downsample(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Odd sides are padded with zeros at the end."""
    d, h, w = image.shape[2:]
    return F.conv3d(F.pad(image, (0, w % 2, 0, h % 2, 0, d % 2)), weight, bias, stride=2)


def upsample(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None, shape: Sequence[int]
) -> Tensor:
    image = F.conv_transpose3d(torch.cat(list(maps), 1), weight, bias, stride=2)
    return image[:, :, : shape[0], : shape[1], : shape[2]]
