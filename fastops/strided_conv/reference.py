"""The definitions in plain PyTorch. `weight` is (maps' channels, image's channels, 2, 2, 2)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def with_even_sides(image: Tensor) -> Tensor:
    """Odd sides are padded with zeros at the end."""
    d, h, w = image.shape[2:]
    return F.pad(image, (0, w % 2, 0, h % 2, 0, d % 2))


def downsample(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv3d(with_even_sides(image), weight, bias, stride=2)


def upsample(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None, shape: Sequence[int]
) -> Tensor:
    """A transposed convolution as one product, which is faster than `conv_transpose3d`."""
    x = maps[0] if len(maps) == 1 else torch.cat(list(maps), 1)
    batch, _, d, h, w = x.shape
    corners = weight.flatten(1).T.expand(batch, -1, -1) @ x.flatten(2)
    corners = corners.reshape(batch, weight.shape[1], 2, 2, 2, d, h, w)
    image = corners.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(
        batch, weight.shape[1], 2 * d, 2 * h, 2 * w
    )
    image = image[:, :, : shape[0], : shape[1], : shape[2]]
    return image if bias is None else image + bias[:, None, None, None]
