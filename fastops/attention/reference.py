"""The definition of SELU attention in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    return F.selu((q * scale) @ k.mT) @ v
