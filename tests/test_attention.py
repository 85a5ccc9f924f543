import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fastops import selu_attention

from . import oracles
from .compare import (
    GRADIENT_LAYOUTS,
    LAYOUTS,
    assert_close,
    assert_matches,
    gradient_like,
    on_each_cpu,
)


def draw_qkv(backend, batch, heads, queries, keys, features, values, dtype=torch.float32):
    shapes = [(queries, features), (keys, features), (keys, values)]
    return [backend.randn(batch, heads, *shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1, 1, 1),
        (2, 3, 17, 11, 5, 13),
        (1, 1, 101, 53, 96, 96),
        (1, 1, 3, 150, 40, 17),
        (1, 2, 131, 2, 8, 64),
        (1, 1, 9, 10, 131, 200),
    ],
    ids=["least", "prime", "paper-width", "few-queries", "few-keys", "wide"],
)
def test_values_and_gradients(backend, sizes):
    assert_matches(selu_attention, oracles.attention, draw_qkv(backend, *sizes))


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 30.0, -1.0, 0.0])
def test_scales(backend, scale):
    assert_matches(
        lambda *qkv: selu_attention(*qkv, scale=scale),
        lambda *qkv: oracles.attention(*qkv, scale),
        draw_qkv(backend, 1, 2, 9, 12, 6, 5),
    )


def test_selu_is_accurate_at_every_magnitude(backend):
    magnitudes = torch.cat([torch.logspace(-30, 30, 200), torch.linspace(0.01, 3, 200)])
    q = torch.cat([magnitudes, -magnitudes]).to(backend.device)[:, None]
    one = q.new_ones(1, 1)
    got = selu_attention(q, one, one).double()
    torch.testing.assert_close(got, F.selu(q.double()), rtol=2e-6, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_input(backend, layout):
    qkv = map(layout, draw_qkv(backend, 2, 2, 10, 9, 17, 18))
    assert_matches(selu_attention, oracles.attention, qkv)


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_strided_gradient(backend, layout):
    qkv = draw_qkv(backend, 2, 2, 10, 9, 17, 18)
    assert_matches(selu_attention, oracles.attention, qkv, make_gradient=gradient_like(layout))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, dtype):
    assert_matches(selu_attention, oracles.attention, draw_qkv(backend, 1, 2, 9, 20, 8, 8, dtype))


def test_scores_beyond_float16_do_not_overflow(backend):
    q, k, v = draw_qkv(backend, 1, 1, 8, 8, 16, 4, torch.float16)
    q, k = q * 1000, k * 1000
    small = v / 1000
    exact = oracles.attention(q.double(), k.double(), small.double())
    assert_close(selu_attention(q, k, small), exact)
    with torch.autocast(backend.device, torch.float16):
        got = selu_attention(q, k, v.float())
    assert_close(got, oracles.attention(q.double(), k.double(), v.double()))


@pytest.mark.parametrize(
    "leading", [[(), (), ()], [(3,), (1,), (3,)], [(2, 3), (2, 1), (1, 1)], [(2, 1, 2), (2,), ()]]
)
def test_leading_axes_broadcast(backend, leading):
    qkv = [backend.randn(*each, 5, 4) for each in leading]
    assert_matches(selu_attention, oracles.attention, qkv)


def test_one_tensor_as_queries_keys_and_values(backend):
    x = backend.randn(1, 2, 30, 8)
    assert_matches(lambda x: selu_attention(x, x, x), lambda x: oracles.attention(x, x, x), [x])


SIZES = st.tuples(*(st.integers(1, most) for most in (2, 2, 110, 70, 40, 40)))


@given(SIZES, st.sampled_from(LAYOUTS))
@settings(max_examples=5)
def test_drawn_sizes(backend, sizes, layout):
    assert_matches(selu_attention, oracles.attention, map(layout, draw_qkv(backend, *sizes)))


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
@given(st.tuples(*(st.integers(1, most) for most in (3, 9, 230, 60, 70, 70))))
def test_drawn_sizes_on_any_thread_count(kernels, threads, sizes):
    assert_matches(selu_attention, oracles.attention, draw_qkv(kernels, *sizes))


@pytest.mark.parametrize("queries", [3, 9])
@pytest.mark.parametrize("which", range(3))
def test_nan_goes_where_the_definition_sends_it(backend, which, queries):
    qkv = draw_qkv(backend, 1, 2, queries, 17, 4, 3)
    qkv[which][0, 1, 2, 1] = torch.nan
    expected = oracles.attention(*qkv).isnan()
    assert expected.any()
    assert torch.equal(selu_attention(*qkv).isnan(), expected)


@pytest.mark.parametrize("axis", range(6))
def test_empty_axis(backend, axis):
    sizes = [0 if i == axis else 3 for i in range(6)]
    assert_matches(
        selu_attention, lambda *qkv: oracles.attention(*qkv, 1.0), draw_qkv(backend, *sizes)
    )


def sizes_within(*ranges):
    return st.tuples(*(st.integers(*each) for each in [(1, 2), (1, 5), *ranges]))


@on_each_cpu
@pytest.mark.parametrize(
    "kind",
    [
        sizes_within((1, 300), (1, 256), (64, 300), (64, 300)),
        sizes_within((1, 8), (1, 1200), (1, 100), (1, 100)),
        sizes_within((9, 64), (450, 700), (64, 100), (64, 100)),
        sizes_within((230, 700), (600, 700), (120, 150), (136, 145)),
    ],
    ids=["few-keys", "few-queries", "some-queries", "wide"],
)
@given(data=st.data())
@settings(max_examples=6)
def test_plain_products(backend, threads, kind, data):
    """Positive scores stay clear of the jump in SELU's slope, and so do negative ones."""
    q, k, v = draw_qkv(backend, *data.draw(kind))
    layout, gradient_layout = (data.draw(st.sampled_from(x)) for x in (LAYOUTS, GRADIENT_LAYOUTS))
    qkv = [layout(each) for each in (q.abs() * q[..., :1].sign(), k.abs() / 8, v)]
    make_gradient = gradient_like(gradient_layout)
    assert_matches(selu_attention, oracles.attention, qkv, make_gradient=make_gradient)
    assert torch.equal(torch.no_grad()(selu_attention)(*qkv), selu_attention(*qkv))


@on_each_cpu
@pytest.mark.parametrize(("queries", "keys"), [(3, 2001), (7, 2001), (2001, 9), (601, 590)])
def test_threads_that_share_a_head_add_their_sums(backend, threads, queries, keys):
    q, k, v = draw_qkv(backend, 1, 1, queries, keys, 131, 125)
    assert_matches(selu_attention, oracles.attention, [q.abs() * q[..., :1].sign(), k.abs() / 8, v])


def numbers_saved(qkv):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        selu_attention(*(each.requires_grad_() for each in qkv))
    return sum(saved)


@pytest.mark.parametrize(("tokens", "features"), [(64, 2), (257, 64)])
def test_scores_are_not_saved_for_backward(kernels, tokens, features):
    qkv = draw_qkv(kernels, 1, 1, tokens, tokens, features, features)
    assert numbers_saved(qkv) == 3 * tokens * features


@on_each_cpu
def test_weights_no_larger_than_the_operands_and_result_are_saved(backend):
    assert numbers_saved(draw_qkv(backend, 1, 1, 256, 256, 64, 64)) == (3 + 4) * 256 * 64
