"""The exact closest point on a triangle mesh of the unit sphere.

Needs NumPy and SciPy, so it is imported on first use. Coordinates are float64 and lie along the
first axis inside this file, which keeps the arithmetic on contiguous rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# How far beyond a face the first pass looks, in units of its group's radius. Affects speed only.
MARGIN = 0.03
POINTS_AT_ONCE = 2**16  # bounds memory
PAIRS_AT_ONCE = 2**13  # keeps temporaries in cache


class _Group(NamedTuple):
    """Faces of similar size, so that a few large ones do not widen the search among the rest."""

    faces: Indices
    centres: cKDTree
    radius: float


class Surface:
    """Relies on bounding balls alone, so slivers, folds and either winding are all handled."""

    def __init__(self, vertices: Floats, faces: Indices) -> None:
        self.faces = faces
        coordinates = np.ascontiguousarray(vertices.T)
        a, b, c = (coordinates.take(corner, 1) for corner in faces.T)
        _check_coverage(a, b, c)
        self.frames = np.concatenate([a, b - a, c - a])
        centres = (a + b + c) / 3
        self.radii = np.sqrt(np.max([_square(corner - centres) for corner in (a, b, c)], 0))
        sizes = np.log2(self.radii.max() / np.maximum(self.radii, 1e-6)).astype(np.intp)
        self.groups = []
        for size in np.flatnonzero(np.bincount(sizes)):
            members = np.flatnonzero(sizes == size)
            tree = _tree(centres.take(members, 1).T)
            self.groups.append(_Group(members, tree, self.radii[members].max()))

    def closest(self, points: Floats) -> tuple[Indices, Floats]:
        """For (n, 3) points, the corners of the closest face and their weights, each (n, 3)."""
        starts = range(0, len(points), POINTS_AT_ONCE)
        found = [self._search(points[start : start + POINTS_AT_ONCE]) for start in starts]
        faces = np.concatenate([best.face for best in found])
        s, t = np.concatenate([best.position for best in found], 1)
        return self.faces.take(faces, 0), np.stack([1 - s - t, s, t], 1)

    def _search(self, points: Floats) -> "_Best":
        best, tree = _Best(points, self.frames), _tree(points)
        for group in self.groups:
            margin = MARGIN * group.radius
            pairs = tree.sparse_distance_matrix(
                group.centres, group.radius + margin, output_type="ndarray"
            )
            faces = group.faces[pairs["j"]]
            near = np.flatnonzero(pairs["v"] <= self.radii[faces] + margin)
            best.offer(pairs["i"][near], faces[near])

        # Faces not yet tried are further off than the margin, which settles a fine mesh.
        for group in self.groups:
            unsure = np.flatnonzero(best.square > (MARGIN * group.radius) ** 2)
            if len(unsure):
                to_centre, _ = group.centres.query(points[unsure])
                reach = np.minimum(np.sqrt(best.square[unsure]), to_centre) + group.radius
                lists = group.centres.query_ball_point(points[unsure], reach * (1 + 1e-9))
                members = np.fromiter((each for found in lists for each in found), np.intp)
                best.offer(unsure.repeat([len(found) for found in lists]), group.faces[members])
        return best


class _Best:
    """For each point, the closest face offered so far."""

    def __init__(self, points: Floats, frames: Floats) -> None:
        self.points, self.frames = np.ascontiguousarray(points.T), frames
        self.square = np.full(len(points), np.inf)
        self.face = np.zeros(len(points), np.intp)
        self.position = np.zeros((2, len(points)))

    def offer(self, points: Indices, faces: Indices) -> None:
        for start in range(0, len(points), PAIRS_AT_ONCE):
            point, face = (each[start : start + PAIRS_AT_ONCE] for each in (points, faces))
            corner, u, v = self.frames.take(face, 1).reshape(3, 3, -1)
            s, t, square = _on_triangle(self.points.take(point, 1) - corner, u, v)
            np.minimum.at(self.square, point, square)
            won = np.flatnonzero(square == self.square[point])
            # One winner a point, so that a tie cannot mix one face with another's position.
            point, first = np.unique(point[won], return_index=True)
            won = won[first]
            self.face[point], self.position[:, point] = face[won], (s[won], t[won])


def _on_triangle(p: Floats, u: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
    """The point s u + t v of triangle (0, u, v) closest to p: s, t and the squared distance."""
    uu, uv, vv, pu, pv = _square(u), _dot(u, v), _square(v), _dot(p, u), _dot(p, v)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        area = uu * vv - uv * uv
        s, t = (pu * vv - pv * uv) / area, (pv * uu - pu * uv) / area
        inside = (s >= 0) & (t >= 0) & (s + t <= 1) & (area > 1e-12 * uu * vv)
        # The closest point on each side. fmax turns the NaN of a side of length 0 into 0.
        far, along_far = uu - 2 * uv + vv, pv - pu + uu - uv
        a, b, c = (np.fmin(np.fmax(x, 0), 1) for x in (pu / uu, pv / vv, along_far / far))
    # Squared distances, less that of corner 0.
    to_a, to_b = a * (a * uu - 2 * pu), b * (b * vv - 2 * pv)
    to_c = uu - 2 * pu + c * (c * far - 2 * along_far)
    on_a, on_c = to_a <= to_b, to_c < np.minimum(to_a, to_b)
    s = np.where(inside, s, np.where(on_c, 1 - c, a * on_a))
    t = np.where(inside, t, np.where(on_c, c, b * ~on_a))
    return s, t, _square(p - s * u - t * v)


def _check_coverage(a: Floats, b: Floats, c: Floats) -> None:
    """Another mesh's faces span the whole sphere, and would make the search quadratic."""
    volume = np.abs(sum(a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3)))
    solid_angles = 2 * np.arctan2(volume, 1 + _dot(a, b) + _dot(b, c) + _dot(c, a))
    coverage = solid_angles.sum() / (4 * np.pi)
    if not 0.8 < coverage < 3:
        raise ValueError(
            f"the faces cover the sphere {coverage:.3g} times instead of once; "
            "pass the whole mesh, with the faces that belong to these vertices"
        )


def _tree(points: Floats) -> cKDTree:
    return cKDTree(points, balanced_tree=False, compact_nodes=False)  # quicker to build


def _dot(x: Floats, y: Floats) -> Floats:
    return np.einsum("in,in->n", x, y)


def _square(x: Floats) -> Floats:
    return _dot(x, x)
