"""Making a layer's parameters."""

import math

import torch
from torch import Tensor, nn

Device = torch.device | str | int | None


def glorot_(weight: Tensor, fan_in: int, fan_out: int) -> None:
    """Glorot-uniform values, for a weight whose shape does not tell its fans."""
    bound = math.sqrt(6 / (fan_in + fan_out))
    nn.init.uniform_(weight, -bound, bound)
