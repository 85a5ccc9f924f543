"""Launches the C++ convolutions. `weight` is (maps' channels, 8 * image's channels)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native


def upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    image: Tensor,
) -> None:
    with native.writable(image) as (written,):
        native.run("upsample", [*map(native.readable, maps)], weight, bias, addend, written)


def downsample(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    partners: Sequence[Tensor],
    maps: Sequence[Tensor],
) -> Tensor | None:
    """Write `maps`. With `partners`, return the weight's gradient between them and `image`."""
    sums = None
    if partners:
        parts = min(16 * torch.get_num_threads(), 1 + partners[0][:, 0].numel() // 4096)
        sums = weight.new_empty((parts, weight.shape[0], weight.shape[1] + 1))
    with native.writable(*maps) as written:
        inputs = native.readable(image), weight, bias, [*map(native.readable, partners)]
        native.run("downsample", *inputs, written, sums)
    return None if sums is None else sums[:, :, :-1].sum(0)
