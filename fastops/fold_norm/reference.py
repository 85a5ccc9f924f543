"""The definition of the folding in plain PyTorch.

The mean and variance of z = W x + b + idht(S) follow from x's mean, covariance and spectrum, since
the Hartley waves are orthogonal. Normalising z is then a change of W, b and S.
"""

import torch
from torch import Tensor, nn

from ..frequency_conv.reference import mix_channels
from ..hartley import layout
from ..hartley.op import synthesise
from ..registration import register
from ..summary import Affine, Summarised

# The statistics carry float32's error, so a variance this much smaller than its terms has 1e-5.
MOST_CANCELLATION = 100


def fold_norm(
    x: Summarised, point: nn.Linear | None, far: Tensor | None, norm: nn.GroupNorm
) -> Affine:
    """The Affine that equals norm(point(x) + idht(far)).

    No large mean is ever squared: each term of the variance is centred on its own.
    """
    if point is None:
        weight = torch.eye(x.mean.shape[1], dtype=torch.float64, device=x.mean.device)
        means = x.mean
    else:
        weight = point.weight.double()
        means = torch.addmm(point.bias.double(), x.mean, weight.T)
    spread = weight @ x.covariance  # summed against the weights, it gives the variance
    energy: Tensor | float = 0.0
    if far is not None and x.spectrum is not None:
        constant, waves = _split(far)
        means = means + constant
        spread = spread.add(waves @ _split(x.spectrum)[1].mT, alpha=2)
        energy = waves.square().sum((1, 2))  # vector_norm's running sum loses digits
    offsets = means - means.mean(1, keepdim=True)
    within, between = (spread * weight).sum((1, 2)) + energy, offsets.square().sum(1)
    if point is not None and x.values.is_cpu:  # on a GPU, deciding would stall the stream
        known = x.values, x.covariance, weight, within, between + len(weight) * norm.eps
        detached = [each.detach() for each in known]
        within = within + _correction(*detached, None if far is None else far.detach())
    variance = (within.clamp_min(0) + between) / len(weight)
    gain = norm.weight * (variance + norm.eps).rsqrt()[:, None]

    centre = x.mean.detach().float()
    offsets = torch.addmm(offsets, centre - x.mean, weight.T)
    if far is not None:
        far = _scaled_waves(far, gain.float())
    bias = torch.addcmul(norm.bias.double(), gain, offsets)
    return Affine(centre, (gain[:, :, None] * weight).float(), bias.float(), far)


def as_spectrum(far: Tensor, spectrum: Tensor | None) -> Tensor:
    return mix_channels(far, spectrum) if far.ndim == 2 and spectrum is not None else far


def _split(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Frequency zero as (batch, channels), and the others as (batch, channels, frequencies)."""
    flat, axis = layout.flattened(spectrum)
    constant, waves = flat.split([1, flat.shape[axis] - 1], axis)
    return constant.squeeze(axis), waves.movedim(axis, 2)


def _scaled_waves(spectrum: Tensor, gain: Tensor) -> Tensor:
    """Frequency zero is dropped: it goes into the bias, where a large one cancels in float64."""
    flat, axis = layout.flattened(spectrum)
    scaled = flat * gain.unsqueeze(axis)
    scaled.select(axis, 0).zero_()
    return scaled.view(spectrum.shape)


def _no_correction(
    x: Tensor, covariance: Tensor, weight: Tensor, within: Tensor, rest: Tensor, far: Tensor | None
) -> Tensor:
    return torch.zeros_like(within)


def _variance_correction(
    x: Tensor, covariance: Tensor, weight: Tensor, within: Tensor, rest: Tensor, far: Tensor | None
) -> Tensor:
    """What `within` lacks where the terms of z nearly cancel. Only then is z computed."""
    terms = covariance.diagonal(0, 1, 2) @ weight.square().sum(0)
    if not (terms > MOST_CANCELLATION * (within + rest)).any():
        return torch.zeros_like(within)
    return variance_within(x, weight.float(), far) - within


def variance_within(x: Tensor, weight: Tensor, far: Tensor | None) -> Tensor:
    """For each sample, the sum of the variances of z's channels, from z itself."""
    variances = []
    for sample in range(len(x)):
        z = weight @ x[sample].flatten(1).float()
        if far is not None:
            z += synthesise(far[sample, None], x.shape[2:], 0.0, z.dtype).view_as(z)
        variances.append(z.var(1, correction=0).sum())
    return torch.stack(variances)


_correction = register(_variance_correction, _no_correction)
