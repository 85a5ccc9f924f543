"""What this machine can do, and how time and memory are read off it."""

import ctypes
import platform
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fastops import native
from fastops_cli.allocator import GLIBC

SECONDS_A_RATE = 1.0


def seconds(run: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    run()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def with_peak_bytes(run: Callable[[], Tensor], device: str) -> tuple[Tensor, int | None]:
    """The result, and the most memory that `run` adds, native scratch included."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return run(), torch.cuda.max_memory_allocated() - before
    if not GLIBC:
        return run(), None

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmHWM")
    return run(), max(0, _status("VmHWM") - before)


def resident_bytes() -> int:
    return _status("VmRSS") if GLIBC else 0


def _status(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


@dataclass(frozen=True)
class Limits:
    flops: float
    bandwidth: float

    def floor(self, flops: float, traffic: float) -> float:
        return max(flops / self.flops, traffic / self.bandwidth)


def limits(device: str) -> Limits:
    return _limits(device, torch.get_num_threads())


@cache
def _limits(device: str, threads: int) -> Limits:
    """The best rates that torch's libraries reach here on a product and on a large sum."""

    def best(run: Callable[[], object]) -> float:
        times: list[float] = []
        while len(times) < 10 or sum(times) < SECONDS_A_RATE:
            times.append(seconds(run, device))
        return min(times)

    def rate(side: int) -> float:
        square = torch.randn(side, side, device=device)
        product = best(lambda: square @ square)
        if device == "cuda":
            # Float32 accuracy takes three TF32 products, each at half the rate of float16.
            half = square.half()
            product = min(product, 6 * best(lambda: half @ half))
        elif torch.backends.mkldnn.is_available():
            blocked = square.to_mkldnn()
            product = min(product, best(lambda: torch.nn.functional.linear(blocked, blocked)))
        return 2 * side**3 / product

    # A large product fills many cores; a small one fits between a shared machine's other work.
    flops = max(map(rate, [8192] if device == "cuda" else [384, 1536]))
    large = torch.ones(2**29 if device == "cuda" else 2**27, device=device)
    return Limits(flops, large.nbytes / best(large.sum))


def describe(device: str) -> str:
    if device == "cuda":
        name = torch.cuda.get_device_name()
    else:
        info = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
        kernels = native.variant() if native.VARIANTS else "no C++"
        name = f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} threads"
        name += f", {kernels} kernels, {torch.backends.cpu.get_cpu_capability()} in torch"
    rates = limits(device)
    return (
        f"{name}, torch {torch.__version__}: "
        f"{rates.flops / 1e9:.0f} GFLOP/s, {rates.bandwidth / 1e9:.0f} GB/s"
    )
