"""`dht3d` and `idht3d`: checks, operators and gradients. Each is the other's adjoint."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..backend import choose, launchers, needs_checks
from ..batching import as_one_batch
from ..checks import Triple, check_floating, check_lengths, triple
from ..precision import cast, function_dtype, without_autocast, working_dtype
from ..registration import register
from ..shapes import new_volume, with_leading, with_rank
from . import layout, reference
from .basis import scale_of, scaled_bases

# The power of the voxel count by which the forward transform is divided. The inverse has the rest.
NORMS = {"forward": 1.0, "ortho": 0.5, "backward": 0.0}


def dht3d(x: Tensor, modes: int | Sequence[int], norm: str = "forward") -> Tensor:
    """The 3D Hartley transform of `(..., D, H, W)`, truncated to `(..., 2k0, 2k1, 2k2)`.

    Along an axis with `modes` k the frequencies are 0 .. k-1, then -k .. -1. `norm` is as in
    `torch.fft`: "forward" divides by the voxel count, so the result is independent of resolution.
    """
    _check_rank("x", x)
    spectrum = analyse(with_rank(x, 5), triple("modes", modes), norm_power(norm))
    return cast(with_leading(spectrum, x.shape[:-3], 3), function_dtype(x))


def idht3d(spectrum: Tensor, shape: Sequence[int], norm: str = "forward") -> Tensor:
    """The inverse of `dht3d`, onto any `shape` that holds the modes."""
    _check_rank("spectrum", spectrum)
    *leading, d, h, w = spectrum.shape
    if d % 2 or h % 2 or w % 2 or d * h * w == 0:
        raise ValueError(
            f"the spectrum's last three sizes must be even and positive, as dht3d returns them, "
            f"not {tuple(spectrum.shape[-3:])}"
        )
    shape, power = triple("shape", shape), 1 - norm_power(norm)
    x = synthesise(with_rank(spectrum, 5), shape, power, function_dtype(spectrum))
    return with_leading(x, leading, 3)


def analyse(x: Tensor, modes: Sequence[int], power: float, group: layout.Group = None) -> Tensor:
    """The spectrum of (batch, channels, D, H, W) over (D H W)^power, in the working type."""
    _, _, d, h, w = x.shape
    check_fit((d, h, w), modes)
    if (backend := choose(x)) != "reference":
        return _dht(x, modes, power, group, backend)
    with without_autocast(x):
        plain = reference.dht(x.to(working_dtype(x)), modes) * scale_of((d, h, w), power)
    return plain if group is None else layout.to_grouped(plain, group)


def synthesise(
    spectrum: Tensor,
    shape: Sequence[int],
    power: float,
    dtype: torch.dtype,
    channels_last: bool = False,
) -> Tensor:
    """The volume of a spectrum in either layout, over (D H W)^power."""
    check_fit(shape, layout.modes_of(spectrum))
    spectrum = cast(spectrum, working_dtype(spectrum))
    if (backend := choose(spectrum)) != "reference":
        return _idht(spectrum, shape, power, dtype, channels_last, backend)
    with without_autocast(spectrum):
        x = reference.idht(layout.to_plain(spectrum) * scale_of(shape, power), shape).to(dtype)
    return x.contiguous(memory_format=memory_format(channels_last))


def norm_power(norm: str) -> float:
    if norm not in NORMS:
        raise ValueError(f"norm must be 'forward', 'backward' or 'ortho', not {norm!r}")
    return NORMS[norm]


def check_fit(shape: Sequence[int], modes: Sequence[int]) -> None:
    (d, h, w), (kd, kh, kw) = shape, modes
    check_lengths("a volume's sides", (d, h, w))
    if 2 * kd > d or 2 * kh > h or 2 * kw > w:
        raise ValueError(
            f"modes {tuple(modes)} do not fit a volume of {tuple(shape)}: use a volume of at least "
            f"{tuple(2 * k for k in modes)}, or modes of at most {tuple(n // 2 for n in shape)}"
        )


def check_spectrum(spectrum: Tensor, shape: Sequence[int]) -> Triple:
    """For operators, which can be called without the public functions. Returns the modes."""
    if spectrum.ndim in (5, 8) and spectrum.dtype == torch.float32:
        modes = triple("modes", layout.modes_of(spectrum))
        batch, channels = spectrum.shape[0], layout.channels_of(spectrum)
        expected = layout.spectrum_shape(batch, channels, modes, layout.group_of(spectrum))
        if list(spectrum.shape) == expected:
            check_fit(shape, modes)
            return modes
    raise ValueError("the operator takes a float32 spectrum of even sizes")


def is_channels_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and x.shape[1] > 1 and x.stride(4) > 1


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last_3d if channels_last else torch.contiguous_format


def _check_rank(name: str, tensor: Tensor) -> None:
    check_floating(name, tensor)
    if tensor.ndim < 3:
        raise ValueError(
            f"{name} needs at least three axes, (..., depth, height, width), "
            f"but its shape is {tuple(tensor.shape)}"
        )


def _empty_spectrum(
    x: Tensor, modes: Sequence[int], power: float, group: layout.Group, backend: str
) -> Tensor:
    return new_spectrum(x, modes, group, backend)


def new_spectrum(x: Tensor, modes: Sequence[int], group: layout.Group, backend: str) -> Tensor:
    batch, channels, d, h, w = x.shape
    if needs_checks(backend):
        check_floating("x", x)
        check_fit((d, h, w), triple("modes", modes))
        if group is not None:
            layout.check_group(triple("group", group), modes)
    return x.new_empty(*layout.spectrum_shape(batch, channels, modes, group), dtype=torch.float32)


def _dht3d(
    x: Tensor, modes: Sequence[int], power: float, group: Sequence[int] | None, backend: str
) -> Tensor:
    spectrum = new_spectrum(x, modes, group, backend)
    if x.numel():
        launchers("hartley", backend).dht(x, spectrum, *scaled_bases(x, modes, power, backend))
    return spectrum


def _dht_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, _, power, _, backend = inputs
    ctx.adjoint = x.shape[2:], power, x.dtype, is_channels_last(x), backend


def _dht_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _idht(grad, *ctx.adjoint), None, None, None, None


def _empty_volume(
    spectrum: Tensor,
    shape: Sequence[int],
    power: float,
    dtype: torch.dtype,
    channels_last: bool,
    backend: str,
) -> Tensor:
    if needs_checks(backend):
        check_spectrum(spectrum, shape)
    sizes = spectrum.shape[0], layout.channels_of(spectrum), *shape
    return new_volume(spectrum, sizes, dtype, memory_format(channels_last))


def _idht3d(
    spectrum: Tensor,
    shape: Sequence[int],
    power: float,
    dtype: torch.dtype,
    channels_last: bool,
    backend: str,
) -> Tensor:
    x = _empty_volume(spectrum, shape, power, dtype, channels_last, backend)
    if x.numel():
        modes = layout.modes_of(spectrum)
        launchers("hartley", backend).idht(spectrum, x, *scaled_bases(x, modes, power, backend))
    return x


def _idht_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    spectrum, _, power, _, _, backend = inputs
    ctx.adjoint = layout.modes_of(spectrum), power, layout.group_of(spectrum), backend


def _idht_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _dht(grad, *ctx.adjoint), None, None, None, None, None


# Inductor's own CUDA graphs do not allow for the tables that these keep between calls.
KEEPS_TABLES = [torch.Tag.cudagraph_unsafe]
_dht = register(_dht3d, _empty_spectrum, _dht_context, _dht_backward, KEEPS_TABLES, as_one_batch)
_idht = register(_idht3d, _empty_volume, _idht_context, _idht_backward, KEEPS_TABLES, as_one_batch)
