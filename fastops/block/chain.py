"""The way blocks hand on to each other."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from ..summary import Summarised, values_of
from .module import Activation3d


def feature_maps(
    blocks: Iterable[nn.Module], x: Tensor | Summarised, with_input: bool = False
) -> Iterator[Tensor]:
    """Run blocks one after another and yield each one's output, after `x` if `with_input`.

    Each block prepares the next one's transform and statistics while it writes its own output,
    which saves a pass over the volume.
    """
    layers = list(blocks)
    if with_input:
        yield values_of(x)
    for layer, following in zip(layers, [*layers[1:], None], strict=False):
        x = _run(layer, x, following)
        yield values_of(x)


def maps_for_output(blocks: Iterable[nn.Module], x: Tensor | Summarised) -> Iterator[Tensor]:
    """`x` and each block's output, for a layer that reads them all.

    In training a map comes as the next block passed it on, so that block adds its two gradients.
    """
    layers = list(blocks)
    for layer, following in zip(layers, [*layers[1:], None], strict=False):
        values = values_of(x)
        if not (training := torch.is_grad_enabled()):
            yield values
        x = _run(layer, x, following)
        if training:
            source = x.source if isinstance(x, Summarised) else None
            # A hook may have given the block another input.
            yield source if source is not None and source._base is values else values
    values = values_of(x)
    yield values


def _run(
    layer: nn.Module, x: Tensor | Summarised, following: nn.Module | None
) -> Tensor | Summarised:
    hands_on = isinstance(layer, Activation3d) and isinstance(following, Activation3d)
    return layer(x, following) if hands_on else layer(x)
