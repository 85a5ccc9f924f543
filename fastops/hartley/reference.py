"""The definition of the truncated transform, as matrix products in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .basis import waves


def dht(x: Tensor, modes: Sequence[int]) -> Tensor:
    """sum_n x[n] cas(2 pi k.n / size) over the last three axes, for the kept k."""
    (cos_d, sin_d), (cos_h, sin_h), (cos_w, sin_w) = _tables(x.shape[-3:], modes, x)
    # cas(a + b) = cos(a) cas(b) + sin(a) cas(-b), so both cas(b) and cas(-b) are carried along.
    plus, minus = _along_depth(torch.cat([cos_d + sin_d, cos_d - sin_d]), x).chunk(2, -3)
    plus, minus = cos_h @ plus + sin_h @ minus, cos_h @ minus - sin_h @ plus
    return plus @ cos_w.T + minus @ sin_w.T


def idht(spectrum: Tensor, shape: Sequence[int]) -> Tensor:
    """The transpose of `dht`."""
    modes = [size // 2 for size in spectrum.shape[-3:]]
    (cos_d, sin_d), (cos_h, sin_h), (cos_w, sin_w) = _tables(shape, modes, spectrum)
    plus, minus = spectrum @ cos_w, spectrum @ sin_w
    plus, minus = cos_h.T @ plus - sin_h.T @ minus, sin_h.T @ plus + cos_h.T @ minus
    return _along_depth(torch.cat([cos_d + sin_d, cos_d - sin_d]).T, torch.cat([plus, minus], -3))


def _along_depth(matrix: Tensor, x: Tensor) -> Tensor:
    return (matrix @ x.flatten(-2)).unflatten(-1, x.shape[-2:])


def _tables(shape: Sequence[int], modes: Sequence[int], like: Tensor) -> list[list[Tensor]]:
    device = "cpu" if like.is_mps else like.device  # Apple GPUs have no float64
    tables = []
    for size, k in zip(shape, modes, strict=True):
        kept = (torch.arange(2 * k, device=device) + k) % (2 * k) - k
        tables.append([table.to(like.dtype).to(like.device) for table in waves(kept, size)])
    return tables
