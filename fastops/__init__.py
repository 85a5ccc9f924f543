"""Fused PyTorch kernels for segmentation in the Hartley domain."""

from .attention.module import HartleyMHA3d
from .attention.op import selu_attention
from .backend import use_backend
from .hartley.module import HartleyConv3d
from .hartley.op import dht3d, idht3d

__all__ = ["HartleyConv3d", "HartleyMHA3d", "dht3d", "idht3d", "selu_attention", "use_backend"]
