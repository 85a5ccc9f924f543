"""Loads the C++ kernels for this processor and hands tensors to them."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_STORABLE = torch.float32, torch.bfloat16  # the types in which the kernels read and write volumes


def _usable_variants() -> tuple[str, ...]:
    if not find_spec("fastops._cpu_portable"):
        return ()
    supported = import_module("fastops._cpu_portable").supported()
    return tuple(name for name in supported if find_spec(f"fastops._cpu_{name}"))


# The instruction sets that were built and that this processor runs, best first.
VARIANTS = _usable_variants()
_CHOSEN = os.environ.get("FASTOPS_CPU") or next(iter(VARIANTS), "")


def _checked(name: str) -> str:
    if name not in VARIANTS:
        raise RuntimeError(f"FASTOPS_CPU is {name!r}; here it can be {', '.join(VARIANTS)}")
    return name


def variant() -> str:
    """The instruction set in use."""
    return _checked(_CHOSEN)


@cache
def _kernels(name: str) -> ModuleType:
    return import_module(f"fastops._cpu_{_checked(name)}")


def run(kernel: str, *arguments: Any) -> Any:
    """Call a kernel of csrc/kernels.h on torch's threads."""
    return getattr(_kernels(_CHOSEN), kernel)(torch.get_num_threads(), *arguments)


def gains_from_bfloat16() -> bool:
    """Narrower vectors spend more time on rounding a map than its smaller size saves."""
    return variant() == "avx512"


def readable(volume: Tensor) -> Tensor:
    return volume if volume.dtype in _STORABLE else volume.float()


def writable(volume: Tensor) -> Tensor:
    """The volume, or a stand-in of a storable type for `write_back`."""
    return volume if volume.dtype in _STORABLE else torch.empty_like(volume, dtype=torch.float32)


def write_back(written: Any, volume: Any) -> None:
    if written is not volume:
        volume.copy_(written)
