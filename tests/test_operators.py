"""The ops as torch's compiler and function transforms see them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import fastops

from .compare import assert_close, channels_last, with_gaps

ops = torch.ops.fastops


def network(device):
    return nn.Sequential(
        fastops.HartleyMHA3d(3, (2, 1, 2), heads=2, norm="ortho"), fastops.HartleyConv3d(3, 2, 1)
    ).to(device)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_opcheck(kernels):
    def leaf(*shape):
        return with_gaps(kernels.randn(*shape)).requires_grad_()

    q, k, v = leaf(1, 2, 3, 4), leaf(1, 2, 5, 4), leaf(1, 2, 5, 6)
    samples = [
        (ops.dht3d, leaf(1, 2, 4, 5, 6), [2, 1, 2], 1.0, None),
        (ops.dht3d, leaf(1, 2, 4, 5, 6), [2, 1, 2], 0.0, [2, 2, 1]),
        (ops.idht3d, leaf(1, 2, 2, 4, 2), [3, 4, 5], 0.0, torch.float32, False),
        (ops.idht3d, leaf(1, 1, 2, 1, 2, 2, 2, 3), [3, 4, 5], 0.5, torch.bfloat16, True),
        (ops.selu_attention, q, k, v, 0.5),
        (ops.selu_attention_backward, *(x.detach() for x in (q, k, v, leaf(1, 2, 3, 6))), 0.5),
    ]
    x, centre, far = leaf(1, 2, 2, 3, 4), kernels.randn(1, 2), leaf(1, 2, 2, 2, 2)
    affine = centre, leaf(1, 2, 2), leaf(1, 2)
    weight, maps = leaf(3, 2, 2, 2, 2), [leaf(1, 1, 1, 2, 2), leaf(1, 2, 1, 2, 2)]
    samples += [
        (ops.block_step, x, *affine, far, True, True, [1, 1, 1], [2, 2, 2], torch.float32),
        (ops.block_step, x, centre, None, None, None, True, True, None, None, torch.float32),
        (ops.downsample, x, weight, leaf(3), torch.float32),
    ]
    torch.library.opcheck(
        ops.upsample, (weight, leaf(2), x, [2, 3, 4], x.dtype, kernels.name, maps)
    )
    for operator, *arguments in samples:
        results = torch.library.opcheck(operator, (*arguments, kernels.name))
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_opcheck_of_operators_that_only_a_cpu_has(kernels):
    def leaves(*shapes):
        return [with_gaps(torch.randn(shape)).requires_grad_() for shape in shapes]

    x, *parameters = leaves((2, 3, 2, 3, 4), (3, 3), (3, 3), (3,), (3,), (3,))
    bare = None, None, None, *parameters[3:]
    for operator, *arguments in [
        (ops.selu_attention_and_weights, *leaves((1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 6)), 0.5),
        (ops.frequency_conv, parameters[0], x, None, False, True),
        (ops.frequency_conv, parameters[0], x, None, False, True, parameters[2]),
        (ops.frequency_conv, parameters[0], x, None, False, True, None, *leaves(x.shape)),
        (ops.lone_block, x, *parameters, 1e-3, torch.float32, [1, 1, 2], True, False),
        (ops.lone_block, x, *bare, 1e-3, torch.bfloat16, None, False, True),
    ]:
        assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_lone_blocks_compile_with_changing_sizes(layout):
    block = fastops.HartleyBlock3d(fastops.HartleyConv3d(3, 3, 2))
    layers = nn.Sequential(block, fastops.Activation3d(3))
    compiled = torch.compile(layers, fullgraph=True, backend="aot_eager", dynamic=True)
    for shape in [(2, 3, 4, 5, 6), (4, 3, 7, 6, 9)]:
        assert_same_with_gradients(compiled, layers, layout(torch.randn(shape)))


def test_few_keys_compile_and_map():
    q, k, v = torch.randn(3, 2, 3, 5, 64)

    def loss(q, k):
        return fastops.selu_attention(q, k, v[0]).square().sum()

    (want,) = torch.autograd.grad(loss(q.requires_grad_(), k), q)
    assert_close(torch.vmap(torch.func.grad(loss))(q, k), want)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(q, k), q)[0], want)


def assert_same_with_gradients(compiled, layers, x):
    leaves = [x.requires_grad_(), *layers.parameters()]
    got, want = compiled(x), layers(x)
    assert_close(got, want)
    gradients = [torch.autograd.grad(y.float().square().sum(), leaves) for y in (got, want)]
    for pair in zip(*gradients, strict=True):
        assert_close(*pair)


def test_compiles_as_one_graph(kernels):
    layers = network(kernels.device)
    compiled = torch.compile(layers, fullgraph=True)
    assert_same_with_gradients(compiled, layers, kernels.randn(2, 3, 4, 5, 6))


@pytest.mark.parametrize(
    ("backend", "dynamic"),
    [("reference", False), ("cpu", None)],
    indirect=["backend"],
)
def test_compiles_with_changing_sizes_and_layouts(backend, dynamic):
    layers = network("cpu")
    compiled = torch.compile(layers, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for shape in [(2, 3, 4, 5, 6), (4, 3, 7, 6, 9)]:
        assert_same_with_gradients(compiled, layers, torch.randn(shape))
    x = torch.randn(2, 3, 5, 5, 5).contiguous(memory_format=torch.channels_last_3d)
    with torch.autocast("cpu", torch.float16):
        assert_close(compiled(x), layers(x))


def test_functions_compile():
    def run(x):
        spectrum = fastops.dht3d(x, (2, 2, 1))
        return fastops.idht3d(fastops.selu_attention(spectrum, spectrum, spectrum), x.shape[-3:])

    x = torch.randn(2, 5, 6, 7)
    assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(x), run(x))


def test_compiled_code_follows_use_backend():
    graphs = []

    def record(graph, inputs):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(lambda x: fastops.dht3d(x, 1), fullgraph=True, backend=record)
    compiled(torch.randn(2, 2, 2))
    with fastops.use_backend("reference"):
        compiled(torch.randn(2, 2, 2))
    assert ["ops.fastops" in code for code in graphs] == [True, False]


def test_func_grad(kernels):
    layers, x = network(kernels.device), kernels.randn(1, 3, 4, 4, 4).requires_grad_()
    (want,) = torch.autograd.grad(layers(x).square().sum(), x)
    assert_close(torch.func.grad(lambda x: layers(x).square().sum())(x), want)


def test_derivatives_that_kernels_lack_raise(kernels):
    x = kernels.randn(1, 2, 4, 4).requires_grad_()
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda x: fastops.dht3d(x, 1), (x,), (x,))
    (grad,) = torch.autograd.grad(fastops.selu_attention(x, x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"use_backend\('reference'\)"):
        grad.sum().backward()


def test_special_tensors_and_modes_still_reach_the_dispatcher():
    x = torch.randn(2, 4, 4, 4)
    want = fastops.dht3d(x, 2)
    lazily_negated = torch.complex(x, x).conj().imag
    assert lazily_negated.is_neg()
    assert_close(fastops.dht3d(lazily_negated, 2), -want)
    assert_close(torch.vmap(lambda x: fastops.dht3d(x, 2))(x), want)
    assert "fastops.dht3d" in make_fx(lambda x: fastops.dht3d(x, 2))(x).code
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        fastops.dht3d(forward_ad.make_dual(x, x), 2)
    (zero,) = torch.autograd.grad(fastops.dht3d(x.requires_grad_(), 2).sgn().sum(), x)
    assert not zero.any()


RELEASED = (Path(__file__).parent / "data" / "operators.txt").read_text().splitlines()


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.partition("(")[0])
def test_released_calls_still_fit(line):
    """Exported programs hold such calls, and so does the compiler's cache on disk."""
    assert fastops.models.UTNet  # defines the operators that only the networks use
    released = torch._C.parse_schema(line)
    now = getattr(ops, released.name.partition("::")[2]).default._schema
    assert now.is_backward_compatible_with(released)


def test_importing_fastops_defines_all_that_an_export_can_hold():
    names = {line.partition("(")[0].removeprefix("fastops::") for line in RELEASED}
    names.remove("onednn_linear")  # never exported
    look_up = "import fastops, sys, torch; [getattr(torch.ops.fastops, n) for n in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", look_up, *names], check=True)
