"""Reuses the memory of large CPU feature maps while a network runs.

The C library returns every large tensor to the system, which then zeroes each page of the next:
a fifth of a network's time. Here freed maps wait for the next of their size, but only for as long
as another of that size is alive, so nothing is held once a pass has ended.
"""

import ctypes
import math
import weakref
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from .shapes import new_volume

SMALLEST_BYTES = 2**22  # the C library reuses smaller blocks by itself
MOST_WAITING = 6

_waiting: weakref.WeakValueDictionary[int, deque[Tensor]] = weakref.WeakValueDictionary()


def new_map(
    like: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    order: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    """As `new_volume`."""
    is_real = type(like) is Tensor and like.is_cpu
    if not is_real or (size := math.prod(shape) * dtype.itemsize) < SMALLEST_BYTES:
        return new_volume(like, shape, dtype, order)
    waiting = _waiting.setdefault(size, deque(maxlen=MOST_WAITING))
    try:
        memory = waiting.pop()
    except IndexError:
        memory = like.new_empty(size, dtype=torch.uint8)
    # The storage holds `lease`, whose finaliser alone holds the memory and the queue.
    lease = (ctypes.c_char * size).from_address(memory.data_ptr())
    weakref.finalize(lease, waiting.append, memory).atexit = False
    return torch.frombuffer(lease, dtype=dtype).resize_(shape, memory_format=order)
