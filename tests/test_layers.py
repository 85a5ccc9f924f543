import copy
import io

import pytest
import torch

from fastops import HartleyConv3d, HartleyMHA3d, use_backend

from . import oracles
from .compare import assert_close, assert_matches

MODES, SHAPE = (2, 3, 2), (4, 7, 9)
LAYERS = {
    "attention": lambda **options: HartleyMHA3d(3, MODES, heads=2, **options),
    "conv": lambda **options: HartleyConv3d(3, 2, MODES, **options),
    "per-frequency": lambda **options: HartleyConv3d(3, 2, MODES, per_frequency=True, **options),
}


@pytest.fixture(params=LAYERS)
def build(request):
    return LAYERS[request.param]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": 1, "heads": 1},
        {"group": (4, 3, 1), "out_channels": 5},
        {"head_dim": 2, "norm": "backward"},
        {"head_dim": 7, "heads": 3, "norm": "ortho"},
    ],
    ids=str,
)
def test_attention_layer(backend, options):
    layer = HartleyMHA3d(3, MODES, **options, device=backend.device)

    def oracle(x, *weights):
        spectrum = oracles.dht(x, MODES, layer.norm)
        spectrum = oracles.spectral_attention(spectrum, *weights, layer.heads, layer.group)
        return oracles.idht(spectrum, SHAPE, layer.norm)

    assert_matches(layer, oracle, [backend.randn(2, 3, *SHAPE)], layer.parameters())


@pytest.mark.parametrize("batch", [1, 2])
def test_attention_layer_with_more_channels_than_frequencies(batch):
    """With two samples there are enough for the projections to be merged."""
    layer = HartleyMHA3d(100, MODES, heads=2, norm="ortho")

    def oracle(x, *weights):
        spectrum = oracles.spectral_attention(
            oracles.dht(x, MODES, "ortho"), *weights, 2, (2, 2, 2)
        )
        return oracles.idht(spectrum, SHAPE, "ortho")

    assert_matches(layer, oracle, [torch.randn(batch, 100, *SHAPE)], layer.parameters())


def test_shared_convolution(backend):
    layer = HartleyConv3d(3, 2, MODES, device=backend.device)

    def oracle(x, weight):
        return oracles.idht(oracles.shared_mix(oracles.dht(x, MODES), weight), SHAPE)

    assert_matches(layer, oracle, [backend.randn(2, 3, *SHAPE)], layer.parameters())


def test_per_frequency_weights_convolve_circularly(backend):
    layer, shape = LAYERS["per-frequency"](device=backend.device), (4, 6, 4)

    def oracle(x, weight):
        kernel = torch.fft.fftn(oracles.idht(weight, shape, "backward"), dim=(2, 3, 4))
        product = torch.einsum("oidhw,bidhw->bodhw", kernel, torch.fft.fftn(x, dim=(2, 3, 4)))
        return torch.fft.ifftn(product, dim=(2, 3, 4)).real

    assert_matches(layer, oracle, [backend.randn(2, 3, *shape)], layer.parameters())


def test_paper_layer_has_the_paper_parameter_count():
    assert sum(each.numel() for each in HartleyMHA3d(12).parameters()) == 4 * 4 * 12 * 12


def test_state_dict_deepcopy_and_pickle(build):
    layer, x = build(), torch.randn(1, 3, *SHAPE)
    loaded = build(device="meta").to_empty(device="cpu")
    loaded.load_state_dict(layer.state_dict())
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    for twin in (loaded, copy.deepcopy(layer), torch.load(file, weights_only=False)):
        assert torch.equal(twin(x), layer(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_dtype_argument(build, dtype):
    layer, x = build(dtype=dtype), (3 * torch.randn(1, 3, *SHAPE)).to(dtype)
    assert {each.dtype for each in layer.parameters()} == {dtype}
    got = layer(x)
    assert got.dtype == dtype
    assert_close(got, layer.double()(x.double()))


def test_meta_device_gives_shapes(build):
    layer = build(device="meta")
    assert layer(torch.empty(2, 3, *SHAPE, device="meta")).shape == (2, layer.out_channels, *SHAPE)


@pytest.mark.parametrize("norm", ["forward", "backward"])
@pytest.mark.parametrize("size", [1e-2, 1e3])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_neither_overflows_nor_underflows(backend, dtype, size, norm):
    layer = LAYERS["attention"](norm=norm, device=backend.device)
    x = (size * (1 + backend.randn(1, 3, *SHAPE))).to(dtype)
    with torch.autocast(backend.device, dtype):
        got = layer(x)
    assert got.dtype == (torch.bfloat16 if dtype == torch.bfloat16 else torch.float32)
    got.float().sum().backward()
    assert all(each.grad.isfinite().all() for each in layer.parameters())
    with use_backend("reference"):
        assert_close(got, layer.double()(x.double()))


def test_channels_last_is_kept(backend, build):
    layer = build(device=backend.device).to(memory_format=torch.channels_last_3d)
    x = backend.randn(2, 3, *SHAPE).requires_grad_()
    got, want = layer(x.contiguous(memory_format=torch.channels_last_3d)), layer(x)
    assert got.is_contiguous(memory_format=torch.channels_last_3d)
    assert want.is_contiguous()
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (got, want)))


def test_unbatched_input(build):
    layer, x = build(), torch.randn(3, *SHAPE)
    assert torch.equal(layer(x), layer(x[None])[0])


def test_empty_batch(backend, build):
    layer = build(device=backend.device)
    y = layer(backend.randn(0, 3, *SHAPE))
    assert y.shape == (0, layer.out_channels, *SHAPE)
    y.sum().backward()
    assert all((each.grad == 0).all() for each in layer.parameters())


def test_output_can_be_changed_in_place(kernels, build):
    layer = build(device=kernels.device)
    layer(kernels.randn(1, 3, *SHAPE)).relu_().sum().backward()
    assert all(each.grad.abs().sum() > 0 for each in layer.parameters())


def test_inference_mode_then_training(backend, build):
    layer, x = build(device=backend.device), backend.randn(1, 3, 5, 6, 23)
    with torch.inference_mode():
        want = layer(x)
    got = layer(x)
    got.sum().backward()
    assert_close(got, want)
