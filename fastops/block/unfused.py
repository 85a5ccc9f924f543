"""The block's step from separate CPU kernels, for wide or narrow maps and for a norm alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..frequency_conv.op import mix_and_add
from ..hartley.op import is_channels_last
from ..precision import cast
from ..shapes import known_below
from ..volume_norm.op import volume_norm

LEAST_CHANNELS = 32
# The fused kernel has a cost for each slice, which a deep stack of small ones does not repay.
DEEP, PLANE_VOXELS_A_CHANNEL = 16, 6
# From these widths on, the added products outweigh the saved passes on a map of any size.
WIDE, WIDE_IN_TRAINING, WIDE_WITHOUT_SPECTRUM = 192, 96, 48


def is_faster(x: Tensor, has_spectrum: bool = True) -> bool:
    """Fusing saves passes over the voxels, but adds products, and a folding cubic in the width."""
    _, channels, d, h, w = x.shape
    in_training = WIDE_IN_TRAINING if has_spectrum else WIDE_WITHOUT_SPECTRUM
    if channels >= (in_training if torch.is_grad_enabled() else WIDE):
        return True
    has_small_planes = known_below(h * w - 1, PLANE_VOXELS_A_CHANNEL * channels)
    if has_spectrum and has_small_planes and known_below(DEEP - 1, d):
        return True
    return channels >= LEAST_CHANNELS and known_below(d * h * w - 1, 4 * channels**2)


def activate(x: Tensor, point: nn.Linear | None, far: Tensor | None, norm: nn.GroupNorm) -> Tensor:
    """As `reference.activate`."""
    if point is None:
        z = x if far is None else x + far
    else:
        z = _mixed(cast(point.weight, x.dtype), x, cast(point.bias, x.dtype), far)
    return volume_norm(z, norm.weight, norm.bias, norm.eps, "selu", is_channels_last(z), False)


def _mixed(weight: Tensor, x: Tensor, bias: Tensor, far: Tensor | None) -> Tensor:
    if not is_channels_last(x):
        return mix_and_add(weight, x, bias, far)
    z = F.linear(x.movedim(1, -1), weight, bias).movedim(-1, 1)
    return z if far is None else z + far
