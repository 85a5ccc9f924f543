"""The two ways in which a spectrum is stored.

Plain is (batch, channels, 2k0, 2k1, 2k2). Grouped is (batch, n0, n1, n2, g0, g1, g2, channels),
where n * g = 2k: each block of g0 x g1 x g2 neighbouring frequencies is one attention token.
The kernels read and write both, so grouping never copies.
"""

from collections.abc import Sequence

from torch import Tensor

Group = Sequence[int] | None


def check_group(group: Sequence[int], modes: Sequence[int]) -> None:
    if any(2 * k % g for k, g in zip(modes, group, strict=True)):
        raise ValueError(
            f"group {tuple(group)} must divide the spectrum's size "
            f"{tuple(2 * k for k in modes)}, twice the modes; 1 and 2 always do"
        )


def spectrum_shape(batch: int, channels: int, modes: Sequence[int], group: Group) -> list[int]:
    d, h, w = modes
    if group is None:
        return [batch, channels, 2 * d, 2 * h, 2 * w]
    return [batch, 2 * d // group[0], 2 * h // group[1], 2 * w // group[2], *group, channels]


def cells(spectrum: Tensor) -> Tensor:
    """Either layout, viewed as (batch, channels, n0, g0, n1, g1, n2, g2)."""
    if spectrum.ndim == 5:
        batch, channels, d, h, w = spectrum.shape
        return spectrum.view(batch, channels, d, 1, h, 1, w, 1)
    return spectrum.permute(0, 7, 1, 4, 2, 5, 3, 6)


def cell_strides(spectrum: Tensor) -> tuple[int, ...]:
    """Those of `cells`, without the cost of a view."""
    s = spectrum.stride()
    if len(s) == 5:
        return s[0], s[1], s[2], 0, s[3], 0, s[4], 0
    return s[0], s[7], s[1], s[4], s[2], s[5], s[3], s[6]


def flattened(spectrum: Tensor) -> tuple[Tensor, int]:
    """The spectrum with its frequencies along one axis, frequency zero first, and that axis."""
    return (spectrum.flatten(2), 2) if spectrum.ndim == 5 else (spectrum.flatten(1, 6), 1)


def modes_of(spectrum: Tensor) -> list[int]:
    n = spectrum.shape
    if len(n) == 5:
        return [n[2] // 2, n[3] // 2, n[4] // 2]
    return [n[1] * n[4] // 2, n[2] * n[5] // 2, n[3] * n[6] // 2]


def channels_of(spectrum: Tensor) -> int:
    return spectrum.shape[1 if spectrum.ndim == 5 else 7]


def group_of(spectrum: Tensor) -> Group:
    return None if spectrum.ndim == 5 else list(spectrum.shape[4:7])


def mirror(spectrum: Tensor) -> Tensor:
    """The value at -k in place of that at k, along the last three axes."""
    return spectrum.flip(-3, -2, -1).roll((1, 1, 1), (-3, -2, -1))


def to_plain(spectrum: Tensor) -> Tensor:
    return cells(spectrum).flatten(6, 7).flatten(4, 5).flatten(2, 3)


def to_grouped(plain: Tensor, group: Sequence[int]) -> Tensor:
    for axis in (2, 1, 0):
        plain = plain.unflatten(2 + axis, (plain.shape[2 + axis] // group[axis], group[axis]))
    return plain.permute(0, 2, 4, 6, 3, 5, 7, 1)
