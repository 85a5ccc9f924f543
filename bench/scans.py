"""The user's own NIfTI files as benchmark input."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor

from fastops.models.segmentation.volumes import open_volume

MOST_VOXELS = 2**28  # in all files together: stock PyTorch needs about twenty copies
LABELS = re.compile(r"(^|/)labelsT[rs]/|[_-]seg(?![a-z])[^/]*$", re.IGNORECASE)


def find(paths: list[Path]) -> list[Path]:
    """The files themselves, and those at any depth in the folders that are not label maps."""
    files = []
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        found = sorted(path.rglob("[!.]*")) if path.is_dir() else []
        found = [each for each in found if each.name.lower().endswith((".nii", ".nii.gz"))]
        found = [each for each in found if not LABELS.search(each.relative_to(path).as_posix())]
        if path.is_dir() and not found:
            raise ValueError(f"{path} holds no .nii or .nii.gz file, other than label maps")
        files += found or [path]
    return files


def load(files: list[Path], most_channels: int = 12) -> Tensor:
    """(1, channels, D, H, W), z-scored: the first files that share the first one's grid."""
    channels: list[Tensor] = []
    for file in files:
        volume = open_volume(file)
        if channels and volume.shape[::-1] != channels[0].shape:
            continue
        if min(volume.shape) < 2:
            raise ValueError(f"{file} needs two voxels a side, but its shape is {volume.shape}")
        if (len(channels) + volume.channels) * math.prod(volume.shape) > MOST_VOXELS:
            raise ValueError(f"{file}: the benchmark takes at most {MOST_VOXELS:,} voxels")
        # The paper's modes are for the axes right, anterior and superior, in that order.
        voxels = volume.read().transpose(0, 3, 2, 1).astype("float32", order="C")
        channels += torch.from_numpy(voxels).nan_to_num(0, 0, 0).unbind()
        if len(channels) >= most_channels:
            break
    return torch.nn.functional.instance_norm(torch.stack(channels[:most_channels])[None])
