"""The papers' networks. The commands are in `seg` and `surf`, which load on first use."""

from importlib import import_module
from typing import Any

from fastops.pearson.op import pearson_loss

from .segmentation.fno import FNO
from .segmentation.hartley import HartleyMHA, HNOSeg
from .segmentation.utnet import UTNet
from .segmentation.vnet import VNetDS
from .surface.checkpoints import load_authors_checkpoint
from .surface.imagenet import load_imagenet
from .surface.loading import LoadReport
from .surface.maps import attention_maps, attention_rollout
from .surface.pretraining import Corruption, MaskedPatchPrediction
from .surface.sit import SiT, sit_small, sit_tiny

__all__ = [
    "FNO",
    "Corruption",
    "HNOSeg",
    "HartleyMHA",
    "LoadReport",
    "MaskedPatchPrediction",
    "SiT",
    "UTNet",
    "VNetDS",
    "attention_maps",
    "attention_rollout",
    "load_authors_checkpoint",
    "load_imagenet",
    "pearson_loss",
    "sit_small",
    "sit_tiny",
]


def __getattr__(name: str) -> Any:
    if name in ("seg", "surf"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
