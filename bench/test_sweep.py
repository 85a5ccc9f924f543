"""`--sweep`: every op, layer and network, far from the papers' shapes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import Tensor

import fastops
from fastops import native
from fastops.strided_conv.op import halved

from . import stock, test_networks, test_ops, test_surfaces, work
from .harness import Case, Measure, under_bfloat16

MOST_SCORES = 2**26  # of attention, all of which stock PyTorch stores
MOST_NETWORK_VOXELS = 2**20
SECONDS_A_CASE = 0.4


@dataclass(frozen=True)
class Setting:
    shape: tuple[int, ...] = (48, 48, 48)
    modes: tuple[int, ...] = (6, 6, 6)
    channels: int = 12
    batch: int = 1
    threads: int | None = None
    variant: str | None = None  # of the C++ kernels; stock keeps its own choice
    channels_last: bool = False
    bfloat16: bool = False
    compiled: bool = False  # fastops too


SETTINGS = {
    "16^3": Setting((16, 16, 16), (4, 4, 4)),
    "48^3": Setting(),
    "128^3": Setting((128, 128, 128), (12, 12, 12), channels=8),
    "256^3": Setting((256, 256, 256), (16, 16, 8), channels=2),
    "prime sides": Setting((67, 89, 53), (7, 9, 5)),
    "long first side": Setting((512, 24, 16), (16, 4, 4)),
    "long last side": Setting((16, 24, 512), (4, 4, 16)),
    "depth 2": Setting((2, 256, 256), (1, 12, 12)),
    "1 channel": Setting((96, 96, 96), channels=1),
    "128 channels": Setting((32, 32, 32), (4, 4, 4), channels=128),
    "batch 32": Setting((24, 24, 24), (4, 4, 4), batch=32),
    "2 modes": Setting((64, 64, 64), (2, 2, 2)),
    "all modes": Setting((64, 64, 64), (32, 32, 32)),
    "1 thread": Setting((64, 64, 64), threads=1),
    "AVX2": Setting((64, 64, 64), variant="avx2"),
    "channels last": Setting((64, 64, 64), channels_last=True),
    "bfloat16": Setting(bfloat16=True),
    "compiled": Setting((64, 64, 64), compiled=True),
}
# `--corners`: mixtures of the above, and widths beyond them, that the kernels treat apart.
CORNERS = {
    "128 channels at 16^3": Setting((16, 16, 16), (4, 4, 4), channels=128, batch=2),
    "512 channels at 8^3": Setting((8, 8, 8), (2, 2, 2), channels=512),
    "last side 2": Setting((256, 256, 2), (12, 12, 1)),
    "bfloat16 batch 4": Setting((32, 32, 32), (4, 4, 4), batch=4, bfloat16=True),
}
SETTINGS |= CORNERS
WITHOUT_MODES = [name for name in SETTINGS if name != "all modes"]
# A surface has no shape to vary.
SURFACES = ["48^3", "1 channel", "128 channels", "batch 32", "1 thread", "AVX2", "bfloat16"]


@pytest.fixture
def swept(measure: Measure, name: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Measure]:
    setting, threads = SETTINGS[name], torch.get_num_threads()
    if setting.variant:
        if setting.variant not in native.VARIANTS:
            pytest.skip(f"this processor has no {name}")
        monkeypatch.setattr(native, "_CHOSEN", setting.variant)

    def run(case: Case) -> None:
        if case.whole_network and setting.compiled:
            pytest.skip("a stock network takes minutes to compile: see --compile-networks")
        case.size, case.seconds, case.compile_ours = name, SECONDS_A_CASE, setting.compiled
        case.flops, case.in_papers = case.flops * setting.batch, False
        if setting.bfloat16:
            # Stock keeps its float32 forms, which are the faster on many processors.
            mixed = under_bfloat16([*case.stock.values()][-1])
            case.stock = {"bfloat16": mixed, **case.stock}
            case.ours, case.tolerance = under_bfloat16(case.ours), max(case.tolerance, 0.2)
        measure(case)

    torch.manual_seed(0)
    torch.set_num_threads(setting.threads or threads)
    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def volume(swept: Measure, name: str, device: str) -> Tensor:
    setting = SETTINGS[name]
    x = torch.randn(setting.batch, setting.channels, *setting.shape, device=device)
    return x.contiguous(memory_format=torch.channels_last_3d) if setting.channels_last else x


@pytest.mark.parametrize(
    "op", ["dht", "idht", "block", "attention", "HartleyConv3d", "HartleyMHA3d"]
)
@pytest.mark.parametrize("name", SETTINGS)
def test_op(swept: Measure, name: str, volume: Tensor, backward: bool, op: str) -> None:
    modes = SETTINGS[name].modes
    if op in ("attention", "HartleyMHA3d") and 4 * math.prod(modes) ** 2 > MOST_SCORES:
        pytest.skip("stock attention would not fit in memory")
    if op.startswith("Hartley"):
        test_ops.test_layer(swept, volume, modes, backward, op)
    else:
        getattr(test_ops, f"test_{op}")(swept, volume, modes, backward)


@pytest.mark.parametrize("name", SETTINGS)
def test_beside_neuraloperator(swept: Measure, name: str, volume: Tensor, backward: bool) -> None:
    """Both learn a convolution kernel's lowest frequencies, but store them differently."""
    outside = pytest.importorskip("neuralop.layers.spectral_convolution")
    channels, modes = volume.shape[1], SETTINGS[name].modes
    if SETTINGS[name].bfloat16:
        pytest.skip("torch has no FFT in bfloat16")
    ours = fastops.HartleyConv3d(
        channels, channels, modes, per_frequency=True, device=volume.device
    )
    theirs = outside.SpectralConv(channels, channels, [2 * k for k in modes], bias=False)
    forms = {"neuraloperator": theirs.to(volume.device)}
    flops, parameters = work.layer(ours, volume.shape[2:], backward), [ours.weight]
    case = Case("per-frequency conv", name, ours, forms, [volume], flops, tolerance=math.inf)
    case.parameters = [*parameters, *theirs.parameters()]
    swept(case)


@pytest.mark.parametrize("kind", ["Activation3d", "Downsample3d", "Upsample3d"])
@pytest.mark.parametrize("name", WITHOUT_MODES)
def test_end_layer(swept: Measure, name: str, volume: Tensor, backward: bool, kind: str) -> None:
    """The stem and the output layer. The volume is the image, except for the activation."""
    channels, shape, x = volume.shape[1], volume.shape[2:], volume
    ours: torch.nn.Module | partial[Tensor]
    if kind == "Activation3d":
        ours = layer = fastops.Activation3d(channels)
        forms, products = {"matmul": partial(stock.activate, layer)}, channels**2 * shape.numel()
    else:
        ours = layer = getattr(fastops, kind)(channels, channels)
        forms = {"convolution": partial(stock.downsample, layer)}
        products = layer.weight.numel() * math.prod(halved(shape))
    if kind == "Upsample3d":
        x, ours = volume[:, :, ::2, ::2, ::2].clone(), partial(layer, shape=shape)
        pairs = ("convolution", stock.upsample_by_convolution), ("matmul", stock.upsample)
        forms = {key: partial(form, layer, shape=shape) for key, form in pairs}
    flops, parameters = work.channel_mix(products, 1, 1, backward), layer.to(x.device).parameters()
    swept(Case(kind, name, ours, forms, [x], flops, [*parameters]))


def _skip_unless_small(volume: Tensor) -> None:
    if volume.shape[2:].numel() > MOST_NETWORK_VOXELS:
        pytest.skip("the default run times networks at large sizes")


@pytest.mark.parametrize("network", ["HartleyMHA", "HNOSeg", "FNO"])
@pytest.mark.parametrize("name", SETTINGS)
def test_network(swept: Measure, name: str, volume: Tensor, backward: bool, network: str) -> None:
    _skip_unless_small(volume)
    fitting = test_networks.fitting_modes(volume.shape[2:], spare=network == "FNO")
    modes = list(map(min, SETTINGS[name].modes, fitting))
    swept(test_networks.network_case(network, volume, backward, modes))


@pytest.mark.parametrize("network", ["VNetDS", "UTNet"])
@pytest.mark.parametrize("name", WITHOUT_MODES)
def test_u_shaped(swept: Measure, volume: Tensor, backward: bool, network: str) -> None:
    _skip_unless_small(volume)
    swept(test_networks.network_case(network, volume, backward))


@pytest.mark.parametrize("subject", ["embedding", "transformer"])
@pytest.mark.parametrize("name", SURFACES)
def test_surface(swept: Measure, name: str, device: str, backward: bool, subject: str) -> None:
    setting = SETTINGS[name]
    x = torch.randn(setting.batch, setting.channels, test_surfaces.VERTICES, device=device)
    case = getattr(test_surfaces, f"{subject}_case")(x, backward)
    case.flops /= setting.batch
    swept(case)
