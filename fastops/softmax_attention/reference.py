"""The definition: torch's own attention, which is also the fastest on a GPU."""

import torch.nn.functional as F
from torch import Tensor


def split_heads(qkv: Tensor) -> list[Tensor]:
    """Split before transposing, and the three gradients stack straight into packed rows."""
    return [each.transpose(1, 2) for each in qkv.unbind(2)]


def attention(qkv: Tensor) -> Tensor:
    q, k, v = split_heads(qkv)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)
