"""Floating-point operations that each op needs: the numerators of the floors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import fastops
from fastops.models.segmentation.convolution import Conv3d
from fastops.strided_conv.op import halved


def transform(volumes: int, shape: Sequence[int], modes: Sequence[int]) -> float:
    """Three thin products on 2k + 1 real waves, in the kernels' order of axes.

    Folding mirrored samples halves a product, and quarters it on an even side, for one or two
    additions a sample.
    """
    samples, total = volumes * math.prod(shape), 0.0
    for axis in (1, 2, 0):
        folds, waves = 2 - shape[axis] % 2, 2 * modes[axis] + 1
        total += samples * (2 * waves / 2**folds + folds)
        samples = samples * waves // shape[axis]
    return total


def attention(heads: int, tokens: int, features: int, backward: bool) -> float:
    """Two products forward; five backward, one of which recomputes the scores."""
    return (7 if backward else 2) * 2 * heads * tokens**2 * features


def channel_mix(positions: int, inputs: int, outputs: int, backward: bool) -> float:
    return (3 if backward else 1) * 2 * positions * inputs * outputs


def layer(spectral: Any, shape: Sequence[int], backward: bool) -> float:
    channels, tokens = spectral.in_channels, math.prod(spectral.modes)
    mixing = channel_mix(8 * tokens, channels, channels, backward)
    if isinstance(spectral, fastops.HartleyMHA3d):
        heads = spectral.heads
        mixing = 2 * heads * mixing + attention(heads, tokens, 8 * channels, backward)
    return 2 * (1 + backward) * transform(channels, shape, spectral.modes) + mixing


def block(spectral: Any, shape: Sequence[int], backward: bool) -> float:
    """The layer, W x, and half as much again for the covariance. SELU is not counted."""
    channels = spectral.in_channels
    pointwise = channel_mix(math.prod(shape), channels, channels, backward)
    return layer(spectral, shape, backward) + 1.5 * pointwise


def network(model: Any, image: Sequence[int], backward: bool) -> float:
    shape = halved(image)
    ends = (model.down.weight, model.stem[1].point.weight, model.head.weight)
    products = sum(channel_mix(math.prod(shape), each.numel(), 1, backward) for each in ends)
    return products + sum(block(each.spectral, shape, backward) for each in model.blocks)


def u_shaped(model: Any, image: Sequence[int], backward: bool) -> float:
    """The body's products as torch counts them, less Winograd's saving. The ends add little."""
    twin = type(model)(1, 1, channels=model.widths[0], device="meta")
    saved: list[float] = []
    for layer in twin.modules():
        if isinstance(layer, Conv3d) and layer.is_local():
            layer.register_forward_hook(
                lambda conv, _, y: saved.append(y.numel() * conv.weight[0].numel())  # half
            )
    with FlopCounterMode(display=False) as counter:
        twin.body(torch.empty(1, model.widths[0], *halved(image), device="meta"))
    return (3 if backward else 1) * (counter.get_total_flops() - sum(saved))


def transformer(model: Any, batch: int, backward: bool) -> float:
    """The embedding and all layers but the last, which serves one token only."""
    patches, dim = len(model.embed.patches), model.embed.dim
    tokens, layers = patches + 1, len(model.encoder.blocks) - 1
    products = channel_mix(tokens, dim, 12 * dim, backward) + attention(1, tokens, dim, backward)
    embedding = (1 + backward) * 2 * patches * model.embed.weight.numel()
    return batch * (layers * products + embedding)
