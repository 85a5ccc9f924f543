"""One safetensors file holds a model's tensors and everything else that using it needs."""

import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from .errors import InputError, reading
from .outputs import atomic

FORMAT_VERSION = 1


def write(
    path: Path, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "written_by": f"fastops {version('fastops')}",
        "kind": kind,
        "description": json.dumps(description),
    }
    with atomic(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # safetensors would make the file private to its owner
        save_file({name: each.contiguous() for name, each in tensors.items()}, temporary, metadata)
        temporary.chmod(mode)


def read_description(path: Path, *kinds: str) -> dict[str, Any]:
    with reading(path), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if not {"format_version", "kind", "description"} <= metadata.keys():
            raise InputError("it is not a model file of fastops")
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"it has format version {metadata['format_version']}, and this fastops reads up "
                f"to {FORMAT_VERSION}; upgrade fastops"
            )
        if metadata["kind"] not in kinds:
            raise InputError(f"it holds a {metadata['kind']}, not a {' or a '.join(kinds)}")
        return dict(json.loads(metadata["description"]))


def read_tensors(path: Path) -> dict[str, Tensor]:
    with reading(path), safe_open(path, "pt") as file:
        # Copies, as the file may be replaced while they are in use.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if broken := [name for name, each in tensors.items() if not each.isfinite().all()]:
            raise InputError(f"it is damaged: {broken[0]} is not finite")
        return tensors


def restore[Network: nn.Module](
    build: Callable[[], Network], tensors: Mapping[str, Tensor]
) -> Network:
    """A network made of `tensors`, so that a damaged description allocates nothing."""
    with torch.device("meta"):
        network = build()
    network.load_state_dict(tensors, assign=True)
    return network.eval()
