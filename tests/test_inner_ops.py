"""The ops that layers use but users do not call."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fastops import native
from fastops.attention_mix.op import attention_mix
from fastops.frequency_conv.op import fourier_conv, frequency_conv, mix_and_add, mix_channels
from fastops.head_matrices.op import head_matrices
from fastops.softmax_attention.op import softmax_attention
from fastops.volume_norm.op import volume_norm

from . import oracles
from .compare import (
    LAYOUTS,
    assert_close,
    assert_matches,
    gradient_like,
    on_each_cpu,
    reversed_axes,
    sizes,
    with_gaps,
)

ops = torch.ops.fastops
layouts = st.sampled_from(LAYOUTS)


def check_attention_mix(
    batch, heads, tokens, members, channels, outputs, layout=torch.clone, device=None
):
    def oracle(u, to_query, to_output):
        q = torch.einsum("btmc,hcd->bhtmd", u, to_query)
        weights = F.selu(torch.einsum("bhtmc,bsmc->bhts", q, u))
        return torch.einsum("bhts,bsmc,hco->btmo", weights, u, to_output)

    shapes = (batch, tokens, members, channels), (heads, channels, channels)
    inputs = [
        layout(torch.randn(each).to(device)) for each in (*shapes, (heads, channels, outputs))
    ]
    assert_matches(attention_mix, oracle, inputs, make_gradient=gradient_like(layout))


def check_head_matrices(heads, width, channels, outputs, layout=torch.clone, device=None):
    def oracle(qkv, out):
        q, k, v = qkv.unflatten(0, (3, heads, width))
        to_output = torch.einsum("hwc,ohw->hco", v, out.unflatten(1, (heads, width)))
        return torch.cat([0.3 * torch.einsum("hwc,hwd->hcd", q, k), to_output], 2)

    shapes = (3 * heads * width, channels), (outputs, heads * width)
    inputs = [layout(torch.randn(each).to(device)) for each in shapes]
    assert_matches(lambda *each: torch.cat(head_matrices(*each, heads, 0.3), 2), oracle, inputs)


def check_mix_channels(batch, inputs, outputs, d, h, w, layout=torch.clone):
    operands = [layout(torch.randn(each)) for each in ((outputs, inputs), (batch, inputs, d, h, w))]
    oracle = partial(torch.einsum, "oi,bidhw->bodhw")
    assert_matches(mix_channels, oracle, operands, make_gradient=gradient_like(layout))

    def added(weight, x, bias, addend=0):
        return oracle(weight, x) + bias.view(-1, 1, 1, 1) + addend

    bias, addend = layout(torch.randn(outputs)), layout(torch.randn(batch, outputs, d, h, w))
    if native.VARIANTS:
        assert_matches(mix_and_add, added, [*operands, bias, addend])
        assert_matches(partial(mix_and_add, addend=None), added, [*operands, bias])


def check_softmax(batch, heads, queries, keys, values, extra, layout=torch.clone):
    def oracle(q, k, v):
        return ((0.3 * q @ k.mT).softmax(-1) @ v).transpose(1, 2)

    shapes = (queries, values + extra - 1), (keys + 1, values + extra - 1), (keys + 1, values)
    qkv = [layout(torch.randn(batch, heads, *each)) for each in shapes]
    assert_matches(lambda *qkv: softmax_attention(*qkv, 0.3), oracle, qkv)


def check_frequency_conv(batch, inputs, outputs, d, h, w, layout=torch.clone):
    def oracle(weight, spectrum):
        kernel, x = (oracles.idht(each, (2 * d, 2 * h, 2 * w)) for each in (weight, spectrum))
        transforms = (torch.fft.fftn(each, dim=(2, 3, 4), norm="forward") for each in (kernel, x))
        product = torch.einsum("oidhw,bidhw->bodhw", *transforms)
        return product.real - product.imag

    operands = [layout(torch.randn(n, inputs, 2 * d, 2 * h, 2 * w)) for n in (outputs, batch)]
    assert_matches(frequency_conv, oracle, operands, make_gradient=gradient_like(layout))


def check_fourier_conv(batch, channels, d, h, w, layout=torch.clone):
    kept = torch.meshgrid(
        *(torch.tensor([*range(k), *range(-k, 0)]) for k in (d, h, w)), indexing="ij"
    )
    shape = 2 * d + 2, 2 * h + 2, 2 * w + 2

    def oracle(weight, spectrum):
        fourier = torch.fft.fftn(oracles.idht(spectrum.movedim(-1, 1), shape), dim=(2, 3, 4))
        mixed, matrices = torch.zeros_like(fourier), torch.complex(*weight.unbind(3))
        mixed[..., *kept] = torch.einsum("dhwio,bidhw->bodhw", matrices, fourier[..., *kept])
        volume = torch.fft.ifftn(mixed, dim=(2, 3, 4)).real
        return oracles.dht(volume, (d + 1, h + 1, w + 1)).movedim(1, -1)

    shapes = (2 * d, 2 * h, 2 * w, 2, channels, channels), (batch, *shape, channels)
    operands = [layout(torch.randn(each)) for each in shapes]
    assert_matches(fourier_conv, oracle, operands, make_gradient=gradient_like(layout))


def norm_oracle(activation):
    function = {"none": torch.clone, "relu": F.relu, "selu": F.selu}[activation]
    return lambda x, gain, shift: function(F.group_norm(x.contiguous(), 1, gain, shift, 1e-3))


def check_norm(shape, activation, layout=torch.clone, dtype=None, channels_last=True, keeps=True):
    inputs = [layout(torch.randn(each, dtype=dtype)) for each in (shape, shape[1:2], shape[1:2])]
    assert_matches(
        lambda *inputs: volume_norm(*inputs, 1e-3, activation, channels_last, keeps),
        norm_oracle(activation),
        inputs,
        make_gradient=gradient_like(layout),
    )


@on_each_cpu
@given(sizes(2, 5, 110, 8, 20, 20), layouts)
def test_attention_mix(backend, drawn, layout):
    check_attention_mix(*drawn, layout)


@pytest.mark.parametrize(
    "drawn",
    [(2, 3, 37, 2, 5, 19), (1, 2, 9, 1, 64, 3), (1, 1, 3, 1, 2, 65)],
    ids=["prime", "widest", "wider"],
)
def test_attention_mix_at_chosen_sizes(kernels, drawn):
    check_attention_mix(*drawn, with_gaps, kernels.device)


@given(sizes(5, 40, 70, 70), layouts)
def test_head_matrices(backend, drawn, layout):
    check_head_matrices(*drawn, layout, backend.device)


@on_each_cpu
@given(sizes(3, 20, 20, 6, 10, 12), layouts)
def test_mix_channels(backend, drawn, layout):
    check_mix_channels(*drawn, layout)


@on_each_cpu
@given(st.tuples(st.integers(1, 3), *[st.integers(64, 600)] * 2), sizes(3, 9, 30))
@settings(max_examples=6)
def test_mix_many_channels(backend, widths, shape):
    check_mix_channels(*widths, *shape)


@on_each_cpu
@given(sizes(2, 5, 110, 110, 40, 30), st.sampled_from(LAYOUTS[:4]))
def test_softmax_attention(backend, drawn, layout):
    check_softmax(*drawn, layout)


@on_each_cpu
@given(sizes(3, 9, 9, 4, 7, 9), layouts)
def test_frequency_conv(backend, drawn, layout):
    check_frequency_conv(*drawn, layout)


@on_each_cpu
@given(sizes(3, 35, 3, 3, 3), st.sampled_from([torch.clone, reversed_axes]))
def test_fourier_conv(backend, drawn, layout):
    check_fourier_conv(*drawn, layout)


@on_each_cpu
@given(sizes(3, 40, 5, 9, 20), st.sampled_from(["none", "relu", "selu"]), layouts)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("keeps", [False, True])
def test_volume_norm(backend, channels_last, keeps, shape, activation, layout):
    # With one channel, a parameter's gradient is one sum of random signs, which may cancel.
    shape = shape[0], shape[1] + 1, *shape[2:4], shape[4] + 2
    check_norm(shape, activation, layout, None, channels_last, keeps)


@on_each_cpu
@pytest.mark.parametrize("keeps", [False, True])
def test_volume_norm_of_one_channel(backend, keeps):
    assert_matches(
        lambda *inputs: volume_norm(*inputs, 1e-3, "selu", False, keeps),
        norm_oracle("selu"),
        [torch.randn(3, 1, 5, 6, 13), torch.tensor([1.5]), torch.tensor([-0.5])],
        make_gradient=lambda y: y.detach() + 1 + torch.randn_like(y),
    )


@on_each_cpu
def test_volume_norm_in_bfloat16(backend):
    check_norm((2, 5, 3, 7, 9), "selu", dtype=torch.bfloat16)


@pytest.mark.parametrize("batch", [1, 5])
def test_work_that_is_shared_among_threads(threads, batch):
    check_attention_mix(batch, 3, 150, 8, 5, 6)
    check_head_matrices(batch + 1, 70, 65, 50)
    check_mix_channels(batch, 17, 15, 14, 16, 18)
    check_softmax(batch, 5, 150, 200, 24, 9)
    check_frequency_conv(batch, 7, 9, 7, 8, 9)
    check_fourier_conv(batch, 12, 5, 4, 6)
    check_norm((batch, 13, 11, 20, 23), "selu")
    check_norm((batch, 13, 11, 20, 23), "selu", channels_last=False)
    check_mix_channels(batch, 70, 65, 7, 8, 9)


def test_volume_norm_keeps_its_digits_under_a_large_mean():
    x, gain, shift = 1e4 + torch.randn(1, 3, 40, 50, 60), torch.randn(3), torch.randn(3)
    exact = norm_oracle("none")(x.double(), gain.double(), shift.double())
    assert_close(volume_norm(x, gain, shift, 1e-3, "none"), exact)


@pytest.mark.parametrize("activation", ["none", "relu", "selu"])
def test_volume_norm_keeps_nan_in_its_sample(activation):
    x = torch.randn(2, 3, 4, 5, 6)
    x[0, 1, 2, 3, 4] = torch.nan
    y = volume_norm(x, torch.ones(3), torch.zeros(3), 1e-3, activation)
    assert y[0].isnan().all() and y[1].isfinite().all()


def test_softmax_of_scores_far_apart():
    q, k, v = torch.randn(3, 1, 2, 100, 8).unbind()
    q, k = (30 * q).round(), k.round()  # whole scores, which float32 holds exactly
    exact = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    assert_close(softmax_attention(q, k, v, 1 / 8), exact.transpose(1, 2))


def test_softmax_keeps_nan_in_its_head():
    q, k, v = torch.randn(3, 1, 2, 60, 8).unbind()
    k[0, 0, 3, 1] = torch.nan
    y = softmax_attention(q, k, v, 1.0)
    assert y[:, :, 0].isnan().all() and y[:, :, 1].isfinite().all()


def leaf(*shape):
    return with_gaps(torch.randn(shape)).requires_grad_()


def samples():
    return {
        "attention_mix": (leaf(2, 5, 4, 3), leaf(2, 3, 3), leaf(2, 3, 6)),
        "softmax_attention": (leaf(2, 3, 5, 4), leaf(2, 3, 6, 4), leaf(2, 3, 6, 2), 0.5),
        "frequency_conv": (leaf(4, 3, 2, 2, 4), leaf(2, 3, 2, 2, 4), None, False),
        "frequency_conv, shared": (leaf(4, 3), leaf(2, 3, 2, 2, 4), None, False, True),
        "head_matrices": (leaf(12, 3), leaf(5, 4), 2, 0.5),
        "local_conv": (leaf(6, 2, 3, 3, 3), leaf(2, 4, 2, 3, 4), None, leaf(6), 2, False),
        "volume_norm": (leaf(2, 3, 2, 2, 4), leaf(3), leaf(3), 1e-3, "selu"),
    }


def operator(name):
    return getattr(ops, name.partition(",")[0])


def arguments_for(name, kernels):
    if kernels.name == "cpu":
        return samples()[name]
    moved = [each.to(kernels.device) if torch.is_tensor(each) else each for each in samples()[name]]
    return *(
        each.detach().requires_grad_() if torch.is_tensor(each) else each for each in moved
    ), kernels.name


every_operator = pytest.mark.parametrize(
    ("name", "kernels"),
    [
        *((name, "cpu") for name in samples()),
        ("attention_mix", "triton"),
        ("head_matrices", "triton"),
    ],
    indirect=["kernels"],
)


@every_operator
def test_opcheck(name, kernels):
    results = torch.library.opcheck(operator(name), arguments_for(name, kernels))
    assert set(results.values()) == {"SUCCESS"}


@every_operator
def test_operands_that_do_not_fit_never_reach_memory(name, kernels):
    arguments = arguments_for(name, kernels)
    places = [i for i, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
    for i in places:
        right = arguments[i]
        shared_axis = -1 if right.ndim == 1 or (name, i) == ("attention_mix", 0) else 1
        shared_axis = 0 if (name, i) == ("head_matrices", 0) else shared_axis
        for wrong in (torch.cat([right, right], shared_axis), right.half()):
            with pytest.raises(ValueError):
                operator(name)(*arguments[:i], wrong, *arguments[i + 1 :])
