import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fastops
from fastops import recompute, recycling
from fastops.models import HartleyMHA, HNOSeg, pearson_loss

from . import oracles
from .compare import assert_close, assert_module_matches, disturbed

MODES, SHAPE = (1, 2, 2), (3, 9, 14)


@pytest.fixture(params=[HartleyMHA, HNOSeg])
def build(request):
    def small(device="cpu", blocks=2):
        return disturbed(request.param(2, 3, MODES, channels=4, blocks=blocks, device=device))

    return small


def check(network, image):
    layers = [block.spectral for block in network.blocks]
    assert_module_matches(network, lambda *a: oracles.network(*a, layers), image)


@pytest.mark.parametrize(("network", "count"), [(HartleyMHA, 46_876), (HNOSeg, 23_644)])
def test_parameter_counts(network, count):
    assert sum(each.numel() for each in network(4, 4).parameters()) == count


def test_logits_and_every_gradient(backend, build):
    interpreted = backend.name == "triton" and backend.device == "cpu"
    blocks, batch = (2, 1) if interpreted else (5, 2)
    check(build(backend.device, blocks), backend.randn(batch, 2, *SHAPE))


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_recomputed_stem_keeps_its_backend(build, name, monkeypatch):
    monkeypatch.setattr(recompute, "SMALLEST_INPUT", 1)
    network = build()
    network.forward = fastops.use_backend(name)(network.forward)  # backward runs outside it
    check(network, torch.randn(1, 2, *SHAPE))


def test_recomputed_stem_under_autocast_twice_and_after_a_change(build, monkeypatch):
    monkeypatch.setattr(fastops.native, "gains_from_bfloat16", lambda: True)
    network, image, sums = build(), torch.randn(1, 2, *SHAPE), []
    for smallest in (2**24, 1):
        monkeypatch.setattr(recompute, "SMALLEST_INPUT", smallest)
        with torch.autocast("cpu"):
            sums.append(network(image).square().sum())
    want, *again = (
        torch.autograd.grad(sums[i], network.down.weight, retain_graph=True)[0] for i in (0, 1, 1)
    )
    assert all(torch.equal(got, want) for got in again)
    image += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        sums[1].backward()


def test_raw_intensities_on_a_constant_background(backend, build):
    image = torch.zeros(1, 2, *SHAPE, device=backend.device)
    image[:, :, 1:, 3:6, 4:9] = 3000 + 500 * backend.randn(1, 2, 2, 3, 5)
    check(build(backend.device), image)


def test_large_mean(backend, build):
    check(build(backend.device), 1000 + backend.randn(1, 2, 4, 8, 14))


def test_too_small_an_image_is_told_what_fits():
    with pytest.raises(ValueError, match=r"at least \(55, 55, 39\).*at most \(9, 12, 8\)"):
        HNOSeg(1, 2)(torch.zeros(1, 1, 35, 50, 34))


def losses(network, image, labels, steps):
    optimiser, history = torch.optim.Adamax(network.parameters(), 1e-2), []
    for _ in range(steps):
        loss = pearson_loss(network(image), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        history.append(loss.item())
    return history


def test_training_follows_the_unfused_network(kernels, build):
    network, image = build(kernels.device), kernels.randn(1, 2, *SHAPE)
    labels, steps = (image > 0).sum(1), 20 if kernels.name == "cpu" else 3
    with fastops.use_backend("reference"):
        unfused = losses(copy.deepcopy(network), image, labels, steps)
    fused = losses(network, image, labels, steps)
    assert fused == pytest.approx(unfused, rel=1e-4)
    assert fused[-1] < fused[0]


def test_two_threads_share_one_model(build, monkeypatch):
    monkeypatch.setattr(recycling, "SMALLEST_BYTES", 1)
    network, images = build(blocks=6), torch.randn(12, 1, 2, 20, 30, 31)

    def run(image):
        with torch.no_grad():
            logits = network(image)
        return logits, *torch.autograd.grad(network(image).square().sum(), network.parameters())

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(run, images))
    for got, want in zip(together, map(run, images), strict=True):
        for pair in zip(got, want, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("rounds_maps", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(kernels, build, dtype, rounds_maps, monkeypatch):
    monkeypatch.setattr(fastops.native, "gains_from_bfloat16", lambda: rounds_maps)
    network, image = build(kernels.device), 1e5 * kernels.randn(1, 2, *SHAPE)
    with torch.autocast(kernels.device, dtype):
        logits = network(image)
    # Four maps are rounded on the way.
    assert_close(logits, network(image), 4 * 2**-8 if dtype == torch.bfloat16 else 1e-5)
    logits.float().square().sum().backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_compiles_as_one_graph(training):
    torch.compiler.reset()
    network = disturbed(HNOSeg(2, 3, MODES, channels=4, blocks=5))
    image = torch.randn(1, 2, *SHAPE)
    labels = (image > 0).sum(1)

    def loss(image):
        return pearson_loss(network(image), labels)

    with torch.set_grad_enabled(training):
        got, want = torch.compile(loss, fullgraph=True, backend="aot_eager")(image), loss(image)
    assert_close(got, want)
    if training:
        assert_close(*(torch.autograd.grad(y, network.down.weight)[0] for y in (got, want)))


def test_freed_maps_are_reused_and_then_released(monkeypatch):
    monkeypatch.setattr(recycling, "SMALLEST_BYTES", 1)
    like = torch.zeros(1)
    kept, freed = (recycling.new_map(like, (3, 37), torch.float32) for _ in range(2))
    address, view = freed.data_ptr(), freed[1]
    del freed
    other = recycling.new_map(like, (3, 37), torch.float32)
    assert other.data_ptr() != address, "a view still needs that memory"
    del view
    assert recycling.new_map(like, (3, 37), torch.float32).data_ptr() == address
    del kept, other
    assert 3 * 37 * 4 not in recycling._waiting


def test_local_blocks_match_float64():
    network, image = HNOSeg(2, 3, 2, channels=16, blocks=2, local=2), torch.randn(1, 2, 9, 8, 11)
    kinds = [type(block).__name__ for block in network.blocks]
    assert kinds == ["HartleyBlock3d", "LocalBlock3d"] * 2
    exact = copy.deepcopy(network).double()
    ours, theirs = (
        torch.autograd.grad(each(image.to(each.head.weight)).square().sum(), [*each.parameters()])
        for each in (network, exact)
    )
    for got, expected in zip(ours, theirs, strict=True):
        assert (got - expected).norm() < 1e-4 * expected.norm()
    with pytest.raises(ValueError, match="local"):
        HNOSeg(2, 3, blocks=2, local=3)


@pytest.mark.parametrize("changes_input", [False, True])
def test_hooks_see_whole_gradients_and_change_only_their_block(changes_input):
    model, image = HNOSeg(2, 3, 1, channels=3, blocks=3), torch.randn(1, 2, 6, 7, 8)
    maps = []
    model.blocks[0].register_forward_hook(lambda _, __, output: maps.append(output))
    if changes_input:
        model.blocks[1].register_forward_pre_hook(lambda _, x: (2 * x[0], *x[1:]))
    got = model(image)
    with fastops.use_backend("reference"):
        want = model(image)
    assert_close(got, want)
    gradients = [
        torch.autograd.grad(y.square().sum(), x)[0] for y, x in zip((got, want), maps, strict=True)
    ]
    assert_close(*gradients)
