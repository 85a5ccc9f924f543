"""Layers that act on a volume through its truncated spectrum."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..checks import Triple, check_layer_input, check_positive, triple
from ..frequency_conv.op import frequency_conv, mix_channels
from ..parameters import Device, glorot_
from ..precision import cast, layer_dtype, without_autocast
from ..shapes import is_unbatched
from .op import analyse, is_channels_last, norm_power, synthesise


class SpectralLayer(nn.Module):
    """Transform, `mix` the spectrum, transform back."""

    group: Triple | None = None  # the layout in which `mix` gets and returns its spectrum

    def __init__(
        self, in_channels: int, out_channels: int, modes: int | Sequence[int], norm: str
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        norm_power(norm)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.modes, self.norm = triple("modes", modes), norm

    def mix(self, spectrum: Tensor) -> Tensor:
        raise NotImplementedError

    def shared_matrix(self) -> Tensor | None:
        """In float32, if `mix` only multiplies all frequencies by one. Kernels then do that."""
        return None

    def forward(self, x: Tensor) -> Tensor:
        if is_unbatched(x, self.in_channels):
            return self.forward(x[None])[0]
        check_layer_input(x, self.in_channels, self.any_weight())
        return self.apply_to(x, layer_dtype(x))

    def apply_to(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """`forward` on a batch that has been checked already."""
        power = norm_power(self.norm)
        with without_autocast(x):
            spectrum = self.mix(analyse(x, self.modes, power, self.group))
            return synthesise(spectrum, x.shape[2:], 1 - power, dtype, is_channels_last(x))

    def any_weight(self) -> Tensor:
        """A parameter, for the device and type of them all."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, modes={self.modes}, norm={self.norm!r}"


class HartleyConv3d(SpectralLayer):
    """Mixes the channels of each kept frequency, and drops the other frequencies.

    One matrix serves all frequencies (the paper's equation 4). With `per_frequency`, `weight` is
    the spectrum of a convolution kernel (equation 3), taken as periodic over the kept frequencies.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: int | Sequence[int],
        *,
        per_frequency: bool = False,
        norm: str = "forward",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, modes, norm)
        self.per_frequency = per_frequency
        frequencies = [2 * k for k in self.modes] if per_frequency else []
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels, *frequencies, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot_(self.weight, self.in_channels, self.out_channels)

    def mix(self, spectrum: Tensor) -> Tensor:
        weight = cast(self.weight, spectrum.dtype)
        return (frequency_conv if self.per_frequency else mix_channels)(weight, spectrum)

    def shared_matrix(self) -> Tensor | None:
        is_plain = not self.per_frequency and type(self).mix is HartleyConv3d.mix
        return cast(self.weight, torch.float32) if is_plain else None

    def any_weight(self) -> Tensor:
        return self.weight

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, per_frequency={self.per_frequency}"
