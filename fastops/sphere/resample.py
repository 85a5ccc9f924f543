"""Barycentric resampling between spheres: building the tables, and applying them."""

import math
from typing import Any

import torch
from torch import Tensor

from ..checks import check_floating
from ..indices import check_range
from ..precision import working_dtype
from .checks import as_faces, as_tensor, as_unit_sphere, is_integer
from .table import Barycentric, check_table

STEP_DEGREES = 5
# Below these lies rounding, which must not carry a neighbour's NaN or reach across a mask's edge.
SAME_POINT = 2e-7  # on the unit sphere; meshes are stored in float32
NO_WEIGHT = 1e-9


def barycentric(
    source_vertices: Any,
    source_faces: Any,
    target_vertices: Any,
    *,
    mask: Any = None,
    rotation: Any = None,
) -> Barycentric:
    """The table from one sphere to another, by the closest point on the source mesh.

    Source vertices where `mask` is not positive get no weight, and the rest are renormalised.
    `rotation` R, `(3, 3)`, turns the data: out(p) = in(R^T p). It may mirror, too. A stack of them,
    `(tables, 3, 3)`, gives stacked tables. Takes tensors or arrays, and returns CPU tensors.
    """
    from .closest_point import Surface

    source = as_unit_sphere("source_vertices", source_vertices)
    faces = as_faces("source_faces", source_faces)
    check_range("source_faces", faces, len(source))
    target = as_unit_sphere("target_vertices", target_vertices)
    valid = None if mask is None else _as_mask(mask, len(source))
    if rotation is not None:
        target = target @ _as_rotation(rotation)

    points = target.reshape(-1, 3)
    found = Surface(source.numpy(), faces.numpy()).closest(points.numpy())
    indices, weights = map(torch.from_numpy, found)
    heaviest = weights.argmax(1, keepdim=True)
    offsets = points - source.index_select(0, indices.gather(1, heaviest)[:, 0])
    on_vertex = offsets.norm(dim=1, keepdim=True) < SAME_POINT
    keep = (weights > NO_WEIGHT) & ~(on_vertex & (weights < weights.gather(1, heaviest)))
    if valid is not None:
        keep &= valid[indices]
    weights = weights.where(keep, 0)
    weights /= weights.sum(1, keepdim=True).clamp_min(NO_WEIGHT)
    indices, weights = indices.int().view(target.shape), weights.float().view(target.shape)
    return Barycentric(indices, weights, len(source))


def rotation_tables(
    source_vertices: Any,
    source_faces: Any,
    target_vertices: Any,
    max_degrees: int = 10,
    *,
    mask: Any = None,
) -> Barycentric:
    """Stacked tables for rotation augmentation, `(1 + 6 * max_degrees / 5, target vertices, 3)`.

    The identity comes first, then turns about x by +5, -5, +10, -10 ... degrees, then y, then z.
    """
    if max_degrees not in range(0, 181, STEP_DEGREES):
        raise ValueError(
            f"max_degrees must be a multiple of {STEP_DEGREES} from 0 to 180, not {max_degrees!r}"
        )
    angles = range(STEP_DEGREES, int(max_degrees) + 1, STEP_DEGREES)
    turns = [_turn(axis, sign * each) for axis in range(3) for each in angles for sign in (1, -1)]
    rotation = torch.stack([_turn(0, 0), *turns])
    return barycentric(source_vertices, source_faces, target_vertices, mask=mask, rotation=rotation)


def resample(metric: Any, table: Barycentric) -> Tensor:
    """`(..., source vertices)` to `(..., target vertices)`, differentiably, on the metric's device.

    Stacked tables give `(..., tables, target vertices)`.
    """
    metric = as_tensor(metric)
    if is_integer(metric):
        raise TypeError(
            f"the metric is {metric.dtype}; use resample_labels for labels, or convert it to float"
        )
    check_floating("the metric", metric)
    taps, weights = _taps(metric.to(working_dtype(metric)), table)
    a, b, c = (tap.where(w != 0, 0) * w.to(tap.dtype) for tap, w in zip(taps, weights, strict=True))
    return (a + b + c).to(metric.dtype)


def resample_labels(labels: Any, table: Barycentric, unlabelled: int = 0) -> Tensor:
    """As `resample`, for integers: the label of largest summed weight, or the lowest in a tie.

    A target vertex with no valid source gets `unlabelled`.
    """
    labels = as_tensor(labels)
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(
            f"labels must be integers, not {labels.dtype}; convert them, or call resample"
        )
    if torch.tensor(unlabelled, device="cpu").to(labels.dtype).item() != unlabelled:
        raise ValueError(f"unlabelled={unlabelled} does not fit {labels.dtype}; use wider labels")
    taps, weights = _taps(labels.long(), table)
    best, most = torch.full_like(taps[0], unlabelled), torch.zeros_like(weights[0])
    for tap in taps:
        a, b, c = (w * (other == tap) for other, w in zip(taps, weights, strict=True))
        votes = a + b + c
        wins = (votes > most) | ((votes == most) & (votes > 0) & (tap < best))
        best, most = tap.where(wins, best), votes.where(wins, most)
    return best.to(labels.dtype)


def _taps(data: Tensor, table: Barycentric) -> tuple[list[Tensor], tuple[Tensor, ...]]:
    if data.ndim == 0:
        raise ValueError("the data must be (..., vertices), not a single number")
    check_table(table, data.shape[-1])
    check_range("the table's indices", table.indices, data.shape[-1])
    table = table.to(data.device)
    return [data[..., each] for each in table.indices.unbind(-1)], table.weights.unbind(-1)


def _turn(axis: int, degrees: int) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    about_x = [[1, 0, 0], [0, cos, -sin], [0, sin, cos]]
    return torch.tensor(about_x, dtype=torch.float64, device="cpu").roll((axis, axis), (0, 1))


def _as_mask(mask: Any, vertices: int) -> Tensor:
    tensor = as_tensor(mask)
    if tensor.shape != (vertices,):
        raise ValueError(
            f"mask must have one value for each source vertex, ({vertices},), "
            f"not {tuple(tensor.shape)}"
        )
    valid = tensor.cpu().double() > 0
    if not valid.any():
        raise ValueError("mask excludes every vertex; make it positive where the data is valid")
    return valid


def _as_rotation(rotation: Any) -> Tensor:
    matrix = as_tensor(rotation).detach().cpu().double()
    if matrix.ndim not in (2, 3) or matrix.shape[-2:] != (3, 3) or len(matrix) == 0:
        raise ValueError(
            f"rotation must be (3, 3) or (tables, 3, 3), not {tuple(matrix.shape)}; "
            "of a 4 x 4 affine, pass [:3, :3]"
        )
    if not (matrix @ matrix.mT - torch.eye(3, device="cpu")).abs().max() < 1e-3:
        raise ValueError("rotation must be orthogonal, R R^T = I; remove any scaling or shear")
    return matrix
