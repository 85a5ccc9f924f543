"""Each op and layer beside its stock forms."""

import math
from functools import partial

import pytest
import torch
from torch import Tensor

import fastops

from . import stock, work
from .harness import Case, Measure, label

Modes = tuple[int, ...]


def transform_flops(volume: Tensor, modes: Modes, backward: bool) -> float:
    return (1 + backward) * work.transform(volume.shape[1], volume.shape[2:], modes)


def test_dht(measure: Measure, volume: Tensor, modes: Modes, backward: bool) -> None:
    forms = {name: partial(pair[0], modes=modes) for name, pair in stock.TRANSFORMS.items()}
    ours, flops = partial(fastops.dht3d, modes=modes), transform_flops(volume, modes, backward)
    measure(Case("dht3d", label(volume), ours, forms, [volume], flops))


def test_idht(measure: Measure, volume: Tensor, modes: Modes, backward: bool) -> None:
    shape = tuple(volume.shape[2:])
    forms = {name: partial(pair[1], shape=shape) for name, pair in stock.TRANSFORMS.items()}
    ours, flops = partial(fastops.idht3d, shape=shape), transform_flops(volume, modes, backward)
    measure(Case("idht3d", label(volume), ours, forms, [fastops.dht3d(volume, modes)], flops))


def test_attention(measure: Measure, volume: Tensor, modes: Modes, backward: bool) -> None:
    sizes = 4, math.prod(modes), 8 * volume.shape[1]
    qkv = torch.randn(3, len(volume), *sizes, device=volume.device).unbind()
    forms, flops = {"matmul": stock.attention}, work.attention(*sizes, backward)
    measure(Case("selu_attention", label(qkv[0]), fastops.selu_attention, forms, qkv, flops))


@pytest.mark.parametrize("name", ["HartleyConv3d", "HartleyMHA3d"])
def test_layer(measure: Measure, volume: Tensor, modes: Modes, backward: bool, name: str) -> None:
    channels = volume.shape[1]
    layer: stock.Layer = (
        fastops.HartleyConv3d(channels, channels, modes, device=volume.device)
        if name == "HartleyConv3d"
        else fastops.HartleyMHA3d(channels, modes, device=volume.device)
    )
    forms = {via: partial(stock.spectral_layer, layer, via) for via in stock.TRANSFORMS}
    flops = work.layer(layer, volume.shape[2:], backward)
    measure(Case(name, label(volume), layer, forms, [volume], flops, [*layer.parameters()]))


def test_block(measure: Measure, volume: Tensor, modes: Modes, backward: bool) -> None:
    layer = fastops.HartleyConv3d(volume.shape[1], volume.shape[1], modes, device=volume.device)
    block, flops = fastops.HartleyBlock3d(layer), work.block(layer, volume.shape[2:], backward)
    forms, parameters = {"matmul": partial(stock.block, block)}, [*block.parameters()]
    measure(Case("HartleyBlock3d", label(volume), block, forms, [volume], flops, parameters))
