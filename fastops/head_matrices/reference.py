"""The definition in plain PyTorch."""

from torch import Tensor


def projections(qkv: Tensor, out: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Of queries, keys, values and the output, each as (heads, head_dim, channels)."""
    to_out = out.T.reshape(heads, -1, out.shape[0])
    return *qkv.reshape(3, heads, -1, qkv.shape[1]).unbind(), to_out


def head_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    to_q, to_k, to_v, to_out = projections(qkv, out, heads)
    return to_q.mT.bmm(to_k) * scale, to_v.mT.bmm(to_out)
