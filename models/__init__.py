"""The papers' networks."""

from .segmentation.hartley import HartleyMHA, HNOSeg
from .segmentation.losses import pearson_loss

__all__ = ["HNOSeg", "HartleyMHA", "pearson_loss"]
