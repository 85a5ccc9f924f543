"""Tables of cosines and sines."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

Sizes = tuple[int, ...]
Scaled = tuple[Sequence[Tensor], float]


def scale_of(shape: Sequence[int], power: float) -> float:
    return math.prod(shape) ** -power


def waves(frequencies: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines as (frequencies, size) in float64, with the angles reduced exactly."""
    period = frequencies.new_full((), size)  # ONNX export takes no symbolic number as a modulus
    steps = frequencies[:, None] * torch.arange(size, device=frequencies.device) % period
    angles = steps.double() * (2 * math.pi) / size
    return angles.cos(), angles.sin()


@lru_cache(maxsize=256)
def _real_basis(size: int, modes: int, device: torch.device) -> Tensor:
    cosines, sines = waves(torch.arange(modes + 1, device="cpu"), size)
    return torch.cat([cosines, sines[1:]]).to(device, torch.float32)


@lru_cache(maxsize=64)
def _scaled_bases(shape: Sizes, modes: Sizes, power: float, device: torch.device) -> Scaled:
    return tuple(map(_real_basis, shape, modes, [device] * 3)), scale_of(shape, power)


# A CUDA graph replays with the addresses that it captured, so these must outlive the caches.
_captured: set[Tensor] = set()


def scaled_bases(volume: Tensor, modes: Sequence[int], power: float) -> Scaled:
    """For each axis, the kernels' (2k + 1, size) table: cosines of 0..k, then sines of 1..k.

    With them comes `scale_of` the volume, which takes longer to compute than to look up.
    """
    _, _, d, h, w = volume.shape
    scaled = _scaled_bases((d, h, w), tuple(modes), power, volume.device)
    if volume.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured.update(scaled[0])
    return scaled
