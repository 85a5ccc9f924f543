import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fastops import Downsample3d, Upsample3d

from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    channels_last,
    disturbed,
    gradient_like,
    on_each_cpu,
)


def check(backend, batch, channels, shape, widths, layout=torch.clone, dtype=None, **options):
    d, h, w = shape
    place = {"device": backend.device, "dtype": dtype}
    down = disturbed(Downsample3d(channels, widths[0], **place))
    image = layout(backend.randn(batch, channels, *shape, dtype=dtype))

    def strided(image, weight, bias):
        return F.conv3d(F.pad(image, (0, w % 2, 0, h % 2, 0, d % 2)), weight, bias, 2)

    assert_matches(down, strided, [image], down.parameters(), **options)

    up = disturbed(Upsample3d(sum(widths), channels, **place))
    half = [(size + 1) // 2 for size in shape]
    maps = [layout(backend.randn(batch, width, *half, dtype=dtype)) for width in widths]

    def transposed(*tensors):
        return F.conv_transpose3d(torch.cat(tensors[:-2], 1), *tensors[-2:], 2)[..., :d, :h, :w]

    assert_matches(lambda *maps: up(maps, shape), transposed, maps, up.parameters(), **options)
    with torch.no_grad():  # this accumulates in place
        exact = transposed(*(each.double() for each in (*maps, up.weight, up.bias)))
        assert_close(up(iter(maps), shape), exact)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("batch", "channels", "shape", "widths"),
    [
        (3, 130, (3, 4, 5), [128, 3]),
        (0, 130, (3, 4, 5), [128]),
        (1, 40, (13, 14, 15), [430]),
        (1, 130, (11, 12, 13), [128, 3]),
    ],
    ids=["few voxels", "empty", "more voxels", "in C++"],
)
def test_many_weights(kernels, batch, channels, shape, widths):
    check(kernels, batch, channels, shape, widths, channels_last)


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, (1, 1, 1), [1]),
        (2, 3, (3, 5, 7), [5, 2]),
        (1, 5, (2, 22, 38), [19]),
        (1, 2, (2, 3, 17), [3] * 11),
        (2, 3, (3, 37, 2), [2] * 6),
    ],
    ids=["least", "prime", "wide", "many-maps", "rows-of-two"],
)
def test_values_and_gradients(backend, sizes):
    check(backend, *sizes)


@on_each_cpu
@given(st.integers(2, 5), st.integers(1, 13), st.tuples(*map(st.integers, (1, 1, 16), (4, 33, 70))))
def test_long_rows_onto_few_channels(backend, channels, width, shape):
    check(backend, 2, channels, shape, [width])


@on_each_cpu
def test_rows_of_a_crop_do_not_see_their_surroundings(backend):
    def cropped(x):
        return F.pad(x, (1,) * 6, value=torch.nan)[..., 1:-1, 1:-1, 1:-1]

    check(backend, 1, 3, (3, 41, 21), [5, 40], cropped)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_input(kernels, layout):
    check(kernels, 2, 2, (2, 3, 19), [3, 2], layout)


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(kernels, layout):
    check(kernels, 2, 2, (2, 3, 19), [3, 2], make_gradient=gradient_like(layout))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, dtype):
    check(backend, 1, 2, (2, 3, 37), [2] * 6, dtype=dtype)


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@given(
    st.integers(0, 2),
    st.integers(1, 5),
    st.tuples(st.integers(1, 5), st.integers(1, 50), st.integers(1, 900)),
    st.lists(st.integers(1, 13), min_size=1, max_size=7),
)
def test_drawn_sizes_on_any_thread_count(kernels, threads, batch, channels, shape, widths):
    check(kernels, batch, channels, shape, widths)


@on_each_cpu
@given(
    st.integers(2, 20),
    st.tuples(st.integers(1, 4), st.integers(1, 30), st.integers(1, 60)),
    st.lists(st.integers(1, 20), min_size=1, max_size=2),
)
def test_channels_last(backend, channels, shape, widths):
    options = {"make_gradient": gradient_like(channels_last)}
    check(backend, 2, channels, shape, widths, channels_last, **options)


def test_many_maps_are_trained_on_one_image(kernels):
    check(kernels, 2, 3, (3, 4, 5), [2, 1, 3] * 4)
    up, maps = Upsample3d(16, 2, device=kernels.device), kernels.randn(16, 1, 1, 2, 2, 2)
    # Each later five maps are written over the image of the first five.
    assert up(maps.unbind(), (4, 4, 4))._version == 3


def test_maps_that_do_not_fit_the_layer():
    up, x = Upsample3d(4, 1), torch.zeros(1, 2, 2, 2, 2)
    for count in (0, 1, 3):
        with pytest.raises(ValueError, match=f"{2 * count} channels in all"):
            up([x] * count, (4, 4, 4))
    with pytest.raises(ValueError, match="not half of"):
        up([x, x], (4, 4, 5))


def test_a_side_past_the_limit_is_refused(backend):
    side, one = 2**22 + 2, backend.randn(1, 1, 1, 1, 1)
    with pytest.raises(ValueError, match="at most 4,194,304"):
        Downsample3d(1, 1, device=backend.device)(one.expand(1, 1, 1, 1, side))
    with pytest.raises(ValueError, match="at most 4,194,304"):
        Upsample3d(1, 1, device=backend.device)(one.expand(1, 1, 1, 1, side // 2), (1, 1, side))
