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


def normalise_and_activate(z, weight, bias):
    mean, variance = z.mean((1, 2, 3, 4), True), z.var((1, 2, 3, 4), correction=0, keepdim=True)
    scaled = (z - mean) / (variance + 1e-3).sqrt()
    return F.selu(scaled * weight[:, None, None, None] + bias[:, None, None, None])


def _under(weights, prefix):
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def _pointwise(x, weights):
    return shared_mix(x, weights["point.weight"]) + weights["point.bias"][:, None, None, None]


def activation(x, weights):
    z = _pointwise(x, weights) if "point.weight" in weights else x
    return normalise_and_activate(z, weights["norm.weight"], weights["norm.bias"])


def block(x, weights, layer):
    """`layer` is the block's spectral layer, of which only the options are read."""
    spectrum = dht(x, layer.modes, layer.norm)
    if "spectral.weight" in weights:
        spectrum = shared_mix(spectrum, weights["spectral.weight"])
    else:
        projections = weights["spectral.qkv_weight"], weights["spectral.out_weight"]
        spectrum = spectral_attention(spectrum, *projections, layer.heads, layer.group)
    z = _pointwise(x, weights) + idht(spectrum, x.shape[2:], layer.norm)
    return x + normalise_and_activate(z, weights["norm.weight"], weights["norm.bias"])


def network(image, weights, layers):
    d, h, w = image.shape[2:]
    x = F.pad(image, (0, w % 2, 0, h % 2, 0, d % 2))
    x = F.conv3d(x, weights["down.weight"], weights["down.bias"], stride=2)
    x = normalise_and_activate(x, weights["stem.0.norm.weight"], weights["stem.0.norm.bias"])
    maps = [activation(x, _under(weights, "stem.1."))]
    for i, layer in enumerate(layers):
        maps.append(block(maps[-1], _under(weights, f"blocks.{i}."), layer))
    logits = F.conv_transpose3d(torch.cat(maps, 1), weights["head.weight"], weights["head.bias"], 2)
    return logits[:, :, :d, :h, :w]
