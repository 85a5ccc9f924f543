"""Fused PyTorch kernels for segmentation in the Hartley domain and for cortical surfaces."""

from importlib import import_module
from typing import Any

from .attention.module import HartleyMHA3d
from .attention.op import selu_attention
from .backend import use_backend
from .block.chain import feature_maps
from .block.module import Activation3d, HartleyBlock3d
from .embed.module import IcoPatchEmbed
from .embed.op import patch_embed
from .hartley.module import HartleyConv3d
from .hartley.op import dht3d, idht3d
from .sphere.icosphere import icosphere
from .sphere.patch_file import read_patch_table
from .sphere.patches import ico_patches, patches_from_faces
from .sphere.resample import barycentric, resample, resample_labels, rotation_tables
from .sphere.table import Barycentric
from .strided_conv.module import Downsample3d, Upsample3d

# Only `fastops.models` calls these operators, but its exports must load after `import fastops`.
import_module("fastops.local_conv.op")
import_module("fastops.pearson.op")
import_module("fastops.softmax_attention.op")

__all__ = [
    "Activation3d",
    "Barycentric",
    "Downsample3d",
    "HartleyBlock3d",
    "HartleyConv3d",
    "HartleyMHA3d",
    "IcoPatchEmbed",
    "Upsample3d",
    "barycentric",
    "dht3d",
    "feature_maps",
    "ico_patches",
    "icosphere",
    "idht3d",
    "patch_embed",
    "patches_from_faces",
    "read_patch_table",
    "resample",
    "resample_labels",
    "rotation_tables",
    "selu_attention",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    """`fastops.models` is loaded on first use, as it is built on this package."""
    if name == "models":
        return import_module("fastops.models")
    raise AttributeError(f"module 'fastops' has no attribute {name!r}")
