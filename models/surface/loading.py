"""Copies outside weights into a model: every tensor is accounted for, or nothing is copied."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .sit import SiT

_BLOCK_LAYERS = ("attention_norm", "qkv", "out", "mlp_norm", "up", "down")


class LoadReport(NamedTuple):
    """What became of each tensor, on both sides."""

    loaded: tuple[str, ...]  # the model's, overwritten
    kept: tuple[str, ...]  # the model's, left as they were
    ignored: tuple[str, ...]  # the source's, left out on purpose


def layer_keys(layers: Mapping[str, str]) -> dict[str, str]:
    """From a renaming of layers to the renaming of their weights and biases."""
    return {
        f"{theirs}.{kind}": f"{ours}.{kind}"
        for theirs, ours in layers.items()
        for kind in ("weight", "bias")
    }


def block_keys(model: SiT, prefix: str, layers: Sequence[str]) -> dict[str, str]:
    """The renaming for all blocks, given the source's names for their six layers in order."""
    return layer_keys(
        {
            f"{prefix}.{number}.{theirs}": f"encoder.blocks.{number}.{ours}"
            for number in range(len(model.encoder.blocks))
            for theirs, ours in zip(layers, _BLOCK_LAYERS, strict=True)
        }
    )


def check_options(model: SiT, **needed: object) -> None:
    """Raise unless the model computes what the weights were trained with."""
    built = {
        "heads": model.heads,
        "qkv_bias": "encoder.blocks.0.qkv.bias" in model.state_dict(),
        "norm_eps": model.head_norm.eps,
        "encoder_norm": "encoder.norm.weight" in model.state_dict(),
    }
    if wrong := [f"{name}={value}" for name, value in needed.items() if built[name] != value]:
        raise ValueError(f"these weights need a model built with {', '.join(wrong)}")


def load(
    model: SiT, source: Mapping[str, Tensor], renaming: Mapping[str, str], ignore: Sequence[str]
) -> LoadReport:
    """Copy `source` in. Each of its keys is in `renaming` or starts with one of `ignore`."""
    state = model.state_dict()
    wanted = {theirs: ours for theirs, ours in renaming.items() if ours in state}
    ignored = tuple(key for key in source if key.startswith(tuple(ignore)))
    problems = {
        "missing from the source": [key for key in wanted if key not in source],
        "no place in the model": [key for key in source if key not in {*wanted, *ignored}],
        "unusable": [
            f"{key} ({fault})"
            for key, ours in wanted.items()
            if key in source and (fault := _fault(source[key], state[ours]))
        ],
    }
    if found := [f"{what}: {_some(keys)}" for what, keys in problems.items() if keys]:
        raise ValueError(
            "nothing was loaded; build the model with the source's depth, dim, channels, patches "
            "and outputs.\n" + "\n".join(found)
        )
    # Converted first, so that running out of memory cannot leave half a load behind.
    ready = {ours: source[key].to(state[ours]) for key, ours in wanted.items()}
    model.load_state_dict(state | ready)
    return LoadReport(tuple(ready), tuple(key for key in state if key not in ready), ignored)


def _fault(given: object, own: Tensor) -> str | None:
    if not isinstance(given, Tensor):
        return f"a {type(given).__name__}, not a tensor"
    if given.shape != own.shape:
        return f"{tuple(given.shape)} where the model has {tuple(own.shape)}"
    if given.is_meta or own.is_meta:
        return "the meta device holds no values"
    if given.layout != torch.strided or given.is_floating_point() != own.is_floating_point():
        return f"{given.layout} {given.dtype} where the model has dense {own.dtype}"
    return None


def _some(keys: Iterable[str], most: int = 6) -> str:
    keys = list(keys)
    return ", ".join(keys[:most]) + (f" and {len(keys) - most} more" if len(keys) > most else "")
