"""The definition in plain PyTorch."""

from torch import Tensor


def head_matrices(qkv: Tensor, out: Tensor, heads: int, scale: float) -> tuple[Tensor, Tensor]:
    to_q, to_k, to_v = qkv.reshape(3, heads, -1, qkv.shape[1]).unbind()
    to_out = out.T.reshape(heads, -1, out.shape[0])  # each is (heads, head_dim, channels)
    return to_q.mT.bmm(to_k) * scale, to_v.mT.bmm(to_out)
