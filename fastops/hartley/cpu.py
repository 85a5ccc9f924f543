"""Launches the C++ transform."""

from collections.abc import Sequence

from torch import Tensor

from .. import native


def dht(volume: Tensor, spectrum: Tensor, bases: Sequence[Tensor], scale: float) -> None:
    native.run("dht", bases, scale, native.readable(volume), spectrum)


def idht(spectrum: Tensor, volume: Tensor, bases: Sequence[Tensor], scale: float) -> None:
    written = native.writable(volume)
    native.run("idht", bases, scale, spectrum, written)
    native.write_back(written, volume)
