"""Checks of meshes, which may come as tensors, NumPy arrays or nested lists."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

# Of the mean radius. Registered spheres are far rounder, and inflated surfaces far less so.
RADIUS_TOLERANCE = 0.02


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    import numpy as np

    # A copy: file readers return read-only and big-endian arrays, which torch does not take.
    array = np.asarray(values)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def check_order(name: str, order: int, largest: int) -> None:
    if not isinstance(order, Integral) or isinstance(order, bool) or not 0 <= order <= largest:
        raise ValueError(f"{name} must be an integer from 0 to {largest}, not {order!r}")


def as_faces(name: str, faces: Any) -> Tensor:
    """(faces, 3) int64 on the CPU."""
    tensor = _rows_of_three(name, faces)
    if not is_integer(tensor):
        raise TypeError(
            f"{name} must hold integer vertex numbers, not {tensor.dtype}; "
            "check that these are the faces and not the vertices"
        )
    return tensor.long()


def as_unit_sphere(name: str, vertices: Any) -> Tensor:
    """(vertices, 3) float64 on the CPU, each scaled to length 1."""
    points = _rows_of_three(name, vertices).double()
    if not points.isfinite().all():
        first = int(points.isfinite().all(1).logical_not().nonzero()[0])
        raise ValueError(f"{name} has a NaN or infinite coordinate at vertex {first}; repair it")
    radii = points.norm(dim=1, keepdim=True)
    if not (radii - radii.mean()).abs().max() < RADIUS_TOLERANCE * radii.mean():
        raise ValueError(
            f"{name} is not a sphere about the origin: its radii run from {radii.min():.4g} to "
            f"{radii.max():.4g}. Use the spherical surface, not an anatomical or inflated one, "
            "and subtract its centre"
        )
    return points / radii


def _rows_of_three(name: str, values: Any) -> Tensor:
    tensor = as_tensor(values)
    if tensor.ndim != 2 or tensor.shape[1] != 3 or len(tensor) == 0:
        raise ValueError(f"{name} must have shape (n, 3) with n > 0, not {tuple(tensor.shape)}")
    return tensor.detach().cpu().contiguous()
