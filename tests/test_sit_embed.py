"""The patch embedding as SiT uses it."""

import pytest
import torch

from fastops.embed.module import IcoPatchEmbed
from fastops.embed.op import patch_embed
from fastops.sphere.patches import ico_patches
from fastops.sphere.resample import Barycentric

from .compare import assert_matches

PATCHES = ico_patches(2, 0)  # 20 patches of 15, on 162 vertices


def random_tables(*stack, source=50):
    shape = (*stack, 162, 3)
    return Barycentric(torch.randint(source, shape, dtype=torch.int32), torch.rand(shape))


def as_matrix(indices, weights, source=50):
    return (torch.eye(source, dtype=torch.float64)[indices] * weights[..., None]).sum(-2)


def exact_embed(x, weight, bias, patches=PATCHES):
    return torch.einsum("bcpv,dvc->bpd", x[:, :, patches], weight.view(len(weight), 15, -1)) + bias


@pytest.mark.parametrize("kind", ["plain", "one table", "stacked"])
def test_values_and_gradients(kind):
    layer = IcoPatchEmbed(2, 7, PATCHES)
    tables = {"plain": None, "one table": random_tables(), "stacked": random_tables(4)}[kind]
    choice = torch.tensor([3, 0, 3]) if kind == "stacked" else None

    def oracle(x, weight, bias):
        if tables is not None:
            matrix = as_matrix(*tables)
            x = x @ (matrix if choice is None else matrix[choice]).mT
        return exact_embed(x, weight, bias)

    x = torch.randn(3, 2, 162 if tables is None else 50)
    assert_matches(lambda x: layer(x, tables, choice), oracle, [x], list(layer.parameters()))
    assert layer(x[:0], tables, None if choice is None else choice[:0]).shape == (0, 20, 7)


def test_a_tap_without_weight_hides_nan():
    layer, tables, x = IcoPatchEmbed(2, 7, PATCHES), random_tables(), torch.randn(1, 2, 50)
    tables.weights[tables.indices == 5] = 0
    want = layer(x, tables)
    x[..., 5] = torch.nan
    got = layer(x.requires_grad_(), tables)
    assert torch.equal(got, want)
    assert all(g.isfinite().all() for g in torch.autograd.grad(got.sum(), [x, layer.weight]))


def test_the_layer_owns_and_saves_its_table():
    table = PATCHES.clone()
    layer, other = IcoPatchEmbed(1, 4, table, False), IcoPatchEmbed(1, 4, PATCHES.flip(1), False)
    layer.load_state_dict(other.state_dict())
    assert torch.equal(layer.patches, other.patches) and torch.equal(table, PATCHES)
    assert list(layer.state_dict()) == ["weight", "patches"]


def test_the_layer_rejects_another_mesh():
    layer = IcoPatchEmbed(2, 7, PATCHES[:3], vertices=162)
    assert layer(torch.randn(1, 2, 162)).shape == (1, 3, 7)
    with pytest.raises(ValueError, match="162 vertices, but x has 642"):
        layer(torch.randn(1, 2, 642))
    with pytest.raises(ValueError, match="tables lead to 100"):
        layer(torch.randn(1, 2, 50), Barycentric(*(each[:100] for each in random_tables())))
    with pytest.raises(ValueError, match="channel count"):
        layer(torch.randn(1, 162, 2))


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"x": torch.zeros(2, 162)}, ValueError, "batch, channels, vertices"),
        ({"x": torch.zeros(1, 2, 162).double()}, TypeError, "float64 but weight"),
        ({"patches": PATCHES + 1}, IndexError, "to 162"),
        ({"patches": PATCHES - 1}, IndexError, "from -1"),
        ({"patches": PATCHES.float()}, TypeError, "int32 or int64"),
        ({"patches": PATCHES[0]}, ValueError, "patch vertices"),
        ({"weight": torch.zeros(7, 15)}, ValueError, r"\(dim, 30\)"),
        ({"bias": torch.zeros(1)}, ValueError, r"\(7,\)"),
        ({"bias": torch.zeros(7, device="meta")}, ValueError, "one device"),
        ({"choice": torch.tensor([0])}, ValueError, "pass tables"),
        ({"tables": tuple(random_tables())}, TypeError, "Barycentric"),
        ({"tables": random_tables(2)}, ValueError, "need choice"),
        ({"tables": random_tables(2), "choice": torch.tensor([2])}, IndexError, "2 tables"),
        ({"tables": random_tables(2), "choice": torch.tensor([0, 1])}, ValueError, "one table a"),
        ({"tables": random_tables(source=999)}, IndexError, "162 vertices in x"),
    ],
)
def test_bad_arguments(change, error, message):
    good = {"x": torch.zeros(1, 2, 162), "patches": PATCHES, "weight": torch.zeros(7, 30)}
    with pytest.raises(error, match=message):
        patch_embed(**good | change)
