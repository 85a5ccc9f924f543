"""The surface models in stock PyTorch: the peers that fastops is timed against."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastops


def embed(layer: fastops.IcoPatchEmbed, x: Tensor) -> Tensor:
    gathered = x.mT.index_select(1, layer.patches.flatten())
    return F.linear(gathered.view(len(x), len(layer.patches), -1), layer.weight, layer.bias)


def resample_and_embed(
    layer: fastops.IcoPatchEmbed, tables: fastops.Barycentric, choice: Tensor, x: Tensor
) -> Tensor:
    """Rotation is already in the tables, and a vertex's channels are moved together."""
    batch, channels, vertices = x.shape
    starts = torch.arange(batch, device=x.device)[:, None, None] * vertices
    taps = (tables.indices[choice] + starts).flatten(0, 1)
    rows, weights = x.mT.reshape(-1, channels), tables.weights[choice].flatten(0, 1)
    resampled = F.embedding_bag(taps, rows, mode="sum", per_sample_weights=weights)
    return embed(layer, resampled.view(batch, -1, channels).mT)


class Transformer(nn.Module):
    """A SiT's weights in torch's own encoder layers, with their fused paths."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.layers, dim = model, nn.Sequential(), model.embed.dim
        for block in model.encoder.blocks:
            layer = nn.TransformerEncoderLayer(
                dim, model.heads, 4 * dim, 0.0, "gelu", batch_first=True, norm_first=True
            ).to(model.token.device)
            layer.self_attn.in_proj_weight = block.qkv.weight
            layer.self_attn.out_proj = block.out
            layer.norm1, layer.norm2 = block.attention_norm, block.mlp_norm
            layer.linear1, layer.linear2 = block.up, block.down
            self.layers.append(layer)

    def forward(self, x: Tensor) -> Tensor:
        model = self.model
        tokens = torch.cat([model.token.expand(len(x), -1, -1), embed(model.embed, x)], 1)
        return model.head(model.head_norm(self.layers(tokens + model.position)[:, 0]))
