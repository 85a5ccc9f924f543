"""The way blocks hand on to each other."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from ..summary import Summarised, values_of
from .module import Activation3d
from .op import give_up_gradient


def feature_maps(
    blocks: Iterable[nn.Module], x: Tensor | Summarised, with_input: bool = False
) -> Iterator[Tensor]:
    """Run blocks one after another and yield each one's output, after `x` if `with_input`.

    Each block prepares the next one's transform and statistics while it writes its own output,
    which saves a pass over the volume.
    """
    if with_input:
        yield values_of(x)
    outputs = _outputs(blocks, x)
    del x  # or the first map would outlive all the others
    for output in outputs:
        yield values_of(output)


def maps_for_output(blocks: Iterable[nn.Module], x: Tensor | Summarised) -> Iterator[Tensor]:
    """`x` and each block's output, for a layer that reads them all.

    In training a map comes as the next block passed it on, so that block adds its two gradients.
    The caller must make no other use of a summarised `x`.
    """
    return _passed_on(blocks, x) if torch.is_grad_enabled() else feature_maps(blocks, x, True)


def _passed_on(blocks: Iterable[nn.Module], x: Tensor | Summarised) -> Iterator[Tensor]:
    for output in _outputs(blocks, x):
        source = output.source if isinstance(output, Summarised) else None
        # A hook may have given the block another input.
        if source is None or source._base is not values_of(x):
            source = values_of(x)
        elif isinstance(x, Summarised):
            give_up_gradient(x.values)
        yield source
        x = output
    yield values_of(x)


def _outputs(blocks: Iterable[nn.Module], x: Tensor | Summarised) -> Iterator[Tensor | Summarised]:
    layers = list(blocks)
    for layer, following in zip(layers, [*layers[1:], None], strict=False):
        hands_on = isinstance(layer, Activation3d) and isinstance(following, Activation3d)
        x = layer(x, following) if hands_on else layer(x)
        yield x
