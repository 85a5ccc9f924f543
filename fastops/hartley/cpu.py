"""Launches the C++ transform. Spectra are float32 views from `layout.cells`."""

from torch import Tensor

from .. import native


def dht(volume: Tensor, spectrum: Tensor, bases: list[Tensor], scale: float) -> None:
    native.run("dht", bases, scale, native.readable(volume), spectrum)


def idht(spectrum: Tensor, volume: Tensor, bases: list[Tensor], scale: float) -> None:
    with native.writable(volume) as (written,):
        native.run("idht", bases, scale, spectrum, written)
