"""The icosahedron and its subdivisions."""

from typing import NamedTuple

import torch
from torch import Tensor

from .checks import check_order

MAX_ORDER = 9  # 2,621,442 vertices

_G = (1 + 5**0.5) / 2
# fmt: off
_VERTICES = (
    (-1, _G, 0), (1, _G, 0), (-1, -_G, 0), (1, -_G, 0), (0, -1, _G), (0, 1, _G),
    (0, -1, -_G), (0, 1, -_G), (_G, 0, -1), (_G, 0, 1), (-_G, 0, -1), (-_G, 0, 1),
)
# Sorted, each from its lowest corner: the order in which `patches_from_faces` finds them.
_FACES = (
    (0, 1, 7), (0, 5, 1), (0, 7, 10), (0, 10, 11), (0, 11, 5), (1, 5, 9), (1, 8, 7),
    (1, 9, 8), (2, 3, 4), (2, 4, 11), (2, 6, 3), (2, 10, 6), (2, 11, 10), (3, 6, 8),
    (3, 8, 9), (3, 9, 4), (4, 5, 11), (4, 9, 5), (6, 7, 8), (6, 10, 7),
)
# fmt: on


class Mesh(NamedTuple):
    vertices: Tensor
    faces: Tensor


def icosphere(order: int) -> Mesh:
    """The icosahedron subdivided `order` times, from 0 to 9, on the unit sphere.

    Vertices are float32, `(10 * 4^order + 2, 3)`, and begin with those of every lower order.
    Faces are int64, `(20 * 4^order, 3)`, anticlockwise from outside. Both are on the CPU.
    """
    check_order("order", order, MAX_ORDER)
    vertices = _unit(torch.tensor(_VERTICES, dtype=torch.float64, device="cpu"))
    faces = torch.tensor(_FACES, device="cpu")
    for _ in range(order):
        count, ends = len(vertices), faces.roll(-1, 1)
        keys = faces.minimum(ends) * count + faces.maximum(ends)
        edges, edge_of_side = keys.unique(return_inverse=True)
        vertices = torch.cat([vertices, _unit(vertices[edges // count] + vertices[edges % count])])
        faces = split(faces, count + edge_of_side)
    return Mesh(vertices.float(), faces)


def split(corners: Tensor, midpoints: Tensor) -> Tensor:
    """Four triangles for each (a, b, c) with midpoints (ab, bc, ca), wound the same way."""
    six = torch.cat([corners, midpoints], 1)
    return six[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 4, 5, 3]].reshape(-1, *corners.shape[1:])


def _unit(points: Tensor) -> Tensor:
    return points / points.norm(dim=1, keepdim=True)
