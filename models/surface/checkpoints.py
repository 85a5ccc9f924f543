"""Reads checkpoints saved by the SiT authors' code, which builds on vit-pytorch."""

import os
import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fastops.embed.checks import check_patches
from fastops.indices import check_range
from fastops.sphere.patch_file import read_patch_table

from .loading import LoadReport, block_keys, check_options, layer_keys, load
from .sit import SiT

_UP_TO_1_2 = ("0.norm", "0.fn.to_qkv", "0.fn.to_out.0", "1.norm", "1.fn.net.0", "1.fn.net.3")
_FROM_1_4 = ("0.norm", "0.to_qkv", "0.to_out.0", "1.net.0", "1.net.1", "1.net.4")
_WRAPPERS = ("model_state_dict", "state_dict")


def load_authors_checkpoint(
    model: SiT,
    checkpoint: str | os.PathLike[str] | Mapping[str, Any],
    patches: str | os.PathLike[str] | Tensor,
    *,
    head: bool = True,
    head_width: int = 64,
) -> LoadReport:
    """Copy in a checkpoint, in either key layout, and the patch table that it was trained with.

    `patches` is the authors' CSV file or a (patches, patch vertices) tensor. The model then takes
    data on the authors' mesh. With `head=False` it keeps its own last layer, for a new task.
    `head_width` is the authors' `dim_head`, which a checkpoint does not record.
    """
    state, beside = _read(checkpoint)
    table = patches if isinstance(patches, Tensor) else read_patch_table(patches)
    check_patches(table)
    check_range("patches", table, model.embed.vertices)
    old = any(".fn." in key for key in state)
    check_options(
        model,
        heads=max(1, model.embed.dim // head_width),
        qkv_bias=False,
        norm_eps=1e-5,
        encoder_norm="transformer.norm.weight" in state,
    )
    layers = {
        "to_patch_embedding.1": "embed",
        "transformer.norm": "encoder.norm",
        "mlp_head.0": "head_norm",
    } | ({"mlp_head.1": "head"} if head else {})
    renaming = (
        {"patch table": "embed.patches", "cls_token": "token", "pos_embedding": "position"}
        | layer_keys(layers)
        | block_keys(model, "transformer.layers", _UP_TO_1_2 if old else _FROM_1_4)
    )
    report = load(model, state | {"patch table": table}, renaming, () if head else ("mlp_head.1.",))
    return report._replace(ignored=report.ignored + beside)


def _read(
    checkpoint: str | os.PathLike[str] | Mapping[str, Any],
) -> tuple[dict[str, Tensor], tuple[str, ...]]:
    """The model's tensors, and the names of what was saved beside them, such as an optimiser."""
    content: Any = checkpoint
    if isinstance(checkpoint, str | os.PathLike):
        try:
            content = torch.load(checkpoint, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{checkpoint} is damaged or holds more than tensors and plain values; "
                "save it with torch.save(model.state_dict(), path)"
            ) from error
    beside: tuple[str, ...] = ()
    for wrapper in _WRAPPERS:
        if isinstance(content, Mapping) and wrapper in content:
            beside += tuple(str(key) for key in content if key != wrapper)
            content = content[wrapper]
    if not isinstance(content, Mapping) or not all(isinstance(key, str) for key in content):
        raise TypeError(
            f"the checkpoint must be a state_dict or its file, not a {type(content).__name__}"
        )
    if all(key.startswith("module.") for key in content):  # saved from DataParallel
        return {key.removeprefix("module."): value for key, value in content.items()}, beside
    return dict(content), beside
