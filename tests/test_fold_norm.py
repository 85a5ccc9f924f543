"""The folding of a norm into a block's weights, which both kinds of kernel have."""

import pytest
import torch
from torch import nn

from fastops.checks import GPU_CHANNELS
from fastops.fold_norm import reference
from fastops.fold_norm.op import fold_norm
from fastops.summary import Summarised

from .compare import TOLERANCE, assert_close, disturbed, with_gaps

operator = torch.ops.fastops.fold_norm


def summarised(kernels, batch, channels, *spectrum):
    x = kernels.randn(batch, channels, 4, 5, 6) + 2
    rows = x.flatten(2).double()
    covariance = torch.stack([each.cov(correction=0).view(channels, channels) for each in rows])
    spectrum = 0.1 * kernels.randn(batch, *spectrum)
    return Summarised(x, *(each.requires_grad_() for each in (spectrum, rows.mean(2), covariance)))


@pytest.mark.parametrize(
    ("batch", "channels", "spectrum", "shared"),
    [
        pytest.param(3, 5, (5, 2, 4, 2), False, id="prime"),
        pytest.param(3, 5, (5, 2, 4, 2), True, id="prime-matrix"),
        pytest.param(1, 17, (17, 4, 4, 6), True, id="wide-matrix"),
        pytest.param(2, 3, (3, 2, 2, 2, 2, 2, 3), False, id="grouped"),
    ],
)
def test_values_and_gradients(kernels, batch, channels, spectrum, shared):
    x = summarised(kernels, batch, channels, *spectrum)
    layers = nn.Sequential(nn.Linear(channels, channels), nn.GroupNorm(1, channels))
    point, norm = disturbed(layers).to(kernels.device)
    far = 0.1 * kernels.randn(*((channels, channels) if shared else x.spectrum.shape))
    leaves = [x.spectrum, x.mean, x.covariance, far.requires_grad_(), *layers.parameters()]
    got = fold_norm(x, point, far, norm, kernels.name)[1:4]
    want = reference.fold_norm(x, point, reference.as_spectrum(far, x.spectrum), norm)[1:4]
    incoming = [torch.randn_like(each) for each in want]
    results = [[*each, *torch.autograd.grad(each, leaves, incoming)] for each in (got, want)]
    for each in results:  # a covariance is symmetric, so only this much of its gradient is defined
        each[5] = each[5] + each[5].mT
    for pair in zip(*results, strict=True):
        assert_close(*pair, TOLERANCE[torch.float32])  # the moments' gradients come from float32


def arguments(kernels, shared, channels=3):
    x = summarised(kernels, 2, channels, channels, 2, 2, 2)
    shapes = [(channels, channels) if shared else x.spectrum.shape, (channels, channels)]
    leaves = [with_gaps(kernels.randn(*each)) for each in (*shapes, *[(channels,)] * 3)]
    tensors = x.mean, x.covariance, x.spectrum, *(each.requires_grad_() for each in leaves)
    return x.values, *tensors, 1e-3, kernels.name


@pytest.mark.parametrize("shared", [False, True])
def test_opcheck(kernels, shared):
    assert set(torch.library.opcheck(operator, arguments(kernels, shared)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("shared", [False, True])
def test_operands_that_do_not_fit_never_reach_memory(kernels, shared):
    right = arguments(kernels, shared)
    for i in range(1, 9):  # x is read by torch alone
        for wrong in (torch.cat([right[i]] * 2, min(right[i].ndim - 1, 1)), right[i].half()):
            with pytest.raises(ValueError):
                operator(*right[:i], wrong, *right[i + 1 :])


@pytest.mark.parametrize("kernels", ["triton"], indirect=True)
def test_more_channels_than_a_gpu_program_holds_are_refused(kernels):
    x, *rest = arguments(kernels, True, GPU_CHANNELS + 1)
    with pytest.raises(ValueError, match="up to 64 channels"):
        operator(x, *rest)
    identity = rest[0].detach().float(), None, None, None, True, True, None, None, x.dtype
    with pytest.raises(ValueError, match="up to 64 channels"):
        torch.ops.fastops.block_step(x, *identity, "triton")
