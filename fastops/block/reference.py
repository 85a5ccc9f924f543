"""The definition of the block's step in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def activate(x: Tensor, point: nn.Linear | None, far: Tensor | None, norm: nn.GroupNorm) -> Tensor:
    """SELU(LN(W x + b + far)), normalised over channels and space together."""
    z = x.flatten(2)
    if point is not None:
        weight = point.weight.to(x.dtype).expand(x.shape[0], -1, -1)
        z = torch.baddbmm(point.bias.to(x.dtype)[:, None], weight, z)
    if far is not None:
        z = z + far.flatten(2)
    z = F.group_norm(z, 1, norm.weight.to(x.dtype), norm.bias.to(x.dtype), norm.eps)
    return F.selu(z).reshape(x.shape)
