"""The Fourier neural operator that the HartleyMHA paper compares with, on the Hartley transform."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fastops import Activation3d, feature_maps
from fastops.checks import triple
from fastops.frequency_conv.op import fourier_conv
from fastops.frequency_conv.reference import multiply_pairs
from fastops.hartley.layout import mirror
from fastops.hartley.module import SpectralLayer
from fastops.hartley.op import analyse, synthesise
from fastops.parameters import Device, glorot_
from fastops.precision import cast, layer_dtype, without_autocast, working_dtype
from fastops.recompute import recomputed
from fastops.strided_conv.op import halved
from fastops.summary import Summarised

from .hartley import HartleyNetwork


class FourierConv3d(SpectralLayer):
    """A complex matrix for each frequency in -k .. k-1, then the real part of the inverse.

    `weight` is (2k0, 2k1, 2k2, real and imaginary, in, out), the order in which it is read.
    `modes` is k + 1, since the mirror of -k is +k.
    """

    group = (1, 1, 1)  # a frequency's channels lie side by side

    def __init__(
        self,
        channels: int,
        kept: int | Sequence[int],
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.kept = triple("modes", kept)
        super().__init__(channels, channels, [k + 1 for k in self.kept], "forward")
        shape = (*(2 * k for k in self.kept), 2, channels, channels)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot_(self.weight, 2 * self.in_channels, 2 * self.out_channels)

    def any_weight(self) -> Tensor:
        return self.weight

    def holds_mirrors(self, shape: Sequence[int]) -> bool:
        """Whether one transform of a volume of this shape can give both k and -k."""
        return all(2 * k <= size for k, size in zip(self.modes, shape, strict=True))

    def mix(self, spectrum: Tensor) -> Tensor:
        weight = cast(self.weight, spectrum.dtype)
        return fourier_conv(weight, spectrum.flatten(4)).view_as(spectrum)

    def apply_to(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if self.holds_mirrors(x.shape[2:]):
            return super().apply_to(x, dtype)
        # H(-k) is the spectrum of the reflected volume, which needs no further mode.
        with without_autocast(x):
            spectra = [analyse(each, self.kept, 1.0, self.group) for each in (x, mirror(x))]
            pairs = torch.stack([each.flatten(1, 6) for each in spectra], 2)
            mixed = multiply_pairs(cast(self.weight, pairs.dtype), pairs)
            straight, mirrored = (
                synthesise(each.reshape_as(spectra[0]), x.shape[2:], 0.0, mixed.dtype)
                for each in mixed.unbind(2)
            )
        return cast(straight + mirror(mirrored), dtype)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, kept={self.kept}"


class FourierBlock3d(Activation3d):
    """SELU(LN(W x + b + spectral(x))). Fused if the map holds the kept frequencies' mirrors."""

    spectral: FourierConv3d

    def __init__(self, spectral: Any) -> None:
        super().__init__(spectral.in_channels)
        self.spectral = spectral

    def forward(self, x: Tensor | Summarised, following: Activation3d | None = None) -> Any:
        if isinstance(x, Summarised) or self.spectral.holds_mirrors(x.shape[-3:]):
            return super().forward(x, following)
        dtype = layer_dtype(x)
        with without_autocast(x):
            return cast(self._unfused(cast(x, working_dtype(x))), dtype)

    def _has_skip(self) -> bool:
        return False


class FNO(HartleyNetwork):
    """Fourier blocks with no skips; only the last map is used. The defaults are the paper's."""

    block_type = FourierBlock3d
    deep_supervision = False

    def __init__(
        self,
        in_channels: int,
        classes: int,
        modes: int | Sequence[int] = (14, 14, 10),
        *,
        channels: int = 12,
        blocks: int = 32,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        spectral = partial(FourierConv3d, channels, modes, device=device, dtype=dtype)
        super().__init__(in_channels, classes, spectral, blocks, device, dtype)
        self.modes = triple("modes", modes)

    def _maps(self, image: Tensor) -> Iterable[Tensor]:
        first: Any = self.blocks[0]
        fused = first.spectral.holds_mirrors(halved(image.shape[2:]))
        x = recomputed(partial(self._first_map, hands_on=fused), image)
        return deque(feature_maps(self.blocks, x), maxlen=1)
