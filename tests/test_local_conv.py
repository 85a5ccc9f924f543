"""The 3x3x3 convolution against torch's, in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fastops import native
from fastops.local_conv.op import is_faster, local_conv
from fastops.models import HNOSeg, UTNet, VNetDS
from fastops.models.segmentation.convolution import Conv3d

from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    channels_last,
    disturbed,
    gradient_like,
    on_each_cpu,
    sizes,
)

pytestmark = pytest.mark.skipif(not native.VARIANTS, reason="needs the C++ kernels")


def check(batch, groups, inputs, outputs, shape, layout=torch.clone, biased=True, **options):
    operands = [
        layout(torch.randn(batch, groups * inputs, *shape)),
        layout(torch.randn(groups * outputs, inputs, 3, 3, 3)),
        *[torch.randn(groups * outputs)] * biased,
    ]

    def ours(x, weight, bias=None):
        return local_conv(x, weight, bias, groups)

    assert_matches(ours, partial(F.conv3d, padding=1, groups=groups), operands, **options)


@on_each_cpu
@given(sizes(2, 3, 13, 13), sizes(13, 23, 40), st.sampled_from(LAYOUTS), st.booleans())
@settings(max_examples=30)
def test_drawn_sizes(backend, counts, shape, layout, biased):
    check(*counts, shape, layout, biased)


@on_each_cpu
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 3, 300), (3, 301, 1), (263, 2, 3)])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_extreme_shapes_on_any_thread_count(backend, threads, shape, layout):
    check(3, 2, 9, 5, shape, layout)


@on_each_cpu
@pytest.mark.parametrize("outputs", [8, 16, 23, 32, 45, 64])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 9, 7), (3, 4, 150), (140, 5, 3)], ids=str)
def test_outputs_that_fill_the_lanes(backend, outputs, shape):
    check(2, 2, 3, outputs, shape, channels_last)


@on_each_cpu
@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(backend, layout):
    check(2, 2, 4, 5, (3, 4, 9), make_gradient=gradient_like(layout))


@on_each_cpu
@pytest.mark.parametrize("inputs", [24, 25, 49, 73])
@pytest.mark.parametrize("shape", [(8, 5, 7), (5, 8, 7)], ids=["along depth", "along height"])
def test_inputs_in_several_shares(backend, inputs, shape):
    check(1, 2, inputs, 26, shape)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_nan_reaches_only_its_neighbours_and_their_slabs_in_its_group(layout):
    """Four planes share their products."""
    x, weight = torch.randn(2, 4, 12, 7, 5), torch.randn(4, 2, 3, 3, 3)
    x[0, 1, 2, 3, 4] = x[1, 3, 11, 0, 0] = torch.nan
    reached = F.conv3d(x.isnan().float(), torch.ones_like(weight), padding=1, groups=2) > 0
    slabs = reached.unflatten(2, (3, 4)).any(3).repeat_interleave(4, 2)
    y = local_conv(layout(x), weight, None, 2)
    assert torch.equal(y.isnan(), slabs) and y.stride() == layout(x).stride()


def test_second_derivatives():
    def curvature(convolve, *operands):
        leaves = [each.requires_grad_() for each in operands]
        first = torch.autograd.grad(convolve(*leaves).square().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    operands = torch.randn(2, 3, 3, 4, 5), torch.randn(2, 3, 3, 3, 3), torch.randn(2)
    want = curvature(partial(F.conv3d, padding=1), *(each.double() for each in operands))
    for pair in zip(curvature(local_conv, *operands), want, strict=True):
        assert_close(*pair)


def test_the_layer_compiles_with_changing_sizes_and_maps():
    layer, x = Conv3d(4, 6, 3, padding=1, groups=2), torch.randn(3, 4, 5, 7, 9)
    assert is_faster(x[:1], layer.weight)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager", dynamic=True)
    for each in (x, channels_last(torch.randn(2, 4, 6, 11, 3))):
        got, want = (
            torch.autograd.grad(f(each).square().sum(), layer.weight)[0] for f in (compiled, layer)
        )
        assert_close(got, want)
    gradient = torch.func.grad(lambda x: layer(x).square().sum())
    assert_close(torch.vmap(gradient)(x[:, None])[:, 0], gradient(x))


@pytest.mark.parametrize(
    "build",
    [partial(HNOSeg, modes=2, channels=16, blocks=1, local=1), VNetDS, UTNet],
    ids=["local blocks", "VNetDS", "UTNet"],
)
def test_networks_use_it(build):
    network, image = disturbed(build(2, 3)), torch.randn(1, 2, 13, 19, 17)
    with torch.no_grad(), torch.profiler.profile() as profile:
        got = network(image)
    assert "fastops::local_conv" in {event.name for event in profile.events()}
    assert_close(got, network.double()(image.double()), 1e-4)
