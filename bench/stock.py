"""The segmentation models in stock PyTorch: the peers that fastops is timed against."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

import fastops
from fastops.frequency_conv.reference import convolve_fourier
from fastops.hartley.basis import waves
from fastops.models.segmentation.convolution import channels_last
from fastops.models.segmentation.ushaped import cropped
from fastops.models.segmentation.vnet import coarse_logits
from fastops.pearson import reference as pearson
from fastops.strided_conv import reference as strided

Layer = fastops.HartleyMHA3d | fastops.HartleyConv3d
Transform = Callable[..., Tensor]


def _kept(k: int, device: torch.device) -> Tensor:
    return torch.arange(-k, k, device=device).roll(k)


def dht_fft(x: Tensor, modes: Sequence[int]) -> Tensor:
    """A real FFT along each axis in turn, cropped before the next."""
    a, b, c = (_kept(k, x.device) for k in modes)
    fourier = torch.fft.rfft(x, norm="forward")[..., : modes[2] + 1]
    fourier = torch.fft.fft2(fourier, dim=(-3, -2), norm="forward")
    positive = fourier[..., a[:, None], b, :-1]
    negative = fourier[..., -a[:, None], -b, :][..., -c[modes[2] :]]  # conjugates of the mirrors
    return torch.cat([positive.real - positive.imag, negative.real + negative.imag], -1)


def idht_fft(spectrum: Tensor, shape: Sequence[int]) -> Tensor:
    """An FFT along each axis in turn, padded just before it."""
    for axis, size in zip((-3, -2, -1), shape, strict=True):
        low, high = spectrum.chunk(2, axis)
        gap = list(spectrum.shape)
        gap[axis] = size - gap[axis]
        spectrum = torch.fft.fft(torch.cat([low, spectrum.new_zeros(gap), high], axis), dim=axis)
    return spectrum.real - spectrum.imag


@cache
def _tables(shape: tuple[int, ...], modes: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """Real matrices of the three complex products, built once as a careful user would."""
    (cos_d, sin_d), (cos_h, sin_h), (cos_w, sin_w) = (
        waves(_kept(k, device), size) for size, k in zip(shape, modes, strict=True)
    )
    depth = torch.stack([cos_d, sin_d], 1).flatten(0, 1)
    height = torch.stack([torch.cat([cos_h, -sin_h], 1), torch.cat([sin_h, cos_h], 1)], 1)
    width = torch.cat([cos_w + sin_w, cos_w - sin_w], 1)
    return [each.float() for each in (depth, height.flatten(0, 1), width)]


@torch.compiler.assume_constant_result
def _constant_tables(device: torch.device, *sizes: int) -> list[Tensor]:
    return _tables(sizes[:3], sizes[3:], device)


def dht_matmul(x: Tensor, modes: Sequence[int]) -> Tensor:
    *leading, d, h, w = x.shape
    depth, height, width = _constant_tables(x.device, d, h, w, *modes)
    pairs = height @ (depth @ x.flatten(-2)).view(*leading, 2 * modes[0], 2 * h, w)
    return pairs.view(*leading, 2 * modes[0], 2 * modes[1], 2 * w) @ (width.T / (d * h * w))


def idht_matmul(spectrum: Tensor, shape: Sequence[int]) -> Tensor:
    *leading, a, b, c = spectrum.shape
    depth, height, width = _constant_tables(spectrum.device, *shape, a // 2, b // 2, c // 2)
    pairs = height.T @ (spectrum @ width).view(*leading, a, 2 * b, shape[2])
    return (depth.T @ pairs.view(*leading, 2 * a, -1)).view(*leading, *shape)


TRANSFORMS: dict[str, tuple[Transform, Transform]] = {
    "fft": (dht_fft, idht_fft),
    "matmul": (dht_matmul, idht_matmul),
}


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.selu(q / math.sqrt(q.shape[-1]) @ k.mT) @ v


def mix(layer: Layer, spectrum: Tensor) -> Tensor:
    """What `layer` does to a spectrum, with its own weights."""
    if isinstance(layer, fastops.HartleyConv3d):
        mixed = torch.bmm(layer.weight.expand(len(spectrum), -1, -1), spectrum.flatten(2))
        return mixed.unflatten(2, spectrum.shape[2:])
    grid, rows = "b c (d x) (h y) (w z)", "b (d h w) (x y z) c"
    sizes = dict(zip("xyzdhw", (2, 2, 2, *layer.modes), strict=True))
    qkv = F.linear(rearrange(spectrum, f"{grid} -> {rows}", **sizes), layer.qkv_weight)
    q, k, v = rearrange(qkv, "b t g (n heads c) -> n b heads t (g c)", n=3, heads=layer.heads)
    attended = rearrange(attention(q, k, v), "b heads t (g c) -> b t g (heads c)", g=8)
    return rearrange(F.linear(attended, layer.out_weight), f"{rows} -> {grid}", **sizes)


def spectral_layer(layer: Layer, via: str, x: Tensor) -> Tensor:
    forward, inverse = TRANSFORMS[via]
    return inverse(mix(layer, forward(x, layer.modes)), x.shape[2:])


def activate(step: Any, z: Tensor, far: Tensor | None = None) -> Tensor:
    flat = z.flatten(2)
    if step.point is not None:
        flat = torch.baddbmm(
            step.point.bias[:, None], step.point.weight.expand(len(z), -1, -1), flat
        )
    return F.selu(step.norm(flat if far is None else flat + far.flatten(2))).view_as(z)


def block(module: Any, x: Tensor) -> Tensor:
    return x + activate(module, x, spectral_layer(module.spectral, "matmul", x))


def downsample(layer: Any, image: Tensor) -> Tensor:
    return strided.downsample(image, layer.weight, layer.bias)


def upsample(layer: Any, x: Tensor, shape: Sequence[int]) -> Tensor:
    """The layer's first rows as one product, which usually beats ConvTranspose3d."""
    return strided.upsample([x], layer.weight[: x.shape[1]], layer.bias, shape)


def upsample_by_convolution(layer: Any, x: Tensor, shape: Sequence[int]) -> Tensor:
    return cropped(F.conv_transpose3d(x, layer.weight, layer.bias, 2), shape)


def _first_map(model: Any, stem: Iterable[Any], image: Tensor) -> Tensor:
    x = downsample(model.down, image)
    for step in stem:
        x = activate(step, x)
    return x


def network(model: Any, image: Tensor) -> Tensor:
    """HartleyMHA or HNOSeg."""
    maps = [_first_map(model, model.stem, image)]
    for each in model.blocks:
        maps.append(block(each, maps[-1]))
    return upsample(model.head, torch.cat(maps, 1), image.shape[2:])


def fno(model: Any, image: Tensor) -> Tensor:
    """On truncated matrix products, which beat FFTs."""
    x = _first_map(model, model.stem, image)
    for each in model.blocks:
        layer = each.spectral
        spectrum = dht_matmul(x, layer.modes).movedim(1, -1).contiguous()
        spectrum = convolve_fourier(layer.weight, spectrum).movedim(-1, 1).contiguous()
        x = activate(each, x, idht_matmul(spectrum, x.shape[2:]))
    return upsample(model.head, x, image.shape[2:])


def u_shaped(model: Any, image: Tensor) -> Tensor:
    """V-Net-DS or UTNet. Stock gets the body's layout and algebra, without its kernels."""
    with fastops.use_backend("reference"):
        finest, *coarser = model.body(channels_last(_first_map(model, [model.stem], image)))
    logits = upsample(model.head, finest, image.shape[2:])
    if coarser:
        logits += coarse_logits(coarser, model.head.weight.split(model.widths)[1:], image.shape[2:])
    return logits


def pearson_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return pearson.loss(*pearson.sums(logits.flatten(2), labels.flatten(1)))
