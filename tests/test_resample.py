import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from fastops import patches_from_faces
from fastops.models import sit_tiny
from fastops.sphere import closest_point
from fastops.sphere.icosphere import icosphere
from fastops.sphere.resample import (
    Barycentric,
    barycentric,
    resample,
    resample_labels,
    rotation_tables,
)

from .compare import assert_close

VERTICES, FACES = icosphere(2)
TARGET = icosphere(3).vertices


def unit(points):
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def scattered(rng, count):
    return unit(rng.normal(size=(count, 3)))


def hull(*parts):
    vertices = np.concatenate([unit(part) for part in parts])
    return vertices, ConvexHull(vertices).simplices


def shaken(rng, amount):
    return unit(VERTICES.numpy() + amount * rng.normal(size=(162, 3))), FACES.numpy()


def collapsed(rng):
    vertices, faces = shaken(rng, 0.02)
    vertices[faces[0]] = vertices[faces[0, 0]]
    return vertices, faces


TETRAHEDRON = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
MESHES = {
    "tetrahedron": lambda rng: hull(TETRAHEDRON),
    "irregular": lambda rng: hull(scattered(rng, 200)),
    "unequal": lambda rng: hull(TETRAHEDRON, scattered(rng, 200) + np.array([0, 0, 8])),
    "slivers": lambda rng: hull(TETRAHEDRON, scattered(rng, 150) * [1, 1, 1e-3]),
    "folded": lambda rng: shaken(rng, 0.12),
    "collapsed": collapsed,
    "holed": lambda rng: (shaken(rng, 0.02)[0], FACES.numpy()[16:]),
}


def brute_force_distance(vertices, faces, points):
    """The least distance to any side, or to any plane at a foot that lies inside its face."""
    corners, p = vertices[faces], points[:, None, None]
    sides = np.roll(corners, -1, 1) - corners
    normals = np.cross(sides[:, 0], sides[:, 1])[:, None]
    with np.errstate(invalid="ignore"):
        along = np.nan_to_num(((p - corners) * sides).sum(-1) / (sides**2).sum(-1)).clip(0, 1)
        to_plane = abs(((p - corners) * unit(normals)).sum(-1))[..., 0]
    to_side = np.linalg.norm(p - corners - along[..., None] * sides, axis=-1).min(-1)
    inside = (((p - corners) * np.cross(normals, sides)).sum(-1) > 0).all(-1)
    return np.where(inside, to_plane, to_side).min(1)


@pytest.mark.parametrize("kind", MESHES)
@given(seed=st.integers(0, 999), radius=st.sampled_from([1e-3, 1, 100]))
def test_finds_the_closest_point(kind, seed, radius):
    rng = np.random.default_rng(seed)
    vertices, faces = MESHES[kind](rng)
    near_vertices = unit(vertices[rng.integers(len(vertices), size=60)] + 0.01 * scattered(rng, 60))
    points = np.concatenate([scattered(rng, 100), near_vertices, vertices[:4]])
    indices, weights, _ = barycentric(vertices * radius, faces, points * 7)
    assert (indices.dtype, weights.dtype) == (torch.int32, torch.float32)
    assert set(map(tuple, indices.tolist())) <= set(map(tuple, faces.tolist()))
    assert weights.min() >= 0 and (weights.sum(1) - 1).abs().max() < 2e-7
    found = (vertices[indices.numpy()] * weights.numpy()[..., None]).sum(1)
    distance = np.linalg.norm(found - points, axis=1)
    assert abs(distance - brute_force_distance(vertices, faces, points)).max() < 1e-7


def test_chunking_changes_nothing(monkeypatch):
    want = resample(VERTICES.T, barycentric(VERTICES, FACES, TARGET))
    monkeypatch.setattr(closest_point, "POINTS_AT_ONCE", 100)
    monkeypatch.setattr(closest_point, "PAIRS_AT_ONCE", 37)
    assert_close(resample(VERTICES.T, barycentric(VERTICES, FACES, TARGET)), want, 1e-7)


def test_onto_the_same_sphere_nothing_changes_and_no_nan_spreads():
    vertices, faces = icosphere(5)
    metric = torch.randn(len(vertices)).where(torch.rand(len(vertices)) < 0.7, torch.nan)
    got = resample(metric, barycentric(vertices * 100, faces, vertices))
    torch.testing.assert_close(got, metric, rtol=0, atol=0, equal_nan=True)


@given(st.integers(0, 999))
def test_a_mask_renormalises_and_hides_nan(seed):
    rng = np.random.default_rng(seed)
    mask, metric = torch.tensor(rng.random(162) < 0.5), torch.tensor(rng.normal(size=162))
    points = scattered(rng, 300)
    plain = barycentric(VERTICES, FACES, points)
    want = (resample(metric * mask, plain) / resample(mask.double(), plain)).nan_to_num()
    got = resample(metric.where(mask, torch.nan), barycentric(VERTICES, FACES, points, mask=mask))
    assert_close(got, want, 2e-7)
    assert torch.equal(got == 0, want == 0) and (got == 0).any()


def test_rotation_tables_turn_the_data_in_the_stated_order():
    vertices, faces = icosphere(4)
    tables = rotation_tables(vertices, faces, TARGET, 10)
    assert tables.indices.shape == tables.weights.shape == (13, 642, 3)
    turns = [("x", 0)] + [(axis, angle) for axis in "xyz" for angle in (5, -5, 10, -10)]
    for got, turn in zip(resample(vertices.T, tables).unbind(1), turns, strict=True):
        matrix = Rotation.from_euler(*turn, degrees=True).as_matrix()
        assert_close(got, torch.tensor(matrix.T) @ TARGET.T.double(), 1.2e-3)  # the faces' depth
        single = barycentric(vertices, faces, TARGET, rotation=matrix)
        assert_close(got, resample(vertices.T, single), 1e-7)
    assert rotation_tables(vertices, faces, TARGET, 0).indices.shape == (1, 642, 3)


def test_rotation_tables_take_a_mask():
    mask = VERTICES[:, 2] > 0
    indices, weights, _ = rotation_tables(VERTICES, FACES, TARGET, 5, mask=mask)
    assert mask[indices[weights != 0]].all()


def test_mirroring():
    table = barycentric(VERTICES, FACES, VERTICES, rotation=np.diag([-1, 1, 1]))
    assert torch.equal(resample(VERTICES.T, table).T, VERTICES * torch.tensor([-1, 1, 1]))


SMALL = Barycentric(
    torch.tensor([[0, 1, 2], [3, 1, 0], [1, 2, 3], [3, 3, 3]], dtype=torch.int32),
    torch.tensor([[0.375, 0.3125, 0.3125], [0, 0.5, 0.5], [0.25, 0, 0.75], [0, 0, 0]]),
)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_values_and_gradients_by_hand(dtype):
    metric = torch.tensor([16, 32, 48, torch.nan], dtype=dtype, requires_grad=True)
    got = resample(metric, SMALL)
    want = torch.tensor([31, 24, torch.nan, 0], dtype=dtype)
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    got.backward(torch.ones_like(got))
    assert metric.grad.tolist() == [0.875, 1.0625, 0.3125, 0.75]


def test_gradients_with_leading_axes():
    table = rotation_tables(*icosphere(0), VERTICES[30:34], 5)
    metric = torch.randn(2, 1, 12, dtype=torch.float64, requires_grad=True)
    assert resample(metric, table).shape == (2, 1, 7, 4)
    assert torch.autograd.gradcheck(lambda x: resample(x, table), metric)


def test_compiles_as_one_graph():
    table, metric = barycentric(VERTICES, FACES, TARGET), torch.randn(2, 162)
    compiled = torch.compile(resample, fullgraph=True, backend="eager")
    assert torch.equal(compiled(metric, table), resample(metric, table))


def test_labels_take_the_largest_sum_and_the_lowest_in_a_tie():
    labels = np.array([[9, 4, 4, 1], [2, 7, 8, 1]], np.int16)
    got = resample_labels(labels, SMALL, unlabelled=-1)
    assert (got.tolist(), got.dtype) == ([[4, 4, 1, -1], [2, 2, 1, -1]], torch.int16)
    assert resample_labels(labels[0] == 4, SMALL).tolist() == [True, False, False, False]
    assert resample_labels(labels[0].astype(np.uint16), SMALL).tolist() == [4, 4, 1, 0]


@pytest.fixture
def workbench(real_data):
    nibabel = pytest.importorskip("nibabel")
    return lambda name: [a.data for a in nibabel.load(real_data / f"workbench/{name}.gii").darrays]


def assert_as_workbench(got, want):
    for channel, expected in zip(got, map(torch.tensor, want), strict=True):
        assert torch.equal(channel.isnan(), expected.isnan())
        assert torch.equal(channel == 0, expected == 0)
        assert_close(channel.nan_to_num(), expected.nan_to_num(), 2e-6)


def test_matches_workbench(workbench):
    spheres = *workbench("in/L.sphere.32k_fs_LR.surf"), workbench("in/wb_sphere.40962.surf")[0]
    table = barycentric(*spheres)
    masked = barycentric(*spheres, mask=workbench("in/L.atlasroi.32k_fs_LR.shape")[0])
    for source, used, result in [
        ("metrics", table, "metrics"),
        ("metrics", masked, "metrics_roi"),
        ("thickness_nan", table, "thickness_nan"),
    ]:
        got = resample(workbench(f"in/{source}.L.32k.shape"), used)
        assert_as_workbench(got, workbench(f"out/{result}.wb40962.shape"))
    labels = resample_labels(workbench("in/schaefer100.L.32k.label"), table)
    assert np.array_equal(labels, workbench("out/schaefer100.wb40962.label"))


def test_rotation_matches_workbench(workbench):
    vertices, faces = workbench("in/wb_sphere.40962.surf")
    turn = Rotation.from_euler("x", 10, degrees=True).as_matrix()
    table = barycentric(vertices, faces, vertices, rotation=turn)
    got = resample(workbench("out/metrics.wb40962.shape"), table)
    assert_as_workbench(got, workbench("out/metrics_rot_x_10deg.wb40962.shape"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source_vertices": VERTICES.T}, r"source_vertices must have shape \(n, 3\)"),
        ({"source_vertices": VERTICES * torch.tensor([1, 1, 1.3])}, "not a sphere"),
        ({"source_vertices": VERTICES * 0}, "not a sphere"),
        ({"target_vertices": TARGET + 0.2}, "target_vertices is not a sphere about the origin"),
        ({"target_vertices": TARGET.index_fill(0, torch.tensor(5), torch.nan)}, "NaN.*vertex 5"),
        ({"target_vertices": TARGET[:0]}, "n > 0"),
        ({"source_faces": FACES + 1}, "from 0 to 161, for 162 vertices, but run from 1 to 162"),
        ({"source_faces": FACES - 1}, "run from -1"),
        ({"source_faces": FACES[:160]}, "cover the sphere 0.5 times"),
        ({"source_faces": FACES * 37 % 162}, "faces that belong to these vertices"),
        ({"mask": torch.ones(642)}, "one value for each source vertex"),
        ({"mask": torch.zeros(162)}, "excludes every vertex"),
        ({"rotation": torch.eye(4)}, "affine"),
        ({"rotation": 2 * torch.eye(3)}, "orthogonal"),
        ({"rotation": torch.full((3, 3), torch.nan)}, "orthogonal"),
    ],
)
def test_bad_meshes(change, message):
    good = {"source_vertices": VERTICES, "source_faces": FACES, "target_vertices": TARGET}
    with pytest.raises(ValueError, match=message):
        barycentric(**good | change)


@pytest.mark.parametrize("degrees", [-5, 7, 185, 0.17])
def test_bad_maximum_angle(degrees):
    with pytest.raises(ValueError, match="multiple of 5"):
        rotation_tables(VERTICES, FACES, TARGET, degrees)


@pytest.mark.parametrize("shape", [(161,), (642,), (162, 4)])
def test_data_from_another_sphere(shape):
    table = pickle.loads(pickle.dumps(barycentric(VERTICES, FACES, TARGET)))
    for function, dtype in [(resample, torch.float32), (resample_labels, torch.int64)]:
        with pytest.raises(ValueError, match="source sphere has 162"):
            function(torch.ones(shape, dtype=dtype), table)


def test_bad_data_and_tables():
    metric, (indices, weights, _) = torch.ones(4), SMALL
    for error, message, call in [
        (ValueError, "from 0 to 2", lambda: resample(metric[:3], SMALL)),
        (ValueError, "from -1", lambda: resample(metric, Barycentric(indices - 1, weights))),
        (ValueError, "must both be", lambda: resample(metric, Barycentric(indices, weights[:2]))),
        (ValueError, "single number", lambda: resample(metric[0], SMALL)),
        (ValueError, "does not fit", lambda: resample_labels(metric.byte(), SMALL, -1)),
        (TypeError, "int32 or int64", lambda: resample(metric, Barycentric(weights, indices))),
        (TypeError, "expected a Barycentric", lambda: resample(metric, indices)),
        (TypeError, "use resample_labels", lambda: resample(metric.long(), SMALL)),
        (TypeError, "must be integers", lambda: resample_labels(metric, SMALL)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_real_metrics_give_sit_the_tokens_of_workbench(kernels, workbench):
    vertices, faces = workbench("in/wb_sphere.40962.surf")
    mask = workbench("in/L.atlasroi.32k_fs_LR.shape")[0]
    table = barycentric(*workbench("in/L.sphere.32k_fs_LR.surf"), vertices, mask=mask)
    native, resampled = (
        torch.tensor(np.stack(workbench(name)))[None]
        for name in ("in/metrics.L.32k.shape", "out/metrics_roi.wb40962.shape")
    )
    native[..., mask == 0] = torch.nan
    model = sit_tiny(4, 8, patches=patches_from_faces(faces)).eval()
    with torch.no_grad():
        assert_close(model.embed(native, table), model.embed(resampled), 2e-6)
        assert_close(model(native, table), model(resampled))
