"""Fused PyTorch kernels for segmentation in the Hartley domain and for cortical surfaces."""

from .attention.module import HartleyMHA3d
from .attention.op import selu_attention
from .backend import use_backend
from .block.module import Activation3d, HartleyBlock3d, feature_maps
from .hartley.module import HartleyConv3d
from .hartley.op import dht3d, idht3d
from .strided_conv.module import Downsample3d, Upsample3d

__all__ = [
    "Activation3d",
    "Downsample3d",
    "HartleyBlock3d",
    "HartleyConv3d",
    "HartleyMHA3d",
    "Upsample3d",
    "dht3d",
    "feature_maps",
    "idht3d",
    "selu_attention",
    "use_backend",
]
