"""The definition in plain PyTorch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..precision import cast, working_dtype

# In the order in which csrc/volume_norm.cpp numbers them.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "selu": F.selu,
}


def volume_norm(x: Tensor, gain: Tensor, shift: Tensor, eps: float, activation: str) -> Tensor:
    """On channels-last maps torch's GroupNorm keeps one running sum a channel, and loses digits."""
    rows, width = cast(x, working_dtype(x)).movedim(1, -1).flatten(3), x.shape[4]
    centred = rows - rows.mean((1, 2, 3), keepdim=True)
    lengths = torch.linalg.vector_norm(centred, dim=3, keepdim=True)
    variance = lengths.square().mean((1, 2), keepdim=True) / rows.shape[3]
    y = torch.addcmul(shift.repeat(width), centred, gain.repeat(width) * (variance + eps).rsqrt())
    y = ACTIVATIONS[activation](cast(y, x.dtype))
    return y.unflatten(3, (width, x.shape[1])).movedim(-1, 1)
