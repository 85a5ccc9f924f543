"""SiT against a float64 transformer written out in full."""

import copy

import pytest
import torch
import torch.nn.functional as F

from fastops import native, use_backend
from fastops.models.surface import encoder, linear
from fastops.models.surface.maps import attention_maps, attention_rollout
from fastops.models.surface.pretraining import MaskedPatchPrediction
from fastops.models.surface.sit import SiT, sit_small, sit_tiny

from .compare import (
    assert_close,
    assert_matches,
    cropped,
    expanded,
    gradient_like,
    reversed_axes,
    with_gaps,
)
from .test_embed import PATCHES, as_matrix, exact_embed, random_tables


@pytest.fixture
def onednn(monkeypatch):
    if not (torch.backends.mkldnn.is_available() and native.VARIANTS):
        pytest.skip("needs oneDNN and the CPU backend")
    monkeypatch.setattr(linear, "PREFER_ONEDNN", True)
    monkeypatch.setattr(linear, "ONEDNN_MIN_ROWS", 1)


@pytest.fixture(params=["default", "onednn"])
def products(request, monkeypatch):
    monkeypatch.setattr(linear, "PREFER_ONEDNN", False)
    if request.param == "onednn":
        request.getfixturevalue("onednn")


def shaken(model):
    """Fresh norms are all alike, and would hide a mix-up."""
    with torch.no_grad():
        for each in model.parameters():
            each.add_(0.05 * torch.randn_like(each))
    return model


def small(**options):
    return shaken(SiT(2, 3, **{"dim": 24, "depth": 2, "heads": 3, "patches": PATCHES} | options))


def surfaces(batch=5):
    return torch.randn(batch, 2, 162)


def doubled(model):
    return {name: each.detach().double() for name, each in model.named_parameters()}


def dense(p, name, x):
    return F.linear(x, p[f"{name}.weight"], p.get(f"{name}.bias"))


def norm(p, name, x):
    return F.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])


def exact_encode(p, embedded):
    """The tokens after two blocks, and each block's attention."""
    x = torch.cat([p["token"].expand(len(embedded), 1, -1), embedded], 1) + p["position"]
    attention = []
    for block in ("encoder.blocks.0", "encoder.blocks.1"):
        qkv = dense(p, f"{block}.qkv", norm(p, f"{block}.attention_norm", x))
        q, k, v = (each.unflatten(2, (3, 8)) for each in qkv.chunk(3, -1))
        attention.append((torch.einsum("bqhw,bkhw->bhqk", q, k) / 8**0.5).softmax(-1))
        x = x + dense(
            p, f"{block}.out", torch.einsum("bhqk,bkhw->bqhw", attention[-1], v).flatten(2)
        )
        hidden = F.gelu(dense(p, f"{block}.up", norm(p, f"{block}.mlp_norm", x)))
        x = x + dense(p, f"{block}.down", hidden)
    return x, attention


def exact(p, x, pool="token", shift=0):
    x, _ = exact_encode(p, exact_embed(x.double(), p["embed.weight"], p["embed.bias"]) + shift)
    return dense(p, "head", norm(p, "head_norm", x[:, 0] if pool == "token" else x.mean(1)))


@pytest.mark.parametrize("build, count", [(sit_tiny, 5_511_553), (sit_small, 21_639_937)])
def test_the_papers_sizes(build, count):
    model = build(4, device="meta")
    assert sum(each.numel() for each in model.parameters()) == count
    assert model(torch.empty(2, 4, 40962, device="meta")).shape == (2, 1)


def test_the_full_mesh_matches_float64(products):
    model, x = sit_tiny(4, 5, depth=2).eval(), torch.randn(1, 4, 40962)
    with torch.no_grad():
        assert_close(model(x), copy.deepcopy(model).double()(x.double()))


@pytest.mark.parametrize("pool", ["token", "mean"])
@pytest.mark.parametrize("qkv_bias", [False, True])
def test_values_and_gradients(products, pool, qkv_bias):
    model = small(pool=pool, qkv_bias=qkv_bias)
    names, parameters = zip(*model.named_parameters(), strict=True)

    def oracle(x, *values):
        return exact(dict(zip(names, values, strict=True)), x, pool)

    assert_matches(model, oracle, [surfaces()], parameters)


@pytest.mark.parametrize("pool", ["token", "mean"])
def test_inference_in_chunks(products, monkeypatch, pool):
    monkeypatch.setattr(encoder, "CHUNK_BYTES", 2 * 21 * 96 * 4)  # two samples
    model, x, seen = small(pool=pool).eval(), surfaces(), []
    with torch.inference_mode():
        assert_close(model(x), exact(doubled(model), x, pool))
        model.encoder.blocks[0].register_forward_hook(lambda _, __, out: seen.append(len(out)))
        model(x)
    assert seen == [5]


@pytest.mark.parametrize("layout", [torch.clone, with_gaps, cropped, reversed_axes, expanded])
@pytest.mark.parametrize("width", [5, 40])
def test_onednn_takes_any_layout(onednn, layout, width):
    inputs = [layout(torch.randn(shape)) for shape in [(9, width), (9, 17), (width, 17), (width,)]]
    assert_matches(
        linear.add_linear,
        lambda residual, *rest: residual + F.linear(*rest),
        inputs,
        make_gradient=gradient_like(layout),
    )


def test_onednn_runs_only_where_it_should(onednn):
    def runs(x):
        return "onednn" in type(linear.linear(x, x, None).grad_fn).__name__

    x = torch.randn(4, 4, requires_grad=True)
    assert runs(x) and not runs(x.double())
    with use_backend("reference"):
        assert not runs(x)
    with torch.autocast("cpu"):
        assert not runs(x)
    assert "onednn" not in str(torch.export.export(small(), (surfaces(),)).graph)


@pytest.mark.parametrize(
    "level, amd, slow", [("AVX512", True, True), ("AVX512", False, False), ("AVX2", True, False)]
)
def test_onednn_is_for_amd_with_avx512(onednn, monkeypatch, level, amd, slow):
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: level)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": amd}, raising=False)
    assert linear._mkl_is_slow() == slow


def test_tables_pass_through():
    model, x = small(), torch.randn(3, 2, 50)
    tables, choice = random_tables(4), torch.tensor([2, 0, 3])
    want = exact(doubled(model), x.double() @ as_matrix(tables)[choice].mT)
    assert_close(model(x, tables, choice), want)


def test_deconfounding():
    model, x, age = small(confounds=1), surfaces(), 40 + 3 * torch.randn(5)
    p, years = doubled(model), age.double()[:, None]
    scaled = (years - years.mean()) / (years.var(correction=0) + 1e-5).sqrt()
    shift = dense(p, "deconfound.1", scaled * p["deconfound.0.weight"] + p["deconfound.0.bias"])
    assert_close(model(x, confounds=age), exact(p, x, shift=shift[:, None]))
    with pytest.raises(ValueError, match="two samples"):
        model(x[:1], confounds=age[:1])
    assert_close(model.eval()(x[:1], confounds=age[:1]), model(x, confounds=age)[:1])


@pytest.mark.parametrize("options", [{"dropout": 0.3, "embed_dropout": 0}, {"embed_dropout": 0.3}])
def test_dropout_acts_in_training_only(options):
    model, x = small(**options), surfaces()
    assert not torch.allclose(model(x), model(x), atol=1e-3)
    assert_close(model.eval()(x), exact(doubled(model), x))


@pytest.mark.parametrize("pool", ["token", "mean"])
def test_empty_batch(products, pool):
    model, none = small(pool=pool, confounds=1), torch.zeros(0)
    out = model(surfaces(0), confounds=none)
    out.sum().backward()
    assert out.shape == (0, 3) and not model.embed.weight.grad.any()
    with torch.no_grad():
        assert model.eval()(surfaces(0), confounds=none).shape == (0, 3)
    assert MaskedPatchPrediction(model)(surfaces(0), confounds=none) == 0
    assert attention_maps(model, surfaces(0), confounds=none).shape == (0, 2, 3, 162)


def test_autocast_and_dtypes(products, fast_bfloat16):
    model, x = small(), surfaces(16)
    want = exact(doubled(model), x)
    for grad in (False, True):
        with torch.autocast("cpu"), torch.set_grad_enabled(grad):
            got = model(x)
        assert got.dtype == torch.float32
        assert_close(got, want, 8e-3)
    got.sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert_close(model.double()(x.double()), want)
    assert small(dtype=torch.bfloat16)(x.bfloat16()).dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_per_sample_gradients_with_torch_func(products):
    model, x = small(), surfaces(2)

    def loss(p, one):
        return torch.func.functional_call(model, p, one[None]).square().sum()

    got = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)
    want = torch.func.grad(lambda p: exact(p, x[1:]).square().sum())(doubled(model))
    for name in want:
        assert_close(got[name][1], want[name], what=name)


def test_compiles_to_one_graph(products):
    torch.compiler.reset()
    model, x = small(confounds=1), torch.randn(3, 2, 50)
    call = {"tables": random_tables(2), "choice": torch.tensor([1, 0, 1]), "confounds": x[:, 0, 0]}
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    got, want = compiled(x, **call), model(x, **call)
    assert_close(got, want)
    gradients = (torch.autograd.grad(out.sum(), model.embed.weight)[0] for out in (got, want))
    assert_close(*gradients)


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: small(heads=5), "multiple of heads"),
        (lambda: small(pool="cls"), "'token' or 'mean'"),
        (lambda: small(depth=0), "depth must be"),
        (lambda: small(confounds=-1), "confounds must be"),
        (lambda: small()(surfaces(), confounds=torch.ones(5)), "takes no confounds"),
        (lambda: small(confounds=1)(surfaces()), "needs confounds"),
        (lambda: small(confounds=2)(surfaces(), confounds=torch.ones(5)), r"be \(5, 2\)"),
        (lambda: MaskedPatchPrediction(small(), corrupt=0), "corrupt must"),
        (lambda: MaskedPatchPrediction(small(), swap=0.5), "sum to 1"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_corruption_has_the_papers_shares():
    task = MaskedPatchPrediction(small())
    patches, sources = task.draw(4000, torch.Generator().manual_seed(1))
    assert patches.shape == (4000, 10) and patches.sort().values.diff().min() > 0
    assert (patches.flatten().bincount() / 4000).tolist() == pytest.approx([0.5] * 20, abs=0.03)
    shares = [(sources == each).float().mean().item() for each in (20, patches)]
    assert shares == pytest.approx([0.8, 0.1], abs=0.01)
    assert torch.equal(task.draw(4000, torch.Generator().manual_seed(1)).sources, sources)
    patches, sources = MaskedPatchPrediction(small(), mask=0, swap=1).draw(200)
    assert ((sources - patches) % 20).unique().tolist() == list(range(1, 20))


def test_masked_patch_loss(products):
    task, x, tables = MaskedPatchPrediction(small()), torch.randn(4, 2, 50), random_tables()
    corruption, p, own = task.draw(4), doubled(task.model), doubled(task)
    surface = x.double() @ as_matrix(tables).T
    clean = exact_embed(surface, p["embed.weight"], p["embed.bias"])
    spoilt, errors = clean.clone(), []
    for i, pairs in enumerate(torch.stack(corruption, -1).tolist()):
        for patch, source in pairs:
            spoilt[i, patch] = own["mask_token"][0, 0] if source == 20 else clean[i, source]
    rebuilt = dense(own, "decoder", exact_encode(p, spoilt)[0][:, 1:])
    for i, chosen in enumerate(corruption.patches):
        errors += [
            rebuilt[i, patch] - surface[i][:, PATCHES[patch]].T.flatten() for patch in chosen
        ]
    loss = task(x, tables, corruption=corruption)
    assert_close(loss, torch.stack(errors).square().mean())
    loss.backward()
    assert all((each.grad is None) == ("head" in name) for name, each in task.named_parameters())
    with pytest.raises(ValueError, match=r"draw\(2\)"):
        task(x[:2], tables, corruption=corruption)


def test_pretraining_learns():
    task = MaskedPatchPrediction(small())
    optimiser = torch.optim.Adam(task.parameters(), 1e-2)
    held_out, fixed = torch.randn(64, 2, 1).expand(-1, -1, 162), task.draw(64)
    for _ in range(60):
        optimiser.zero_grad()
        task(torch.randn(16, 2, 1).expand(-1, -1, 162)).backward()
        optimiser.step()
    assert task(held_out, corruption=fixed) < 0.1 * held_out.var()


@pytest.mark.parametrize("pool", ["token", "mean"])
def test_attention_maps(pool):
    model, x = small(pool=pool, dropout=0.5), surfaces(2)
    p = doubled(model)
    _, (first, second) = exact_encode(
        p, exact_embed(x.double(), p["embed.weight"], p["embed.bias"])
    )
    holds = F.one_hot(PATCHES).sum(1).double()

    def drawn(matrix):
        row = matrix[..., 0, :] if pool == "token" else matrix.mean(-2)
        return row[..., 1:] @ (holds / holds.sum(0))

    assert_close(attention_maps(model, x), drawn(torch.stack([first, second], 1)))
    first, second = ((each.mean(1) + torch.eye(21)) / 2 for each in (first, second))
    assert_close(attention_rollout(model, x), drawn(second @ first))
    assert all(each.training for each in model.modules())
