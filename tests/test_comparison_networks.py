"""FNO, V-Net-DS and UTNet against float64 oracles, which read their weights and nothing else."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from fastops.models import FNO, UTNet, VNetDS
from fastops.models.segmentation.convolution import Conv3d, Doubling3d, channels_last

from .compare import TOLERANCE, assert_close, assert_matches, disturbed

TINY = {
    "FNO": partial(FNO, 2, 3, (1, 2, 2), channels=4, blocks=2),
    "VNetDS": partial(VNetDS, 2, 3, channels=2),
    "UTNet": partial(UTNet, 2, 3, channels=2),
}


@pytest.fixture(params=TINY)
def network(request):
    return disturbed(TINY[request.param]())


def norm(layer, x):
    return F.group_norm(x, 1, layer.weight, layer.bias, 1e-3)


def pointwise(linear, x):
    return F.conv3d(x, linear.weight[..., None, None, None], linear.bias)


def first_map(model, stem, image):
    d, h, w = image.shape[2:]
    padded = F.pad(image, (0, w % 2, 0, h % 2, 0, d % 2))
    return F.selu(norm(stem.norm, F.conv3d(padded, model.down.weight, model.down.bias, 2)))


def crop(x, like):
    d, h, w = like.shape[2:]
    return x[..., :d, :h, :w]


def logits(model, x, image):
    return crop(F.conv_transpose3d(x, model.head.weight, model.head.bias, 2), image)


def fno(model, image):
    x = first_map(model, model.stem[0], image)
    x = F.selu(norm(model.stem[1].norm, pointwise(model.stem[1].point, x)))
    axes = [torch.tensor([*range(k), *range(-k, 0)]) for k in model.modes]
    kept = (..., *torch.meshgrid(*axes, indexing="ij"))
    for block in model.blocks:
        weight, spectrum = (
            torch.complex(*block.spectral.weight.unbind(3)),
            torch.fft.fftn(x, dim=(2, 3, 4)),
        )
        mixed = torch.zeros_like(spectrum)
        mixed[kept] = torch.einsum("dhwio,bidhw->bodhw", weight, spectrum[kept])
        far = torch.fft.ifftn(mixed, dim=(2, 3, 4)).real
        x = F.selu(norm(block.norm, pointwise(block.point, x) + far))
    return logits(model, x, image)


def vnet(model, image):
    def step(layer, x, *size):
        return F.selu(norm(layer.norm, layer.conv(x, *size)))

    def level(layers, x):
        projected = step(layers.projection, x)
        for layer in layers.steps:
            x = step(layer, x)
        return x + projected

    skips = [level(model.encoder[0], first_map(model, model.stem, image))]
    for halve, layers in zip(model.halve, model.encoder[1:], strict=True):
        skips.append(level(layers, step(halve, skips[-1])))
    maps = x = skips.pop()
    for enlarge, layers in zip(model.enlarge[::-1], model.decoder[::-1], strict=True):
        skip = skips.pop()
        x = level(layers, torch.cat([step(enlarge, x, skip.shape[2:]), skip], 1))
        maps = torch.cat([x, crop(F.interpolate(maps, scale_factor=2), x)], 1)
    return logits(model, maps, image)


def pooled_attention(layer, x, source):
    q = pointwise(layer.query, x).flatten(2).unflatten(1, (4, -1)).mT
    pooled = F.adaptive_avg_pool3d(pointwise(layer.key_value, source), 8)
    k, v = pooled.flatten(2).unflatten(1, (2, 4, -1)).mT.unbind(1)
    own = torch.cartesian_prod(*(((torch.arange(n) + 0.5) * 8 / n).long() for n in x.shape[2:]))
    offsets = torch.cartesian_prod(*[torch.arange(8)] * 3) - own[:, None] + 7
    positions = sum(layer.offsets[axis][offsets[..., axis]] for axis in range(3))
    scores = q @ k.mT + torch.einsum("bhqf,qkf->bhqk", q, positions)
    attended = (scores / q.shape[-1] ** 0.5).softmax(-1) @ v
    return pointwise(layer.out, attended.mT.flatten(1, 2).unflatten(2, x.shape[2:]))


def utnet(model, image):
    def residual(block, x):
        y = block.steps[2](norm(block.steps[0], x).relu())
        return block.shortcut(x) + block.steps[5](norm(block.steps[3], y).relu())

    def transformer(block, x, asking, source):
        source = norm(block.source_norm or block.norm, source)
        x = x + pooled_attention(block.attention, norm(block.norm, asking), source)
        return x + pointwise(block.mlp[2], pointwise(block.mlp[0], norm(block.mlp_norm, x)).relu())

    skips, x = [], residual(model.first, first_map(model, model.stem, image))
    for down in model.encoder:
        skips.append(x)
        x = residual(down.residual, F.max_pool3d(x, 2, ceil_mode=True))
        x = transformer(down.transformer, x, x, x)
    for up, skip in zip(model.decoder[::-1], skips[::-1], strict=True):
        enlarged = crop(up.enlarge(x), skip)
        x = transformer(up.transformer, enlarged, skip, x) if up.transformer else enlarged
        x = residual(up.residual, torch.cat([x, skip], 1))
    return logits(model, x, image)


def check(model, image, tolerance):
    """Logits and all gradients. A parameter that is not used is an error."""
    oracle = {FNO: fno, VNetDS: vnet, UTNet: utnet}[type(model)]
    exact, exact_image = copy.deepcopy(model).cpu().double(), image.cpu().double().requires_grad_()
    image = image.clone().requires_grad_()
    got, want = model(image), oracle(exact, exact_image)
    assert_close(got, want, tolerance)
    incoming = torch.randn_like(got)
    gradients = torch.autograd.grad(got, [image, *model.parameters()], incoming)
    wanted = torch.autograd.grad(want, [exact_image, *exact.parameters()], incoming.to(want))
    # On a level of one voxel, attention is uniform and some gradients are zero but for rounding.
    zero = 1e-3 * tolerance * max(each.abs().max().item() for each in wanted)
    for gradient, expected in zip(gradients, wanted, strict=True):
        assert (gradient.cpu() - expected).norm() <= tolerance * expected.norm() + zero


@pytest.mark.parametrize(
    ("build", "count"), [(FNO, 144_513_628), (VNetDS, 5_652_016), (UTNet, 7_103_076)]
)
def test_parameter_counts(build, count):
    parameters = [*build(4, 4, device="meta").parameters()]
    assert all(each.is_meta and each.dtype == torch.float32 for each in parameters)
    assert sum(each.numel() for each in parameters) == count


@pytest.mark.parametrize("shape", [(7, 11, 13), (18, 26, 18), (35, 8, 7)])
def test_float64_logits_and_gradients(network, shape):
    check(network.double(), torch.randn(2, 2, *shape, dtype=torch.float64), 1e-9)


def test_float32_logits_and_gradients(network):
    check(network, torch.randn(1, 2, 35, 12, 9), 1e-4)


@pytest.mark.parametrize(
    "shape",
    [(3, 7, 8), (5, 9, 10), (8, 12, 7), (8, 10, 12)],
    ids=["2k", "2k+1", "2k along one axis", "2k+1 along one axis"],
)
def test_fno_on_maps_without_the_mirror_of_the_last_frequency(shape):
    check(disturbed(TINY["FNO"]()), torch.randn(2, 2, *shape), 1e-5)


def test_fused_fno(backend):
    blocks = 1 if backend.name == "triton" and backend.device == "cpu" else 3
    model = disturbed(TINY["FNO"](blocks=blocks, device=backend.device))
    check(model, backend.randn(1, 2, 7, 11, 13), 1e-5)


def test_fno_at_the_papers_lowest_resolution():
    model, image = FNO(2, 3, channels=2, blocks=1), torch.randn(1, 2, 60, 60, 39)
    assert_close(model(image), fno(copy.deepcopy(model).double(), image.double()))


def test_one_model_runs_at_any_size(network):
    smallest = (3, 7, 7) if isinstance(network, FNO) else (1, 1, 1)
    for shape in (smallest, (41, 43, 39)):
        result = network(torch.randn(1, 2, *shape))
        assert result.shape == (1, 3, *shape) and result.isfinite().all()


def test_autocast(network, fast_bfloat16):
    image = torch.randn(1, 2, 9, 12, 11)
    with torch.autocast("cpu", torch.bfloat16):
        result = network(image)
    assert result.dtype == torch.float32
    assert_close(result, network(image), 0.1)
    result.square().mean().backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())


@pytest.mark.parametrize("shape", [(2, 3, 9), (5, 2, 2), (9, 1, 1), (6, 7, 8)])
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("autocast", [False, True])
def test_convolutions_of_thin_maps_train_in_bfloat16(shape, batch, autocast, fast_bfloat16):
    for layer in (
        Conv3d(32, 16, 3, padding=1),
        Conv3d(32, 16, 3, 2, 1),
        Conv3d(32, 32, 3, padding=1, groups=4),
        Doubling3d(32, 16, 3),
    ):
        x = channels_last(torch.randn(batch, 32, *shape)).bfloat16()
        layer = layer if autocast else layer.bfloat16()
        exact = copy.deepcopy(layer).double()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            got = layer(x)
            assert_close(torch.no_grad()(layer)(x), want := exact(x.double()))
        assert got.dtype == torch.bfloat16
        for y in (got, want):
            y.float().square().sum().backward()
        assert_close(layer.weight.grad, exact.weight.grad, TOLERANCE[torch.bfloat16])


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 2, 70), (70, 2, 1), (2, 64, 1)])
@pytest.mark.parametrize(("kernel", "less"), [(2, 0), (3, 0), (3, 1)])
def test_doubling_a_lone_map(shape, kernel, less):
    layer, size = Doubling3d(6, 5, kernel), [2 * side - less for side in shape]

    def oracle(x, weight, bias):
        return F.conv_transpose3d(x, weight, bias, 2, kernel - 2, kernel - 2 - less)

    x, arguments = channels_last(torch.randn(1, 6, *shape)), [size] * (kernel - 2)
    assert_matches(lambda x: layer(x, *arguments), oracle, [x], layer.parameters())


def test_inference_matches_training(network):
    image = torch.randn(1, 2, 19, 12, 11)
    assert_close(torch.no_grad()(network)(image), network(image), 1e-4)


def test_bad_input_is_explained(network):
    with pytest.raises(ValueError, match=r"expected \(batch, 2, depth"):
        network(torch.zeros(1, 3, 8, 8, 8))
    with pytest.raises(TypeError, match="convert it"):
        network(torch.zeros(1, 2, 8, 8, 8, dtype=torch.int16))
    with pytest.raises(ValueError, match=r"\(8, 0, 8\)"):
        network(torch.zeros(1, 2, 8, 0, 8))
    with pytest.raises(ValueError, match="channels must be a positive integer"):
        type(network)(2, 3, channels=0)


def checkpointed(model, image):
    return checkpoint(model, image, use_reentrant=False)


def exported(model, image):
    return torch.export.export(model, (image.detach(),)).module()(image)


def mapped(model, image):
    return torch.vmap(model)(image[None])[0]


@pytest.mark.parametrize("run", [checkpointed, exported, mapped])
def test_other_ways_to_run_give_the_same_gradient(network, run):
    image = torch.randn(1, 2, 9, 12, 11, requires_grad=True)
    got, want = (
        torch.autograd.grad(y.square().sum(), image)[0]
        for y in (run(network, image), network(image))
    )
    assert_close(got, want, 1e-4)
