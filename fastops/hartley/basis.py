"""Tables of cosines and sines."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..shapes import tile_side

Sizes = tuple[int, ...]
Scaled = tuple[Sequence[Any], float]


def scale_of(shape: Sequence[int], power: float) -> float:
    return math.prod(shape) ** -power


def waves(frequencies: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines as (frequencies, size) in float64, with the angles reduced exactly."""
    period = frequencies.new_full((), size)  # ONNX export takes no symbolic number as a modulus
    steps = frequencies[:, None] * torch.arange(size, device=frequencies.device) % period
    angles = steps.double() * (2 * math.pi) / size
    return angles.cos(), angles.sin()


def _real_basis(size: int, modes: int) -> Tensor:
    cosines, sines = waves(torch.arange(modes + 1, device="cpu"), size)
    return torch.cat([cosines, sines[1:]]).float()


class Tables:
    """A basis for the Triton kernels, with its copies for tensor cores.

    `analysis` and `synthesis` are (2, outputs, terms), both padded to 16 with zeros: eleven bits,
    then the rest.
    """

    def __init__(self, basis: Tensor, device: torch.device) -> None:
        self.waves, self.size = basis.shape
        self._on_host = basis
        pieces = self._pieces(self.waves + -self.waves % 16)
        tables = basis, pieces, pieces.mT.contiguous()
        self.basis, self.analysis, self.synthesis = (each.to(device) for each in tables)

    @cached_property
    def strips(self) -> Tensor:
        """For each 16 samples, synthesis's pieces and then analysis's, which `tiles.dealt` orders.

        The waves are padded to a power of two.
        """
        waves = tile_side(self.waves)
        strips = self._pieces(waves).view(2, waves, -1, 16).permute(2, 0, 1, 3)
        dealt = strips.unflatten(3, (2, 4, 2)).mT
        return torch.cat([strips.mT.flatten(2), dealt.flatten(2)], 1).to(self.basis.device)

    def _pieces(self, waves: int) -> Tensor:
        """Made on the host, so that no stream or graph can read a copy before it is written."""
        padded = F.pad(self._on_host, (0, -self.size % 16, 0, waves - self.waves))
        high = (padded.view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)
        return torch.stack([high, padded - high])


@lru_cache(maxsize=256)
def _for_axis(size: int, modes: int, device: torch.device, backend: str) -> Tensor | Tables:
    basis = _real_basis(size, modes)
    return Tables(basis, device) if backend == "triton" else basis


@lru_cache(maxsize=64)
def _scaled_bases(shape: Sizes, modes: Sizes, power: float, *where: Any) -> Scaled:
    bases = tuple(_for_axis(*axis, *where) for axis in zip(shape, modes, strict=True))
    return bases, scale_of(shape, power)


# A CUDA graph replays with the addresses that it captured, so these must outlive the caches.
_captured: set[Tables] = set()


def scaled_bases(volume: Tensor, modes: Sequence[int], power: float, backend: str) -> Scaled:
    """For each axis, the kernels' (2k + 1, size) table: cosines of 0..k, then sines of 1..k.

    With them comes `scale_of` the volume, which takes longer to compute than to look up.
    """
    _, _, d, h, w = volume.shape
    scaled = _scaled_bases((d, h, w), tuple(modes), power, volume.device, backend)
    if volume.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured.update(scaled[0])
    return scaled
