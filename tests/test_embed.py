import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastops import Barycentric, IcoPatchEmbed, ico_patches, patch_embed

from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    gradient_like,
    on_each_cpu,
    with_gaps,
)

PATCHES = ico_patches(2, 0)  # 20 patches of 15, on 162 vertices


def random_tables(*stack, source=50):
    shape = (*stack, 162, 3)
    return Barycentric(torch.randint(source, shape, dtype=torch.int32), torch.rand(shape))


def as_matrix(tables):
    return (torch.eye(50, dtype=torch.float64)[tables.indices] * tables.weights[..., None]).sum(-2)


def exact_embed(x, weight, bias, patches=PATCHES):
    weight = weight.view(len(weight), patches.shape[1], -1)
    return torch.einsum("bcpv,dvc->bpd", x[:, :, patches], weight) + bias


KINDS = ["plain", "one table", "stacked"]


def draw_resampling(kind, batch, device):
    tables = {"plain": None, "one table": random_tables(), "stacked": random_tables(4)}[kind]
    choice = torch.randint(4, (batch,), device=device) if kind == "stacked" else None
    return tables and tables.to(device), choice


def check(backend, kind, batch, channels, dim, patches=PATCHES, layout=torch.clone, **options):
    tables, choice = draw_resampling(kind, batch, backend.device)
    shapes = (batch, channels, 50 if tables else 162), (dim, patches.shape[1] * channels), (dim,)
    dtype = options.pop("dtype", torch.float32)
    inputs = [layout(backend.randn(*shape, dtype=dtype)) for shape in shapes]
    table = patches.to(backend.device)

    def oracle(x, weight, bias):
        if tables is not None:
            matrix = as_matrix(tables.to("cpu"))
            x = x @ (matrix if choice is None else matrix[choice.cpu()]).mT
        return exact_embed(x, weight, bias, patches)

    def ours(x, weight, bias):
        return patch_embed(x, table, weight, bias, tables=tables, choice=choice)

    assert_matches(ours, oracle, inputs, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("deterministic", [True, False])
def test_values_and_gradients_at_prime_sizes(backend, kind, deterministic):
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    check(backend, kind, 3, 2, 7)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 4, 261), (2, 9, 33)])
def test_widths(backend, sizes):
    torch.use_deterministic_algorithms(False)
    check(backend, "plain", *sizes, patches=PATCHES[:3].int())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_input(kernels, layout):
    check(kernels, "plain", 2, 3, 9, PATCHES.T, layout)


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(kernels, layout):
    torch.use_deterministic_algorithms(False)
    check(kernels, "plain", 2, 2, 9, make_gradient=gradient_like(layout))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(kernels, dtype):
    check(kernels, "stacked", 2, 2, 9, dtype=dtype)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@given(st.sampled_from(KINDS), st.tuples(*(st.integers(1, n) for n in (14, 10, 70, 200, 90))))
def test_drawn_sizes_on_any_thread_count(kernels, threads, kind, sizes):
    check(kernels, kind, *sizes[:3], patches=torch.randint(162, sizes[3:]))


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@pytest.mark.parametrize("channels", [5, 8, 19, 150])
def test_one_sample_of_many_vertices_among_threads(kernels, threads, channels):
    layer = IcoPatchEmbed(channels, 50, torch.randint(1027, (170, 7)), vertices=1027)

    def oracle(x, weight, bias):
        return x.mT[:, layer.patches].flatten(2) @ weight.T + bias

    assert_matches(layer, oracle, [torch.randn(1, channels, 1027)], layer.parameters())


@on_each_cpu
@pytest.mark.parametrize("sizes", [(1, 4, 150), (2, 5, 97), (6, 5, 97)])
def test_more_dims_than_patches_and_fewer(backend, threads, sizes):
    check(backend, "plain", *sizes, make_gradient=gradient_like(with_gaps))


@on_each_cpu
@given(st.tuples(*(st.integers(1, n) for n in (3, 10, 70, 200, 90))))
def test_bfloat16_products_of_small_integers_are_exact(backend, sizes):
    batch, channels, dim = sizes[:3]
    patches = torch.randint(162, sizes[3:])
    shapes = (batch, channels, 162), (dim, patches.shape[1] * channels), (dim,)
    x, weight, bias = (torch.randint(-9, 10, shape).float() for shape in shapes)
    with torch.autocast("cpu", torch.bfloat16):
        got = patch_embed(x, patches, weight, bias)
    assert torch.equal(got, exact_embed(x, weight, bias, patches).bfloat16())


@pytest.mark.parametrize("kind", KINDS)
def test_empty_batch(backend, kind):
    layer = IcoPatchEmbed(2, 7, PATCHES, device=backend.device)
    tables, choice = draw_resampling(kind, 0, backend.device)
    out = layer(backend.randn(0, 2, 50 if tables else 162), tables, choice)
    assert out.shape == (0, 20, 7)
    out.sum().backward()
    assert not layer.weight.grad.any()


def test_nan_reaches_only_its_patches(backend):
    layer, x = IcoPatchEmbed(3, 7, PATCHES, device=backend.device), backend.randn(1, 3, 162)
    x[0, 0, 5] = torch.nan
    assert torch.equal(layer(x)[0].isnan().cpu(), (PATCHES == 5).any(1, True).expand(-1, 7))


def test_a_tap_without_weight_hides_nan(backend):
    layer, x = IcoPatchEmbed(2, 7, PATCHES, device=backend.device), backend.randn(1, 2, 50)
    tables = random_tables().to(backend.device)
    tables.weights[tables.indices == 5] = 0
    want = layer(x, tables)
    x[..., 5] = torch.nan
    got = layer(x.requires_grad_(), tables)
    assert torch.equal(got, want)
    assert all(g.isfinite().all() for g in torch.autograd.grad(got.sum(), [x, layer.weight]))


def test_an_index_that_goes_out_of_range_later_is_caught(backend):
    layer, x = IcoPatchEmbed(1, 2, PATCHES, device=backend.device), backend.randn(1, 1, 162)
    layer(x)
    layer.patches[3, 3] = 2**32  # which is 0 in 32 bits
    with pytest.raises(IndexError, match="4,294,967,296"):
        layer(x)


def test_opcheck(kernels):
    torch.use_deterministic_algorithms(False)
    tables, choice = draw_resampling("stacked", 2, kernels.device)
    x, weight, bias = (with_gaps(kernels.randn(*shape)) for shape in [(2, 1, 50), (3, 15), (3,)])
    shared, ops = (PATCHES[:2].to(kernels.device), *tables[:2], choice), torch.ops.fastops
    grad = kernels.randn(2, 2, 3)
    torch.library.opcheck(
        ops.patch_embed_backward, (x, *shared, weight, grad, True, True, kernels.name)
    )
    for each in (x, weight, bias):
        each.requires_grad_()
    results = torch.library.opcheck(
        ops.patch_embed, (x, *shared, weight, bias, x.dtype, kernels.name)
    )
    assert set(results.values()) == {"SUCCESS"}


def test_compiles_as_one_graph(kernels):
    torch.compiler.reset()
    layer, x = IcoPatchEmbed(2, 7, PATCHES, device=kernels.device), kernels.randn(2, 2, 50)
    tables, choice = draw_resampling("stacked", 2, kernels.device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    results = [run(x.requires_grad_(), tables, choice) for run in (compiled, layer)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(each.square().sum(), x)[0] for each in results))
    with pytest.raises(IndexError, match="4 tables"):
        compiled(x, tables, choice + 4)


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
        layer(torch.randn(1, 2, 50), Barycentric(*(each[:100] for each in random_tables()[:2])))
    with pytest.raises(ValueError, match="source sphere has 50"):
        layer(torch.randn(1, 2, 60), random_tables()._replace(source_vertices=50).to("cpu"))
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
