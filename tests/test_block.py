import copy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fastops import (
    Activation3d,
    HartleyBlock3d,
    HartleyConv3d,
    HartleyMHA3d,
    feature_maps,
    idht3d,
    use_backend,
)
from fastops.block import unfused
from fastops.block.chain import maps_for_output

from . import oracles
from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    assert_module_matches,
    channels_last,
    cropped,
    disturbed,
    gradient_like,
    on_each_cpu,
    shapes_and_modes,
)

MODES, SHAPE = (1, 2, 3), (2, 5, 19)


def conv_block(channels, backend, modes=MODES):
    return disturbed(
        HartleyBlock3d(HartleyConv3d(channels, channels, modes), device=backend.device)
    )


def check(block, x, **options):
    assert_module_matches(block, lambda *a: oracles.block(*a, block.spectral), x, **options)


def in_float64(module, x):
    with use_backend("reference"):
        return copy.deepcopy(module).double()(x.double())


@on_each_cpu
@pytest.mark.parametrize("channels", [32, 67])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_wide_maps_of_few_voxels(backend, channels, layout, dtype):
    block = conv_block(channels, backend).to(dtype)
    x = layout(backend.randn(2, channels, *SHAPE, dtype=dtype))
    assert unfused.is_faster(x) and block(x).stride() == x.stride()
    check(block, x)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_deep_stack_of_small_planes_between_fused_layers(layout):
    spectral = HartleyMHA3d(7, MODES, 2), HartleyConv3d(7, 7, MODES)
    layers = disturbed(
        nn.Sequential(Activation3d(7), *map(HartleyBlock3d, spectral), Activation3d(7))
    )
    x = layout(torch.randn(2, 7, 17, 5, 7))
    assert unfused.is_faster(x) and not unfused.is_faster(x, has_spectrum=False)
    assert_matches(lambda x: [*feature_maps(layers, x)][-1], partial(in_float64, layers), [x])


@pytest.mark.parametrize("gradient", [torch.Tensor.contiguous, channels_last])
def test_a_wide_channels_last_activation(gradient):
    layer, x = disturbed(Activation3d(40)), channels_last(torch.randn(2, 40, *SHAPE))
    assert unfused.is_faster(x, has_spectrum=False) and layer(x).stride() == x.stride()
    assert_module_matches(layer, oracles.activation, x, make_gradient=gradient_like(gradient))


def test_a_map_that_is_fused_only_without_gradients():
    layer, x = disturbed(Activation3d(48)), torch.randn(1, 48, 21, 21, 21)
    assert unfused.is_faster(x, has_spectrum=False)
    assert_module_matches(layer, oracles.activation, x)
    with torch.no_grad():
        assert not unfused.is_faster(x, has_spectrum=False)
        assert_close(layer(x), in_float64(layer, x))


@pytest.mark.parametrize("mix", [False, True])
def test_wide_activation_and_the_blocks_after_it(mix):
    layers = nn.Sequential(Activation3d(40, mix), HartleyBlock3d(HartleyMHA3d(40, MODES, 2)))
    x = torch.randn(2, 40, *SHAPE)
    for i, got in enumerate(feature_maps(disturbed(layers), x)):
        assert_close(got, in_float64(layers[: i + 1], x))


@pytest.mark.parametrize("channels", [2, 7, 8, 12, 24, 32])
def test_widths(backend, channels, monkeypatch):
    monkeypatch.setattr(unfused, "LEAST_CHANNELS", 64)
    check(conv_block(channels, backend), backend.randn(2 if channels < 8 else 1, channels, *SHAPE))


@on_each_cpu
@pytest.mark.parametrize("channels", [2, 3, 4, 7, 13])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_narrow_channels_last_maps(backend, channels, dtype):
    x = channels_last(backend.randn(2, channels, 2, 3, 23, dtype=dtype))
    check(conv_block(channels, backend, (1, 1, 3)).to(dtype), x)


@on_each_cpu
@pytest.mark.parametrize("channels", [2, 5])
def test_slices_that_outgrow_the_cache(backend, channels):
    check(conv_block(channels, backend), backend.randn(2, channels, 3, 160, 157))


def test_long_rows_and_many_modes(backend):
    check(conv_block(2, backend, (1, 1, 17)), backend.randn(1, 2, 2, 9, 37))


def test_more_modes_than_a_gpu_program_holds(kernels):
    check(conv_block(2, kernels, (1, 1, 32)), kernels.randn(1, 2, 2, 2, 65))


@pytest.mark.parametrize(
    "options", [{}, {"group": 1, "norm": "backward"}, {"norm": "ortho"}], ids=str
)
def test_around_attention_at_prime_sizes(backend, options):
    block = disturbed(HartleyBlock3d(HartleyMHA3d(3, MODES, 2, **options, device=backend.device)))
    check(block, 0.3 * backend.randn(2, 3, 3, 5, 7))


def test_around_per_frequency_weights(kernels):
    layer = HartleyConv3d(3, 3, MODES, per_frequency=True, device=kernels.device)
    block, x = disturbed(HartleyBlock3d(layer)), kernels.randn(2, 3, *SHAPE)
    assert_close(block(x), in_float64(block, x))


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@given(shapes_and_modes((7, 40, 40)), st.integers(1, 3), st.integers(2, 14))
def test_drawn_sizes_on_any_thread_count(kernels, threads, sizes, batch, channels):
    shape, modes = sizes
    check(conv_block(channels, kernels, modes), kernels.randn(batch, channels, *shape))


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_more_samples_than_fit_in_cache_at_once(kernels):
    block, x = conv_block(8, kernels, (2, 16, 15)), kernels.randn(3, 8, 40, 32, 30)
    assert_close(block(x), in_float64(block, x))


@pytest.mark.parametrize("batch", [1, 3])
def test_work_that_is_shared_among_threads(threads, batch):
    block = disturbed(HartleyBlock3d(HartleyConv3d(9, 9, (9, 10, 8))))
    check(block, torch.randn(batch, 9, 19, 22, 21))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_input(kernels, layout):
    check(conv_block(3, kernels), layout(kernels.randn(2, 3, *SHAPE)))


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(kernels, layout):
    check(conv_block(3, kernels), kernels.randn(1, 3, *SHAPE), make_gradient=gradient_like(layout))


def branch(block, x):
    """What the block adds, which a large x would otherwise hide."""
    return block(x).double() - x.double()


@pytest.mark.parametrize("mean", [30.0, 1000.0])
def test_large_mean_that_all_channels_share(backend, mean):
    """z is then `mean` plus noise of size 1: its raw second moment says nothing of its variance."""
    block = conv_block(4, backend)
    with torch.no_grad():
        block.point.weight.copy_(torch.eye(4))
        block.spectral.weight.copy_(0.5 * torch.eye(4))
    x = mean + backend.randn(1, 4, 4, 6, 20)
    rounding_of_x = mean * 2**-23
    assert_close(branch(block, x), in_float64(block, x) - x.double(), 1e-5 + 2 * rounding_of_x)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@pytest.mark.parametrize("cause", ["the spectral path undoes W", "W undoes itself"])
@pytest.mark.parametrize("hands_on", [False, True])
def test_terms_that_cancel(kernels, cause, hands_on):
    """x has size 300, and z size 1."""
    block = conv_block(2, kernels)
    smooth = idht3d(torch.randn(1, 1, 2, 4, 6), SHAPE) * 300 / 48**0.5
    x = smooth + torch.randn(1, 2, *SHAPE)
    with torch.no_grad():
        if cause == "W undoes itself":
            block.point.weight.copy_(torch.tensor([[0.7, -0.7], [-1.3, 1.3]]))
            block.spectral.weight.zero_()
        else:
            block.spectral.weight.copy_(-block.point.weight)
    y = next(feature_maps([block] * (1 + hands_on), x))
    assert_close(y.double() - x.double(), in_float64(block, x) - x.double(), 4 * 300 * 2**-23)


def test_constant_background(backend):
    x = torch.full((1, 3, 4, 6, 20), -5.0, device=backend.device)
    x[:, :, 1:3, 2:4, 9:12] = backend.randn(1, 3, 2, 2, 3)
    check(conv_block(3, backend), x)


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_constant_volume(backend, value):
    block, x = conv_block(3, backend), torch.full((1, 3, *SHAPE), value, device=backend.device)
    assert_close(block(x), in_float64(block, x))
    block(x).square().sum().backward()
    assert all(each.grad.isfinite().all() for each in block.parameters())


def test_nan_stays_in_its_sample(backend):
    x = backend.randn(2, 3, *SHAPE)
    x[0, 1, 1, 3, 17] = torch.nan
    y = conv_block(3, backend)(x)
    assert y[0].isnan().all()
    assert y[1].isfinite().all()


def test_empty_batch(backend):
    block = conv_block(3, backend)
    y = block(backend.randn(0, 3, *SHAPE))
    assert y.shape == (0, 3, *SHAPE)
    y.sum().backward()
    assert (block.point.weight.grad == 0).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, dtype):
    check(conv_block(3, backend).to(dtype), backend.randn(1, 3, *SHAPE, dtype=dtype))


def test_channels_last_and_unbatched_input(kernels):
    block, x = conv_block(3, kernels), kernels.randn(1, 3, *SHAPE)
    y = block(x.contiguous(memory_format=torch.channels_last_3d))
    assert y.is_contiguous(memory_format=torch.channels_last_3d)
    assert_close(y, block(x))
    assert_close(block(x[0]), y[0])


def value_and_gradients(layer, x, incoming):
    y = layer(leaf := x.detach().requires_grad_())
    return [y, *torch.autograd.grad(y, [leaf, *layer.parameters()], incoming)]


@on_each_cpu
@given(
    shapes_and_modes((5, 24, 24)),
    st.integers(2, 20),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
    st.sampled_from(
        [torch.clone, channels_last, lambda x: cropped(x.movedim(1, -1)).movedim(-1, 1)]
    ),
    st.sampled_from([torch.Tensor.contiguous, channels_last]),
)
def test_channels_last_volumes_and_gradients(backend, sizes, channels, dtype, layout, incoming):
    shape, modes = sizes
    block = conv_block(channels, backend, modes).to(dtype)
    x, gradient = backend.randn(2, 2, channels, *shape, dtype=dtype)
    got = value_and_gradients(block, layout(x), incoming(gradient))
    assert all(map(torch.equal, got, value_and_gradients(block, x, gradient)))


@pytest.mark.parametrize("shape", [(238, 11, 7), (8209, 1, 1), (64, 4, 4)])
@pytest.mark.parametrize("layout", [torch.clone, channels_last, cropped])
def test_activation_on_many_small_planes(threads, shape, layout):
    layer, x = disturbed(Activation3d(3)), layout(torch.randn(2, 3, *shape))
    assert_module_matches(layer, oracles.activation, x, make_gradient=gradient_like(layout))


@on_each_cpu
@pytest.mark.parametrize("shape", [(3, 1, 1), (1, 1, 40), (1, 40, 1), (9, 20, 21), (220, 7, 1)])
def test_channels_last_activation_equals_the_contiguous_one(backend, threads, shape):
    layer, (x, gradient) = disturbed(Activation3d(9)), backend.randn(2, 2, 9, *shape)
    got = value_and_gradients(layer, channels_last(x), channels_last(gradient))
    assert all(map(torch.equal, got, value_and_gradients(layer, x, gradient)))
    assert all(each.is_contiguous(memory_format=torch.channels_last_3d) for each in got[:2])


@on_each_cpu
@pytest.mark.parametrize("shape", [(3, 1, 1), (1, 1, 40), (1, 40, 1), (9, 20, 21), (220, 7, 1)])
def test_channels_last_activation_without_mixing(backend, threads, shape):
    layer, x = disturbed(Activation3d(9, False)), channels_last(backend.randn(2, 9, *shape))
    assert_module_matches(layer, oracles.activation, x)
    got = value_and_gradients(layer, x, torch.ones_like(x))
    assert all(each.is_contiguous(memory_format=torch.channels_last_3d) for each in got[:2])


def test_a_fused_norm_without_mixing_as_exported_programs_hold_it(monkeypatch):
    monkeypatch.setattr(Activation3d, "_fuses", lambda self, x, backend: backend == "cpu")
    layers = disturbed(nn.Sequential(Activation3d(5, False), Activation3d(5)))
    x = torch.randn(2, 5, *SHAPE)
    assert_module_matches(layers[0], oracles.activation, x)
    assert_matches(lambda x: [*feature_maps(layers, x)][1], lambda x: in_float64(layers, x), [x])


@pytest.mark.parametrize(("channels", "mix"), [(4, False), (40, False), (40, True)])
def test_an_unfused_output_may_be_changed_in_place(channels, mix):
    layer, x = disturbed(Activation3d(channels, mix)), torch.randn(2, channels, *SHAPE)
    assert_matches(lambda x: layer(x).mul_(2), lambda x: 2 * in_float64(layer, x), [x])


@on_each_cpu
def test_a_lone_block_equals_one_that_hands_on(backend):
    blocks = [conv_block(5, backend) for _ in range(2)]
    x = backend.randn(2, 5, *SHAPE)
    assert torch.equal(blocks[0](x), next(feature_maps(blocks, x)))


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_large_output_keeps_its_layout_and_may_be_changed_in_place(layout):
    layer, x = Activation3d(4), layout(torch.randn(1, 4, 64, 64, 65))
    y = layer(x).relu_()
    assert y.stride() == x.stride()
    y.sum().backward()
    assert_close(layer.norm.bias.grad, 1.0507009873554805 * (y > 0).sum((0, 2, 3, 4)).double())


def test_feature_maps_of_unlike_layers(kernels):
    attention = HartleyBlock3d(HartleyMHA3d(3, MODES), device=kernels.device)
    other_modes = conv_block(3, kernels, (1, 1, 2))
    layers = nn.Sequential(conv_block(3, kernels), attention, other_modes, nn.Tanh(), attention)
    x = kernels.randn(1, 3, *SHAPE)
    maps = list(feature_maps(layers, x))
    assert len(maps) == 5
    for i, got in enumerate(maps):
        assert_close(got, in_float64(layers[: i + 1], x))


@on_each_cpu
@pytest.mark.parametrize(("size", "gain"), [(1, 1), (1e6, 1), (1, 1e-6), (1, 0)])
def test_gradients_of_a_map_that_is_handed_on(backend, size, gain):
    """Where x swamps the activation, its sign cannot be read from the block's output."""
    blocks = nn.Sequential(conv_block(5, backend), conv_block(5, backend))
    with torch.no_grad():
        for parameter in blocks[0].norm.parameters():
            parameter *= gain
    exact, x = copy.deepcopy(blocks).double(), size * backend.randn(2, 5, 2, 15, 19)
    incoming = torch.randn_like(x)
    [*feature_maps(blocks, x)][-1].backward(incoming)
    with use_backend("reference"):
        exact(x.double()).backward(incoming.double())
    for got, want in zip(blocks[0].parameters(), exact[0].parameters(), strict=True):
        assert_close(got.grad, want.grad)


@on_each_cpu
@pytest.mark.parametrize("outputs", [feature_maps, maps_for_output])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_gradient_that_a_caller_holds_is_overwritten(backend, outputs, dtype):
    blocks = nn.Sequential(*(conv_block(3, backend) for _ in range(3))).to(dtype)
    x = backend.randn(2, 3, 2, 15, 19, dtype=dtype).requires_grad_()
    maps, held = [*outputs(blocks, x)], []
    for each in maps:
        each.register_hook(lambda gradient: held.append((gradient, gradient.clone())))
    incoming = [torch.randn_like(each) for each in maps]
    held += [(each, each.clone()) for each in incoming]
    leaves = [x, *blocks.parameters()]
    in_place = torch.autograd.grad(maps, leaves, incoming, retain_graph=True)
    assert all(torch.equal(*pair) for pair in held)
    # While a graph is being built, nothing may be overwritten.
    apart = torch.autograd.grad(maps, leaves, incoming, create_graph=True)
    assert all(torch.equal(*pair) for pair in zip(in_place, apart, strict=True))


def test_a_hook_on_all_modules_sees_plain_tensors():
    blocks, seen = [HartleyBlock3d(HartleyConv3d(3, 3, MODES)) for _ in range(2)], []
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: seen.append(type(y))):
        [*feature_maps(blocks, torch.randn(1, 3, *SHAPE))]
    assert seen == [torch.Tensor] * 2


@on_each_cpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_rough_mean_is_that_of_the_sampled_voxels(backend, layout, dtype):
    x = layout(backend.randn(2, 3, 9, 70, 17, dtype=dtype))
    got = torch.ops.fastops.rough_mean(x, backend.name)
    assert_close(got, x[:, :, ::8, ::9, ::8].double().mean((2, 3, 4)))


def test_a_subclass_keeps_its_own_mix():
    class Squared(HartleyConv3d):
        def mix(self, spectrum):
            return super().mix(spectrum).square()

    block, x = HartleyBlock3d(Squared(3, 3, MODES, norm="ortho")), torch.randn(1, 3, *SHAPE)
    assert_close(block(x), in_float64(block, x))


def test_says_what_it_can_wrap():
    with pytest.raises(TypeError, match=r"HartleyBlock3d\(HartleyMHA3d\(12\)\)"):
        HartleyBlock3d(12)
    with pytest.raises(ValueError, match="keeps its width"):
        HartleyBlock3d(HartleyConv3d(3, 4, 2))


def test_a_spectrum_of_millions_of_values_keeps_its_digits():
    block, x = HartleyBlock3d(HartleyConv3d(12, 12, 32)), torch.randn(1, 12, 64, 64, 64)
    with torch.no_grad():
        result = block(x)
        exact = block.double()(x.double())
    assert (result - exact).norm() < 1e-6 * exact.norm()
