"""Starts a SiT from an image transformer of timm."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .loading import LoadReport, block_keys, check_options, layer_keys, load
from .sit import SiT

_BY_WIDTH = {192: "vit_tiny_patch16_224", 384: "vit_small_patch16_224"}
_LAYERS = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
_FOR_IMAGES = ("patch_embed.proj.", "pos_embed", "cls_token", "head.")


def load_imagenet(model: SiT, source: str | nn.Module | None = None) -> LoadReport:
    """Copy in the blocks and the last norm of a timm ViT, given by name or already built.

    By default it is the tiny or small one, by the model's width, downloaded on first use.
    Build the model with `qkv_bias=True, norm_eps=1e-6`, as those two were.
    """
    vit: Any = source if isinstance(source, nn.Module) else _download(model, source)
    _check_is_plain(vit)
    attention = vit.blocks[0].attn
    check_options(
        model,
        heads=attention.num_heads,
        qkv_bias=attention.qkv.bias is not None,
        norm_eps=vit.blocks[0].norm1.eps,
        encoder_norm=False,
    )
    renaming = block_keys(model, "blocks", _LAYERS) | layer_keys({"norm": "head_norm"})
    return load(model, vit.state_dict(), renaming, _FOR_IMAGES)


def _download(model: SiT, name: str | None) -> nn.Module:
    name = name or _BY_WIDTH.get(model.embed.dim)
    if name is None:
        raise ValueError(
            f"there is no default for dim={model.embed.dim}; pass the name of a timm ViT that wide"
        )
    try:
        import timm
    except ImportError as error:
        raise ImportError("the ImageNet start needs timm: pip install timm") from error
    return timm.create_model(name, pretrained=True)


def _check_is_plain(vit: Any) -> None:
    """Some variants have the same tensors but compute something else."""
    blocks = list(getattr(vit, "blocks", ()))
    probe = torch.linspace(-3, 3, 13, dtype=torch.float64)
    plain = type(vit).__name__ == "VisionTransformer" and all(
        type(block).__name__ == "Block"
        and torch.allclose(block.mlp.act(probe.clone()), F.gelu(probe))
        for block in blocks
    )
    if not plain or not blocks:
        raise ValueError(
            "the source must be a timm VisionTransformer with pre-norm blocks and exact GELU, "
            f"such as {_BY_WIDTH[192]}"
        )
