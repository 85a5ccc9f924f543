"""Launches the C++ transform. Spectra are float32 views from `layout.cells`."""

import torch
from torch import Tensor

from .. import native
from ..precision import cast


def dht(volume: Tensor, spectrum: Tensor, bases: list[Tensor], scale: float) -> None:
    native.run("dht", bases, scale, cast(volume, native.storable(volume.dtype)), spectrum)


def idht(spectrum: Tensor, volume: Tensor, bases: list[Tensor], scale: float) -> None:
    dtype = native.storable(volume.dtype)
    written = volume if volume.dtype == dtype else torch.empty_like(volume, dtype=dtype)
    native.run("idht", bases, scale, spectrum, written)
    if written is not volume:
        volume.copy_(written)
