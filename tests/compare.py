"""Comparisons with a float64 oracle."""

import pytest
import torch
from hypothesis import strategies as st

from fastops import native

on_each_cpu = pytest.mark.parametrize(
    "backend", [f"cpu-{name}" for name in native.VARIANTS], indirect=True
)

# Relative error in norm. The half types allow for one rounding, or truncation, of the result.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 8e-3, torch.float64: 1e-12}


def assert_close(got, want, tolerance=None, what="result"):
    assert got.shape == want.shape, what
    tolerance = tolerance or TOLERANCE[got.dtype]
    error = (got.detach().cpu().double() - want.detach().cpu().double()).norm().item()
    size = want.detach().double().norm().item()
    assert error <= tolerance * size, f"{what} is off by {error:.2e} in {size:.2e}"


def assert_matches(function, oracle, inputs, parameters=(), make_gradient=torch.randn_like):
    """Values and all gradients agree, and the inputs and incoming gradient are left unchanged.

    `oracle` takes float64 copies of the inputs, then of the parameters that `function` holds.
    """
    inputs = [each.detach().requires_grad_() for each in inputs]
    leaves = [*inputs, *parameters]
    exact = [each.detach().cpu().double().requires_grad_() for each in leaves]
    got, want = function(*inputs), oracle(*exact)
    assert_close(got, want)
    incoming = make_gradient(got)
    exact_incoming = incoming.cpu().double()
    gradients = torch.autograd.grad(got, leaves, incoming)
    wanted = torch.autograd.grad(want, exact, exact_incoming)
    for i, (gradient, expected) in enumerate(zip(gradients, wanted, strict=True)):
        assert gradient.dtype == leaves[i].dtype
        assert_close(gradient, expected, what=f"gradient {i}")
    for used, copy in zip([*leaves, incoming], [*exact, exact_incoming], strict=True):
        assert torch.equal(used.detach().cpu().double(), copy)


def with_gaps(x):
    """The same values at an odd offset, with NaN between them along every axis."""
    wide = x.new_full([2 * size + 1 for size in x.shape], torch.nan)
    return wide[(slice(1, None, 2),) * x.ndim].copy_(x)


def cropped(x):
    """The same values with contiguous rows, inside a border of NaN."""
    wide = x.new_full([size + 2 for size in x.shape], torch.nan)
    return wide[(slice(1, -1),) * x.ndim].copy_(x)


def reversed_axes(x):
    order = tuple(reversed(range(x.ndim)))
    return x.permute(order).contiguous().permute(order)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last_3d)


def expanded(x):
    """Other values: the first, repeated with stride 0."""
    return x.flatten()[0].expand(x.shape)


def expanded_in_part(x):
    return (x[:1, ..., :1, :] if x.ndim > 2 else x[:1]).expand(x.shape)


LAYOUTS = [torch.clone, with_gaps, cropped, reversed_axes, expanded_in_part]
GRADIENT_LAYOUTS = [*LAYOUTS, expanded]


def gradient_like(layout):
    return lambda output: layout(torch.randn_like(output))


def sizes(*most):
    return st.tuples(*(st.integers(1, each) for each in most))


@st.composite
def shapes_and_modes(draw, largest):
    shape = tuple(draw(st.integers(2, size)) for size in largest)
    return shape, tuple(draw(st.integers(1, size // 2)) for size in shape)


def disturbed(module):
    """Biases start at 0 and gains at 1, which would hide a mistake in their use."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter += 0.3 * torch.randn(parameter.shape).to(parameter)
    return module


def assert_module_matches(module, oracle, x, **options):
    """`oracle` takes the input and a dictionary of the module's parameters."""
    names = [name for name, _ in module.named_parameters()]
    assert_matches(
        module,
        lambda x, *weights: oracle(x, dict(zip(names, weights, strict=True))),
        [x],
        module.parameters(),
        **options,
    )
