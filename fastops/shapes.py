"""Between the shapes and strides that users bring and those that the operators take."""

from collections.abc import Sequence

import torch
from torch import Tensor


def is_unbatched(x: object, channels: int) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and x.shape[0] == channels


def known_below(size: int, limit: int) -> bool:
    """`size < limit`, but false for a symbolic size, so that one graph serves every size."""
    if not torch.compiler.is_compiling():
        return size < limit
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

    return statically_known_true(size < limit)


def tile_side(count: int) -> int:
    """The least that holds `count` and that tensor cores take."""
    return max(16, 1 << (count - 1).bit_length())


def with_rank(x: Tensor, rank: int) -> Tensor:
    if x.ndim == rank:
        return x
    return x[(None,) * (rank - x.ndim)] if x.ndim < rank else x.flatten(0, -rank)


def contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def new_volume(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, order: torch.memory_format
) -> Tensor:
    """As `torch.empty` on `like`'s device. Only `new_empty` is quick, and it takes no format."""
    if order is torch.contiguous_format:
        return like.new_empty(*shape, dtype=dtype)
    return torch.empty(*shape, dtype=dtype, device=like.device, memory_format=order)


def new_gradients(like: Tensor, *operands: Tensor | None) -> list[Tensor]:
    """Contiguous, and of `like`'s type. An operator cannot return None, so those are empty."""
    # torch parses sizes in half the time when they are separate arguments.
    return [like.new_empty(0) if each is None else like.new_empty(*each.shape) for each in operands]


def with_whole_planes(volume: Tensor) -> Tensor:
    """The volume, or a copy, with each (height, width) plane in one run of memory."""
    return volume if volume.stride()[-2:] == (volume.shape[-1], 1) else volume.contiguous()


def with_leading(x: Tensor, leading: Sequence[int], trailing: int) -> Tensor:
    """Undo `with_rank` on a result whose last `trailing` axes are its own."""
    return x if x.ndim == len(leading) + trailing else x.reshape(*leading, *x.shape[-trailing:])
