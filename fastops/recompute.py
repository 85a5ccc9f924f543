"""Trades a little time for memory in training.

torch.utils.checkpoint would do, but it imports the compiler, which takes more memory than it saves.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from .backend import choose, use_backend
from .precision import autocast_dtype
from .registration import is_eager

Result = TypeVar("Result")
SMALLEST_INPUT = 2**24  # elements: below this, the memory is not worth the time


def recomputed(function: Callable[[Tensor], Result], x: Tensor) -> Result:
    """`function(x)`. For a large x, what its backward pass needs is computed again, not kept."""
    if not (is_eager() and torch.is_grad_enabled() and x.numel() >= SMALLEST_INPUT) or x.is_meta:
        return function(x)
    backend, dtype = choose(x), autocast_dtype(x)
    versions: list[int] = []
    ready: dict[int, Tensor] = {}

    def forget(tensor: Tensor) -> int:
        versions.append(tensor._version)
        return len(versions) - 1

    def recall(number: int) -> Tensor:
        if number not in ready:
            ready.update(enumerate(run_again()))
        tensor = ready.pop(number)
        if tensor._version != versions[number]:
            raise RuntimeError(
                "the input or a weight was changed in place before the backward pass"
            )
        return tensor

    def run_again() -> list[Tensor]:
        saved: list[Any] = []
        with (
            torch.enable_grad(),
            torch.autocast(x.device.type, dtype, enabled=dtype is not None),
            use_backend(backend),
            saved_tensors_hooks(lambda tensor: saved.append(tensor.detach()), saved.__getitem__),
        ):
            function(x)
        return saved

    with saved_tensors_hooks(forget, recall):
        return function(x)
