"""The pre-norm transformer encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from fastops.hooks import is_hooked
from fastops.precision import without_slow_autocast
from fastops.registration import is_eager
from fastops.softmax_attention.op import softmax_attention

from .linear import add_linear, linear, linear_gelu

# CPU inference takes as many samples at a time as keep the widest activation within this size.
CHUNK_BYTES = 16 * 2**20


class Block(nn.Module):
    """Self-attention, then a feed-forward layer, on (batch, tokens, dim)."""

    def __init__(
        self,
        dim: int,
        heads: int,
        mlp_dim: int,
        dropout: float,
        qkv_bias: bool,
        norm_eps: float,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.heads, self.head_width = heads, dim // heads
        self.attention_norm = nn.LayerNorm(dim, norm_eps, **factory)
        self.qkv = nn.Linear(dim, 3 * dim, qkv_bias, **factory)
        self.out = nn.Linear(dim, dim, **factory)
        self.mlp_norm = nn.LayerNorm(dim, norm_eps, **factory)
        self.up = nn.Linear(dim, mlp_dim, **factory)
        self.down = nn.Linear(mlp_dim, dim, **factory)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, first_only: bool = False) -> Tensor:
        """With `first_only`, (batch, 1, dim): the first token's output, and no work on the rest."""
        if first_only:
            x, attended = x[:, :1], self._attend_from_first(x)
        else:
            q, k, v = self._project(x)
            attended = softmax_attention(q, k, v, self.head_width**-0.5)
        rows = x.flatten(0, 1)
        rows = add_linear(rows, attended.reshape(rows.shape), self.out.weight, self.out.bias)
        return self._feed_forward(rows).view(x.shape)

    def attention(self, x: Tensor) -> Tensor:
        """The weights that `forward` never stores: (batch, heads, queries, keys)."""
        q, k, _ = self._project(x)
        return (q @ k.mT * self.head_width**-0.5).softmax(-1)

    def _project(self, x: Tensor) -> list[Tensor]:
        """Split before transposing, and the three gradients stack straight into packed rows."""
        qkv = linear(self.attention_norm(x).flatten(0, 1), self.qkv.weight, self.qkv.bias)
        parts = qkv.view(*x.shape[:2], 3, self.heads, self.head_width).unbind(2)
        return [each.transpose(1, 2) for each in parts]

    def _attend_from_first(self, x: Tensor) -> Tensor:
        """With one query, K's and V's matrices act on it and on its result, not on every token."""
        x = self.attention_norm(x)
        to_q, to_k, to_v = self.qkv.weight.view(3, self.heads, self.head_width, -1).unbind()
        bias = self.qkv.bias if self.qkv.bias is not None else x.new_zeros(3 * x.shape[2])
        q_bias, _, v_bias = bias.view(3, self.heads, -1).unbind()  # K's shifts all scores alike
        q = (torch.einsum("bd,hwd->bhw", x[:, 0], to_q) + q_bias) * self.head_width**-0.5
        weights = (torch.einsum("bhw,hwd->bhd", q, to_k) @ x.mT).softmax(-1)
        return torch.einsum("bhd,hwd->bhw", weights @ x, to_v) + v_bias

    def _feed_forward(self, rows: Tensor) -> Tensor:
        hidden = linear_gelu(self.mlp_norm(rows), self.up.weight, self.up.bias)
        if self.dropout.training and self.dropout.p > 0:
            return rows + self.dropout(
                linear(self.dropout(hidden), self.down.weight, self.down.bias)
            )
        return add_linear(rows, hidden, self.down.weight, self.down.bias)


class Encoder(nn.Module):
    """`depth` blocks, and with `final_norm` a LayerNorm after them."""

    def __init__(
        self,
        dim: int,
        depth: int,
        heads: int,
        mlp_dim: int,
        dropout: float,
        qkv_bias: bool,
        norm_eps: float,
        final_norm: bool,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.widest = max(mlp_dim, 3 * dim)
        self.blocks = nn.ModuleList(
            Block(dim, heads, mlp_dim, dropout, qkv_bias, norm_eps, **factory) for _ in range(depth)
        )
        self.norm = nn.LayerNorm(dim, norm_eps, **factory) if final_norm else nn.Identity()

    def forward(self, x: Tensor, first_only: bool = False) -> Tensor:
        if x.is_cpu and not torch.is_grad_enabled() and is_eager():
            samples = max(1, CHUNK_BYTES // (x.shape[1] * self.widest * x.element_size()))
            if samples < x.shape[0] and not self._is_hooked():
                return torch.cat([self._run(part, first_only) for part in x.split(samples)])
        return self._run(x, first_only)

    def _run(self, x: Tensor, first_only: bool) -> Tensor:
        with without_slow_autocast(x):
            for number, block in enumerate(self.blocks, 1):
                x = block(x, first_only and number == len(self.blocks))
        return self.norm(x)

    def _is_hooked(self) -> bool:
        """A hook that collects features expects one call with the whole batch."""
        return any(is_hooked(each) for each in self.modules() if each is not self)
