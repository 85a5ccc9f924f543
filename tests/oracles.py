"""The papers' maths by the plainest route, sharing no code with the package. Used in float64."""

import torch
import torch.nn.functional as F
from einops import rearrange


def _full_transform(x, norm):
    fourier = torch.fft.fftn(x, dim=(-3, -2, -1), norm=norm)
    return fourier.real - fourier.imag


def dht(x, modes, norm="forward"):
    spectrum = _full_transform(x, norm)
    for axis, k in zip((-3, -2, -1), modes, strict=True):
        spectrum = torch.cat([spectrum.narrow(axis, 0, k), spectrum.narrow(axis, -k, k)], axis)
    return spectrum


def idht(spectrum, shape, norm="forward"):
    for axis, size in zip((-3, -2, -1), shape, strict=True):
        low, high = spectrum.chunk(2, axis)
        gap = list(spectrum.shape)
        gap[axis] = size - gap[axis]
        spectrum = torch.cat([low, spectrum.new_zeros(gap), high], axis)
    opposite = {"forward": "backward", "backward": "forward", "ortho": "ortho"}
    return _full_transform(spectrum, opposite[norm])


def attention(q, k, v, scale=None):
    return F.selu(q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)) @ v


def spectral_attention(spectrum, qkv_weight, out_weight, heads, group):
    sizes = dict(zip("xyz", group, strict=True), heads=heads)
    grid = {n: size // g for n, size, g in zip("dhw", spectrum.shape[2:], group, strict=True)}
    projected = torch.einsum("oc,bcdhw->bodhw", qkv_weight, spectrum)
    volume, tokens = "b (heads c) (d x) (h y) (w z)", "b heads (d h w) (c x y z)"
    q, k, v = (rearrange(each, f"{volume} -> {tokens}", **sizes) for each in projected.chunk(3, 1))
    attended = rearrange(attention(q, k, v), f"{tokens} -> {volume}", **sizes, **grid)
    return torch.einsum("oc,bcdhw->bodhw", out_weight, attended)


def shared_mix(spectrum, weight):
    return torch.einsum("oc,bcdhw->bodhw", weight, spectrum)
