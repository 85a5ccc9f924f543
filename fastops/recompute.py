"""Trades a little time for memory in training.

torch.utils.checkpoint would do, but it imports the compiler, which takes more memory than it saves.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from .backend import choose, use_backend
from .precision import autocast_dtype
from .registration import is_eager

SMALLEST_INPUT = 2**24  # elements: below this, the memory is not worth the time


def _state(tensor: Tensor) -> tuple[int, int | None]:
    return tensor._version, id(tensor) if isinstance(tensor, torch.nn.Parameter) else None


def recomputed[Result](function: Callable[[Tensor], Result], x: Tensor) -> Result:
    """`function(x)`. For a large x, what its backward pass needs is computed again, not kept."""
    if not (is_eager() and torch.is_grad_enabled() and x.numel() >= SMALLEST_INPUT) or x.is_meta:
        return function(x)
    backend, dtype = choose(x), autocast_dtype(x)
    states: list[tuple[int, int | None]] = []
    ready: dict[int, Tensor] = {}

    def forget(tensor: Tensor) -> int:
        states.append(_state(tensor))
        return len(states) - 1

    def recall(number: int) -> Tensor:
        if number not in ready:
            ready.update(enumerate(run_again()))
        return ready.pop(number)

    def run_again() -> list[Tensor]:
        saved: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            if _state(tensor) != states[len(saved)]:
                raise RuntimeError(
                    "the input or a weight was changed in place or replaced before the backward "
                    "pass; with functional_call, take gradients with torch.func.grad"
                )
            saved.append(tensor.detach())
            return saved[-1]

        with (
            torch.enable_grad(),
            torch.autocast(x.device.type, dtype, enabled=dtype is not None),
            use_backend(backend),
            saved_tensors_hooks(keep, lambda tensor: tensor),
        ):
            function(x)
        return saved

    with saved_tensors_hooks(forget, recall):
        return function(x)
