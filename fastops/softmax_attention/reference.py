"""The definition: torch's own attention, which is also the fastest on a GPU."""

import torch.nn.functional as F
from torch import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    width = v.shape[3]
    if width < q.shape[3]:  # torch's fused kernels want one width
        return attention(q, k, F.pad(v, (0, q.shape[3] - width)), scale)[..., :width]
    return F.scaled_dot_product_attention(q, k, v, scale=scale).transpose(1, 2)
