import math
from itertools import permutations

import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastops import dht3d, idht3d

from . import oracles
from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    channels_last,
    gradient_like,
    on_each_cpu,
    shapes_and_modes,
)


def check_both_ways(backend, leading, shape, modes, norm="forward", layout=torch.clone, **options):
    dtype = options.pop("dtype", torch.float32)
    x = layout(backend.randn(*leading, *shape, dtype=dtype))
    spectrum = layout(backend.randn(*leading, *(2 * k for k in modes), dtype=dtype))
    assert_matches(
        lambda x: dht3d(x, modes, norm), lambda x: oracles.dht(x, modes, norm), [x], **options
    )
    assert_matches(
        lambda s: idht3d(s, shape, norm),
        lambda s: oracles.idht(s, shape, norm),
        [spectrum],
        **options,
    )


@pytest.mark.parametrize(
    ("leading", "shape", "modes"),
    [
        ((), (2, 2, 2), (1, 1, 1)),
        ((3,), (7, 11, 13), (3, 2, 5)),
        ((2, 2), (4, 6, 8), (2, 3, 4)),
        ((2, 1, 2), (3, 20, 18), (1, 5, 4)),
        ((1,), (3, 67, 70), (1, 17, 18)),
        ((1,), (37, 3, 2), (18, 1, 1)),
    ],
    ids=["least", "prime", "whole", "even", "wide", "deep"],
)
def test_values_and_gradients(backend, leading, shape, modes):
    check_both_ways(backend, leading, shape, modes)


@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_norms(backend, norm):
    check_both_ways(backend, (2,), (4, 5, 9), (2, 1, 3), norm)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_input(backend, layout):
    check_both_ways(backend, (2, 2), (3, 6, 19), (1, 2, 3), layout=layout)


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(backend, layout):
    check_both_ways(backend, (2, 2), (3, 6, 19), (1, 2, 3), make_gradient=gradient_like(layout))


@on_each_cpu
@pytest.mark.parametrize("order", [*permutations((2, 3, 4))], ids=str)
@pytest.mark.parametrize(("shape", "modes"), [((9, 20, 35), (2, 7, 4)), ((18, 33, 3), (8, 3, 1))])
def test_axes_in_any_order_in_memory(backend, order, shape, modes):
    def layout(x):
        return x.movedim(order, (2, 3, 4)).contiguous().movedim((2, 3, 4), order)

    check_both_ways(
        backend, (2, 3), shape, modes, layout=layout, make_gradient=gradient_like(layout)
    )


@pytest.mark.parametrize("side", [2, 3, 4, 5])
@pytest.mark.parametrize("channels", [1, 6])
def test_few_slices_along_the_last_axis(threads, side, channels):
    check_both_ways(torch, (1, channels), (130, 131, side), (5, 9, side // 2))


@on_each_cpu
@pytest.mark.parametrize("shape", [(41, 256, 4), (56, 347, 3), (5, 14, 512)], ids=str)
def test_long_rows_and_few_modes(backend, shape):
    check_both_ways(backend, (1, 2), shape, (2, 5, 1))


@on_each_cpu
@pytest.mark.parametrize("modes", [3, 6, 9])
@pytest.mark.parametrize("plane", [(20, 128), (68, 128), (40, 256)], ids=str)
def test_rows_of_a_round_length(backend, plane, modes):
    check_both_ways(backend, (1,), (2, *plane), (1, modes, 2))


@on_each_cpu
@pytest.mark.parametrize("size", range(2, 21))
def test_short_axes_whose_rows_mirror_onto_themselves(backend, size):
    check_both_ways(backend, (1,), (2, size, 17), (1, size // 2, 2))


@on_each_cpu
@given(st.integers(30, 130), shapes_and_modes((30, 33, 33)), st.integers(1, 7))
def test_deep_stacks_of_small_planes(backend, depth, sizes, channels):
    shape, modes = sizes
    for layout in (torch.clone, lambda x: torch.cat([x, x], 3)[:, :, :, : x.shape[3]]):
        check_both_ways(backend, (2, channels), (depth, *shape[1:]), modes, layout=layout)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, dtype):
    check_both_ways(backend, (2,), (4, 7, 19), (2, 2, 3), dtype=dtype)


def test_float64_is_exact():
    x = torch.randn(2, 9, 8, 7, dtype=torch.float64)
    assert_matches(lambda x: dht3d(x, (2, 4, 3)), lambda x: oracles.dht(x, (2, 4, 3)), [x])


@given(shapes_and_modes((6, 40, 40)), st.sampled_from(LAYOUTS))
@settings(max_examples=6)
def test_drawn_sizes(backend, sizes, layout):
    check_both_ways(backend, (2,), *sizes, layout=layout)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@given(shapes_and_modes((50, 70, 70)), st.integers(1, 7), st.sampled_from(LAYOUTS))
@settings(max_examples=25)
def test_drawn_sizes_on_any_thread_count(kernels, threads, sizes, channels, layout):
    check_both_ways(kernels, (1, channels), *sizes, layout=layout)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_more_volumes_than_fit_in_cache_at_once(kernels):
    check_both_ways(kernels, (1, 5), (90, 64, 62), (3, 32, 31))


@on_each_cpu
@pytest.mark.parametrize("size", [32, 33, 34, 36])
def test_every_count_of_modes_that_has_a_kernel_of_its_own(backend, size):
    for k in range(1, 17):
        check_both_ways(backend, (1,), (2, size, 19), (1, k, 2))


@on_each_cpu
@given(shapes_and_modes((9, 30, 30)), st.integers(1, 3), st.integers(2, 24), st.booleans())
def test_bundles_of_channels(backend, sizes, batch, channels, interleaved):
    layout = channels_last if interleaved else torch.clone
    check_both_ways(backend, (batch, channels), *sizes, layout=layout)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("leading", [(1, 1), (1, 12), (5, 7)])
@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_work_that_is_shared_among_threads(kernels, threads, leading, layout):
    check_both_ways(kernels, leading, (35, 38, 40), (3, 4, 5), layout=layout)


def test_whole_spectrum_equals_scipy(backend):
    x = backend.randn(4, 6, 10)
    fourier = scipy.fft.fftn(x.cpu().double().numpy(), norm="forward")
    spectrum = dht3d(x, (2, 3, 5))
    assert_close(spectrum, torch.from_numpy(fourier.real - fourier.imag))
    assert_close(idht3d(spectrum, x.shape), x)


def test_band_limited_signal_has_one_spectrum_at_any_resolution(backend):
    amplitudes = {(0, 0, 0): 0.5, (1, -2, 3): 2.0, (-2, 1, -4): -1.5, (0, 2, -1): 0.25}
    expected = torch.zeros(4, 6, 8)
    for frequency, amplitude in amplitudes.items():
        expected[frequency] = amplitude
    for shape in [(5, 7, 9), (12, 16, 31)]:
        position = np.stack(np.meshgrid(*(np.arange(n) / n for n in shape), indexing="ij"), -1)
        signal = sum(
            amplitude * math.sqrt(2) * np.sin(2 * np.pi * position @ frequency + np.pi / 4)
            for frequency, amplitude in amplitudes.items()
        )
        signal = torch.tensor(signal, dtype=torch.float32, device=backend.device)
        assert_close(dht3d(signal, (2, 3, 4)), expected)
        assert_close(idht3d(expected.to(backend.device), shape), signal)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("place", [(0, 0, 0), (2, 3, 9), (3, 5, 17)])
def test_nan_spreads_through_its_own_volume_only(backend, place, dtype):
    x = backend.randn(3, 4, 6, 18, dtype=dtype)
    x[(1, *place)] = torch.nan
    for result in (dht3d(x, (2, 2, 3)), idht3d(x, (5, 8, 20))):
        assert result[1].isnan().all()
        assert result[::2].isfinite().all()


@pytest.mark.parametrize("leading", [(0,), (0, 3), (2, 0), (2, 0, 2)])
def test_empty_batch(backend, leading):
    x = backend.randn(*leading, 4, 5, 6).requires_grad_()
    spectrum = dht3d(x, (2, 1, 3))
    assert spectrum.shape == (*leading, 4, 2, 6)
    idht3d(spectrum, (4, 4, 7)).sum().backward()
    assert x.grad.shape == x.shape


def test_second_derivative(backend):
    x = backend.randn(2, 4, 5, 6).requires_grad_()
    exact = x.detach().cpu().double().requires_grad_()

    def curvature(forward, inverse, x):
        loss = inverse(forward(x, (2, 2, 2)) ** 2, (5, 5, 5)).square().sum()
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)[0]

    assert_close(curvature(dht3d, idht3d, x), curvature(oracles.dht, oracles.idht, exact))


def test_autocast_keeps_an_unscaled_transform_in_range(backend):
    x = torch.full((8, 8, 8), 1000.0, dtype=torch.float16, device=backend.device)
    with torch.autocast(backend.device, torch.float16):
        assert dht3d(x, 2, "backward")[0, 0, 0].item() == pytest.approx(512_000)


def test_real_scan(real_data):
    nibabel = pytest.importorskip("nibabel")
    scan = nibabel.load(next(real_data.glob("brats/*/*_flair.nii.gz"))).get_fdata(dtype="float32")
    x, modes = torch.from_numpy(scan), (14, 14, 10)
    exact = oracles.dht(x.double(), modes)
    assert_close(dht3d(x, modes), exact)
    assert_close(idht3d(exact.float(), x.shape), oracles.idht(exact, x.shape))
