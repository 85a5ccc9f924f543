"""The one place that decides whether a call runs in PyTorch, C++ or Triton."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from . import native
from .checks import GPU_CHANNELS

BACKENDS = ("reference", "cpu", "triton")
_HAS_TRITON = find_spec("triton") is not None
_recent_cards: set[torch.device] = set()  # asking torch takes microseconds


class _Forced(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_forced = _Forced()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's calls on "reference", "cpu" or "triton", or raise where that cannot be.

    A backward pass uses the backend of its forward pass, wherever it is called from.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}: use one of {', '.join(BACKENDS)}")
    previous, _forced.name = _forced.name, name
    try:
        yield
    finally:
        _forced.name = previous


def choose(tensor: Tensor) -> str:
    """The backend for a call on this tensor. torch.compile traces through this."""
    double = tensor.dtype == torch.float64
    if (forced := _forced.name) is not None:
        if obstacle := _obstacle(forced, tensor, double):
            raise RuntimeError(f"the {forced!r} backend cannot run: {obstacle}")
        return forced
    name = "cpu" if tensor.is_cpu else "triton" if tensor.is_cuda else None
    compiling = torch.compiler.is_compiling()
    leaves_torch = torch.onnx.is_in_onnx_export() if compiling else torch._C._is_tracing()
    if name is None or double or leaves_torch:
        return "reference"
    if obstacle := _obstacle(name, tensor, double):
        if not compiling:
            _warn_once(f"fastops is running its slower PyTorch path: {obstacle}")
        return "reference"
    return name


def choose_for_width(tensor: Tensor, *channels: int) -> str:
    """The same, for an op whose Triton programs hold whole channel matrices."""
    backend = choose(tensor)
    return "reference" if backend == "triton" and max(channels) > GPU_CHANNELS else backend


def needs_checks(backend: str) -> bool:
    """Whether an operator must check its operands. The C++ checks its own, in far less time."""
    return backend != "cpu"


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _obstacle(name: str, tensor: Tensor, double: bool) -> str | None:
    if name == "reference":
        return None
    if double:
        return "only the 'reference' backend takes float64; convert the input with .float()"
    if name == "cpu":
        if not tensor.is_cpu:
            return f"the input is on {tensor.device}; move it with .cpu()"
        if not native.VARIANTS:
            return "the C++ kernels were not built; install g++ or clang++, then reinstall fastops"
        return None
    if not _HAS_TRITON:
        return "Triton is not installed; it comes with CUDA builds of torch on Linux"
    if tensor.is_cuda and _is_recent(tensor.device):
        return None
    if os.environ.get("TRITON_INTERPRET") == "1":
        return None
    if not tensor.is_cuda:
        return f"the input is on {tensor.device}; move it with .cuda(), or set TRITON_INTERPRET=1"
    return "the Triton kernels need an NVIDIA card of compute capability 8.0 or later"


def _is_recent(card: torch.device) -> bool:
    if not torch.compiler.is_compiling() and card in _recent_cards:
        return True
    is_recent = not torch.version.hip and torch.cuda.get_device_capability(card) >= (8, 0)
    if is_recent and not torch.compiler.is_compiling():
        _recent_cards.add(card)
    return is_recent


@cache
def launchers(op: str, backend: str) -> ModuleType:
    """The module that runs `op` on `backend`. Triton is imported only when it is first needed."""
    return import_module(f"fastops.{op}.{'gpu' if backend == 'triton' else backend}")
