"""The Fourier neural operator that the HartleyMHA paper compares with, on the Hartley transform.

With H the Hartley spectrum, the Fourier coefficient at k is determined by H(k) and H(-k). The real
part of its product with A + iB, as a wave, adds (A H(k) - B H(-k)) / 2 to the Hartley spectrum at
k, and (A H(-k) + B H(k)) / 2 at -k.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fastops import Activation3d, feature_maps
from fastops.checks import triple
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
        flat, places = spectrum.flatten(1, 6), self._places(spectrum.device)
        mixed = self._multiply(flat.index_select(1, places).unflatten(1, (-1, 2)))
        return torch.zeros_like(flat).index_add(1, places, mixed.flatten(1, 2)).view_as(spectrum)

    def apply_to(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if self.holds_mirrors(x.shape[2:]):
            return super().apply_to(x, dtype)
        # H(-k) is the spectrum of the reflected volume, which needs no further mode.
        with without_autocast(x):
            spectra = [analyse(each, self.kept, 1.0, self.group) for each in (x, mirror(x))]
            mixed = self._multiply(torch.stack([each.flatten(1, 6) for each in spectra], 2))
            straight, mirrored = (
                synthesise(each.reshape_as(spectra[0]), x.shape[2:], 0.0, mixed.dtype)
                for each in mixed.unbind(2)
            )
        return cast(straight + mirror(mirrored), dtype)

    def _places(self, device: torch.device) -> Tensor:
        """Where each kept frequency and then its mirror lie in a flattened spectrum of `modes`."""
        signs = torch.arange(1, -2, -2, device=device)
        places = torch.zeros_like(signs)
        for k, size in zip(self.kept, (2 * each for each in self.modes), strict=True):
            frequencies = torch.arange(-k, k, device=device).roll(k)
            places = places[..., None, :] * size + frequencies[:, None] * signs % size
        return places.flatten()

    def _multiply(self, pairs: Tensor) -> Tensor:
        """(batch, frequencies, k and -k, channels) in and out, in one pass over the weights."""
        straight, mirrored = (pairs.transpose(0, 1) / 2).unbind(2)
        rows = torch.cat([straight, -mirrored, mirrored, straight], 2)
        matrices = cast(self.weight, pairs.dtype).flatten(3, 4).flatten(0, 2)
        products = rows.reshape(len(matrices), 2 * len(pairs), 2 * self.in_channels) @ matrices
        return products.unflatten(1, (len(pairs), 2)).transpose(0, 1)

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
