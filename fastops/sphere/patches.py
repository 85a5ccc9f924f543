"""Triangular patches of a subdivided icosahedron, found from its faces."""

from typing import Any

import torch
from torch import Tensor

from ..indices import check_range
from .checks import as_faces, check_order
from .icosphere import MAX_ORDER, icosphere, split


def ico_patches(order: int = 6, patch_order: int = 2) -> Tensor:
    """The vertices of `icosphere(order)` in each face of `icosphere(patch_order)`, edges included.

    int64, `(320, 153)` by default. A face (a, b, c) is listed in rows: from a to b first, then
    each parallel row in the same direction, ending with c alone.
    """
    return patches_from_faces(icosphere(order).faces, patch_order)


def patches_from_faces(faces: Any, patch_order: int = 2) -> Tensor:
    """As `ico_patches`, for any subdivided icosahedron, however its vertices are numbered."""
    faces = as_faces("faces", faces)
    orders = {20 * 4**order: order for order in range(MAX_ORDER + 1)}
    if len(faces) not in orders:
        raise _not_an_icosphere(
            f"it has {len(faces):,} faces, not 20 x 4^n with n from 0 to {MAX_ORDER}"
        )
    order = orders[len(faces)]
    check_order("patch_order", patch_order, order)
    check_range("faces", faces, len(faces) // 2 + 2)
    with torch.device("cpu"):
        grids = _grids(faces, 2**order)
        row, column = _patch_cells(order, patch_order).unbind(-1)
        return grids[:, row, column].flatten(0, 1)


def _patch_cells(order: int, patch_order: int) -> Tensor:
    """(patches, vertices, 2): the rows and columns of the patches in one icosahedron face."""
    corners = torch.tensor([[[0, 0], [0, 1], [1, 0]]]) * 2**order
    for _ in range(patch_order):
        corners = split(corners, (corners + corners.roll(-1, 1)) // 2)
    side = 2 ** (order - patch_order)
    row, diagonal = torch.triu_indices(side + 1, side + 1)[..., None]
    a, b, c = corners[:, None].unbind(2)
    return a + (diagonal - row) * ((b - a) // side) + row * ((c - a) // side)


def _grids(faces: Tensor, side: int) -> Tensor:
    """(20, row, column): the vertices in each icosahedron face, where row + column <= side.

    Half-edge 3f + k leaves corner k of face f. The walk starts at the five-neighbour vertices.
    """
    start = faces.flatten()
    degree = start.bincount(minlength=len(faces) // 2 + 2)
    if (degree == 5).sum() != 12 or (degree == 6).sum() != len(degree) - 12:
        raise _not_an_icosphere("12 vertices must have five neighbours and all others six")
    edges = torch.arange(len(start)).view(-1, 3)
    after, before = edges.roll(-1, 1).flatten(), edges.roll(1, 1).flatten()
    twin = _twins(start, start[after])

    def across(edge: Tensor) -> Tensor:
        return twin[after[edge]]

    bottom = [(degree[start] == 5).nonzero()[:, 0]]
    for _ in range(side - 1):
        bottom.append(after[twin[after[across(bottom[-1])]]])
    row = torch.stack(bottom, 1)
    grids = torch.full((len(row), side + 1, side + 1), -1)
    for height in range(side):
        grids[:, height, : side - height] = start[row]
        grids[:, height, side - height] = start[after[row[:, -1]]]
        grids[:, height + 1, 0] = start[before[row[:, 0]]]
        row = twin[before[across(row[:, :-1])]]

    # Each face was walked from all three corners: keep the walk from the lowest.
    a, b, c = grids[:, 0, 0], grids[:, 0, side], grids[:, side, 0]
    if (degree[b] != 5).any() or (degree[c] != 5).any():
        raise _not_an_icosphere("its five-neighbour vertices are not an icosahedron's corners")
    lowest = (a < b) & (a < c)
    return grids[lowest][(a * len(degree) + b)[lowest].argsort()]


def _twins(start: Tensor, end: Tensor) -> Tensor:
    """For each half-edge, the one that runs the other way."""
    keys, forwards = (start * len(start) + end).sort()
    reversed_keys, backwards = (end * len(start) + start).sort()
    if not torch.equal(keys, reversed_keys) or (keys.diff() == 0).any():
        raise _not_an_icosphere("it is not closed, or its faces are not all wound the same way")
    return backwards[forwards.argsort()]


def _not_an_icosphere(reason: str) -> ValueError:
    return ValueError(
        f"the mesh is not a subdivided icosahedron: {reason}. Resample its data to "
        "fastops.icosphere(order) with fastops.barycentric, and use fastops.ico_patches"
    )
