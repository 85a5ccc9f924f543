"""torch.func and higher derivatives give the right answer or an error."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jvp, vmap

import fastops
from fastops import recompute

from .compare import assert_close
from .subjects import OPS, SUBJECTS, assert_all_close, build, loss, results

every_subject = pytest.mark.parametrize("name", SUBJECTS)
cpu_and_reference = pytest.mark.parametrize("backend", ["cpu", "reference"], indirect=True)


@every_subject
def test_per_sample_gradients(name):
    module, x, *_ = build(name)

    def one(sample, weights):
        return loss(functional_call(module, weights, sample[None]))

    of_x, of_weights = vmap(grad(one, (0, 1)), (0, None))(x, dict(module.named_parameters()))
    for i, sample in enumerate(x):
        got = of_x[i, None], *(each[i] for each in of_weights.values())
        assert_all_close(got, results(module, sample[None])[1:])


@every_subject
def test_vmap_over_an_inner_axis(name):
    module, x, *_ = build(name)
    batches = [x, torch.randn_like(x)]

    def looped(stack):
        return torch.stack([module(each) for each in stack.unbind(2)])

    stack = torch.stack(batches, 2)
    want = results(module, stack, looped)
    assert_all_close(results(module, stack, vmap(module, 2)), want)
    with torch.no_grad():
        assert_close(vmap(module, 2)(stack), want[0])


@every_subject
@torch.no_grad()
def test_vmap_over_an_ensemble(name):
    (first, x, *_), (second, *_) = build(name), build(name)
    weights, _ = torch.func.stack_module_state([first, second])
    got = vmap(lambda weights: functional_call(first, weights, x))(weights)
    assert_all_close(got, [first(x), second(x)])


@pytest.mark.parametrize(
    ("name", "kernel"), [("transforms", "dht"), ("attention", "plain_attention")]
)
def test_vmap_launches_one_kernel_for_all_samples(name, kernel, monkeypatch):
    module, x, *_ = build(name)
    launched, run = [], fastops.native.run
    monkeypatch.setattr(fastops.native, "run", lambda *a: (launched.append(a[0]), run(*a)))
    vmap(module)(x[:, None])
    assert launched.count(kernel) == 1


@cpu_and_reference
def test_vmap_with_a_table_for_each_sample(backend):
    layer, x, *_ = build("embed")
    tables = fastops.Barycentric(torch.randint(12, (2, 12, 3)), torch.rand(2, 12, 3))
    mapped = vmap(lambda x, choice: layer(x[None], tables, choice[None])[0])
    choice = torch.tensor([1, 0, 1])
    assert_close(mapped(x, choice), layer(x, tables, choice))
    with pytest.raises(IndexError, match="choice"):
        mapped(x, choice + 1)


def second_derivative(module, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(loss(module(x)), x, create_graph=True)
    return torch.autograd.grad(loss(slope), x)[0]


def nested_grad(module, x):
    return grad(lambda x: loss(grad(lambda x: loss(module(x)))(x)))(x)


def tangent(module, x):
    return jvp(module, (x,), (x.cos(),))[1]


@torch.no_grad()
def dual_tangent(module, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.cos()))).tangent


@every_subject
@pytest.mark.parametrize("derivative", [second_derivative, nested_grad, tangent, dual_tangent])
def test_higher_derivatives_are_right_or_refused(name, derivative):
    module, x, *_ = build(name)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        with fastops.use_backend("reference"):
            want = derivative(module, x)
        if name in ("transforms", "per_frequency") and derivative not in (tangent, dual_tangent):
            assert_close(derivative(module, x), want)
        else:
            with pytest.raises(RuntimeError, match=r"use_backend\('reference'\)"):
                derivative(module, x)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("derivative", [tangent, dual_tangent])
def test_an_exported_program_refuses_tangents(name, derivative):
    module, x, *_ = build(name)
    with pytest.raises(RuntimeError, match=r"use_backend\('reference'\)"):
        derivative(torch.export.export(module, (x,)).module(), x)


@pytest.mark.parametrize("name", ["transforms", "HNOSeg"])
def test_jvp_passes_by_a_module_that_gets_no_tangent(name):
    module, x, *_ = build(name)
    gain = torch.tensor(2.0)
    assert_close(tangent(lambda gain: gain * module(x), gain), gain.cos() * module(x))


def test_the_output_layer_drops_no_derivative_of_its_later_maps():
    head, maps = fastops.Upsample3d(6, 1), [torch.randn(1, 1, 2, 2, 2) for _ in range(6)]

    class Last(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = head

        def forward(self, x):
            return self.head([*maps[:5], x], (4, 4, 4))

    with pytest.raises(RuntimeError, match=r"use_backend\('reference'\)"):
        dual_tangent(Last(), maps[5])
    with torch.no_grad():
        exported = torch.export.export(Last(), (maps[5],)).module()
    assert_all_close(results(exported, maps[5])[:2], results(Last(), maps[5])[:2])


def test_a_recomputed_stem_refuses_other_weights(monkeypatch):
    monkeypatch.setattr(recompute, "SMALLEST_INPUT", 1)
    (network, x, *_), (other, *_) = build("HNOSeg"), build("HNOSeg")
    y = functional_call(network, dict(other.named_parameters()), x)
    with pytest.raises(RuntimeError, match="replaced"):
        loss(y).backward()
