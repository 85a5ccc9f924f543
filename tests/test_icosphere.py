import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastops.sphere.icosphere import icosphere
from fastops.sphere.patch_file import read_patch_table
from fastops.sphere.patches import ico_patches, patches_from_faces


def as_set(faces):
    """The faces, whichever corner each starts from."""
    return {min((a, b, c), (b, c, a), (c, a, b)) for a, b, c in faces.reshape(-1, 3).tolist()}


def assert_tiles(patches, faces):
    """One triangular grid, laid over every patch, gives exactly the mesh's faces."""
    side = round((len(faces) / len(patches)) ** 0.5)
    cells = [(r, c) for r in range(side + 1) for c in range(side + 1 - r)]
    at = {cell: i for i, cell in enumerate(cells)}
    up = [(at[r, c], at[r, c + 1], at[r + 1, c]) for r, c in cells if r + c < side]
    down = [(at[r, c + 1], at[r + 1, c + 1], at[r + 1, c]) for r, c in cells if r + c < side - 1]
    assert patches.shape[1] == len(cells)
    assert as_set(patches[:, torch.tensor(up + down)]) == as_set(faces)


@pytest.mark.parametrize("order", [0, 1, 3, 6])
def test_icosphere_is_a_closed_outward_unit_sphere(order):
    vertices, faces = icosphere(order)
    assert (vertices.shape, vertices.dtype) == ((10 * 4**order + 2, 3), torch.float32)
    assert (faces.shape, faces.dtype) == ((20 * 4**order, 3), torch.int64)
    assert (vertices.double().norm(dim=1) - 1).abs().max() < 1e-7
    corners = vertices[faces].double()
    assert (corners.det() > 0).all()
    sides = (corners - corners.roll(1, 1)).norm(dim=2)
    assert sides.max() / sides.min() < (1.2 if order else 1 + 1e-6)
    a, b = faces.flatten(), faces.roll(1, 1).flatten()
    assert torch.equal((a * len(a) + b).sort().values, (b * len(a) + a).unique())


def test_lower_orders_come_first():
    assert torch.equal(icosphere(4).vertices[:162], icosphere(2).vertices)


@pytest.mark.parametrize(
    ("patch_order", "shape"), [(1, (80, 561)), (2, (320, 153)), (3, (1280, 45))]
)
def test_the_papers_patches(patch_order, shape):
    patches = ico_patches(6, patch_order)
    assert (patches.shape, patches.dtype) == (shape, torch.int64)
    assert torch.equal(patches.unique(), torch.arange(40962))
    assert torch.equal(patches[:, [0, 2 ** (6 - patch_order), -1]], icosphere(patch_order).faces)


@pytest.mark.parametrize(("order", "patch_order"), [(n, p) for n in range(5) for p in range(n + 1)])
def test_every_patch_follows_one_grid(order, patch_order):
    assert_tiles(ico_patches(order, patch_order), icosphere(order).faces)


def test_results_are_not_shared():
    ico_patches(2, 1).zero_(), icosphere(0).faces.zero_(), icosphere(0).vertices.zero_()
    assert ico_patches(2, 1).max() == 161 and icosphere(0).vertices.any()


def test_the_default_device_is_ignored():
    with torch.device("meta"):
        patches = ico_patches(2, 1)
    assert torch.equal(patches, ico_patches(2, 1))


@given(st.integers(0, 4), st.integers(0, 4), st.integers(0, 999), st.booleans())
def test_patches_of_a_renumbered_mesh(one, other, seed, inward):
    order, patch_order = max(one, other), min(one, other)
    rng = np.random.default_rng(seed)
    renumber = rng.permutation(10 * 4**order + 2)
    faces = rng.permutation(renumber[icosphere(order).faces.numpy()])
    faces = np.take_along_axis(faces, (rng.integers(3, size=(len(faces), 1)) + np.arange(3)) % 3, 1)
    faces = (faces[:, ::-1] if inward else faces).astype(">i4")
    patches = patches_from_faces(faces, patch_order)
    assert_tiles(patches, faces)
    ours = renumber[ico_patches(order, patch_order).numpy()]
    assert set(map(frozenset, patches.tolist())) == set(map(frozenset, ours.tolist()))


@pytest.mark.parametrize("name", ["wb_sphere.40962", "fsaverage6_std_sphere.L.41k_fsavg_L"])
def test_patches_of_real_icospheres(real_data, name):
    _, faces = (
        pytest.importorskip("nibabel").load(real_data / f"workbench/in/{name}.surf.gii").agg_data()
    )
    patches = patches_from_faces(faces)
    assert patches.shape == (320, 153)
    assert_tiles(patches, faces)


def test_other_meshes_are_refused():
    faces = icosphere(2).faces
    flipped, rewired = faces.clone(), faces.clone()
    flipped[7] = faces[7].flip(0)
    (a, ab, ca), bc = faces[0], faces[3, 0]
    rewired[0], rewired[3] = torch.stack([a, ab, bc]), torch.stack([a, bc, ca])
    for bad, message in [
        (faces[1:], "319 faces"),
        (flipped, "wound the same way"),
        (rewired, "five neighbours"),
        (faces + 1, "count from 0"),
        (faces.T, r"shape \(n, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            patches_from_faces(bad)
    with pytest.raises(TypeError, match="integer"):
        patches_from_faces(faces.float())


@pytest.mark.parametrize("order", [-1, 10, 2.0, True, None])
def test_bad_orders(order):
    with pytest.raises(ValueError, match="order must be an integer from 0 to 9"):
        icosphere(order)
    with pytest.raises(ValueError, match="patch_order must be an integer from 0 to 3"):
        ico_patches(3, order)


CLEAN = "0,1,2\n5,0,7\n12,3,4\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", ";") + "\n" * 20,
        CLEAN.replace("12", "12.0").replace("7", '"7"').replace("5", "5.0e+00"),
        ",0,1,2\n0,5,0,7\n1,12,3,4\n",
        ",Unnamed: 0,0,1,2\n0,0,5,0,7\n1,1,12,3,4\n",
        "index,0,1,2\n0,5,0,7\n1,12,3,4\n",
        '"","V1","V2","V3"\n"1",5,0,7\n"2",12,3,4\n',
        "2,0,1\n7,5,0\n4,12,3\n",
    ],
)
def test_reading_a_patch_table(tmp_path, text):
    (path := tmp_path / "patches.csv").write_bytes(text.encode())
    table = read_patch_table(path)
    assert (table.tolist(), table.dtype) == ([[5, 12], [0, 3], [7, 4]], torch.int64)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a header"),
        (b"0,1,2\n", "expected a header"),
        (b"5,0,7\n12,3,4\n", "line 1 must be a header"),
        (b",1,2\n5,0,7\n12,3,4\n", "line 1 must be a header"),
        (b"Patches\n" + CLEAN.encode(), "line 2 has 3 cells but the header, line 1, has 1"),
        (b"0,1,2\n\n5,0\n", "line 3 has 2 cells"),
        (b"0,1,2\n5,,7\n", "line 2, column 2 holds ''"),
        (b"0,1,2\n5,1.5,7\n", "holds '1.5'"),
        (b"0,1,2\n5,-1,7\n", "holds '-1'"),
        (b"0,1,2\n5,nan,7\n", "holds 'nan'"),
        (b"0,1,2\n1,2,12\n", "counted from 1"),
        (b"0,1,2\n0,2,42\n", "from 0 to 41"),
        (b"0 1 2\n5 0 7\n", "commas, semicolons or tabs"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_patch_tables(tmp_path, content, message):
    (path := tmp_path / "patches.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"patches.csv.*{message}"):
        read_patch_table(path, vertices=42)
