"""Starts Triton kernels. Many are so short that Triton's lookup of them would count."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from .shapes import tile_side

IS_TRITON_3_6 = triton.__version__.startswith("3.6.")


class Team(NamedTuple):
    """A program's warps, and how many turns of a loop have their loads in flight."""

    warps: int = 4
    stages: int = 1
    registers: int = 255  # left to itself, ptxas spills a little to fit more programs

    def options(self) -> dict[str, int]:
        named = dict(zip(("num_warps", "num_stages", "maxnreg"), self, strict=True))
        return named | {"enable_fp_fusion": True}  # off by default from Triton 3.10


def launch(kernel: Any, programs: int, team: Team, arrays: tuple[Any, ...], *numbers: Any) -> None:
    """Run a one-dimensional grid on the current stream of the first array's device.

    The kernel takes `arrays`, each a tensor, None or a tuple of tensors, and then `numbers`.
    """
    device = arrays[0].get_device()
    if device < 0:  # the interpreter
        _through_triton(kernel, programs, team, *arrays, *numbers)
        return
    if device != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return launch(kernel, programs, team, arrays, *numbers)
    kinds: list[Any] = []
    addresses = _addresses(arrays, kinds)
    if known := _compiled(kernel.fn, device, team, numbers, *kinds):
        # As JITFunction.run starts it, but with no launch hooks and so no metadata for them.
        binary, stream = known[0], torch._C._cuda_getCurrentRawStream(device)
        start = programs, 1, 1, stream, binary.function, binary.packed_metadata, None, None, None
        binary.run(*start, *addresses, *numbers)
    elif binary := _through_triton(kernel, programs, team, *arrays, *numbers):
        known.append(binary)


def _through_triton(kernel: Any, programs: int, team: Team, *arguments: Any) -> Any:
    with sound_assembler():
        return kernel[(programs,)](*arguments, **team.options())


@contextmanager
def sound_assembler() -> Iterator[None]:
    """Triton 3.6's ptxas 12.8 miscompiles some of Hopper's products. It also ships a sound 12.9."""
    if not IS_TRITON_3_6:
        yield
        return
    with triton.knobs.nvidia.scope():
        triton.knobs.nvidia.ptxas = triton.knobs.nvidia.ptxas_blackwell.path
        yield


@lru_cache(maxsize=2048)
def _compiled(*call: Any) -> list[Any]:
    """A place for the compiled kernel of calls that agree in all but their addresses."""
    return []


def _addresses(arrays: tuple[Any, ...], kinds: list[Any]) -> tuple[Any, ...]:
    """`kinds` gets what Triton compiles in of each tensor: its type, and whether it is aligned."""
    addresses: list[Any] = []
    for each in arrays:
        if each is None:
            addresses.append(None)
            kinds.append(None)
        elif type(each) is tuple:
            kinds.append(len(each))
            addresses.append(_addresses(each, kinds))
        else:
            addresses.append(address := each.data_ptr())
            kinds += each.dtype, address % 16
    return tuple(addresses)


def is_exact(dtype: torch.dtype = torch.float32) -> bool:
    """Whether products must have float32's accuracy, and not only TF32's."""
    # What torch.backends.cuda.matmul.fp32_precision reads, at a fifth of the cost.
    allowed = torch._C._get_fp32_precision_getter("cuda", "matmul")
    return dtype == torch.float32 and allowed != "tf32"


def cdiv(count: int, size: int) -> int:
    """Triton's own takes microseconds."""
    return -(-count // size)


@cache
def two_tiles(width: int, most: int) -> tuple[int, int]:
    """Sides of a wide tile and a narrow one, or 0, so that 96 is not padded to a power of two."""
    share = cdiv(width, cdiv(width, most))
    wide = tile_side(share) // 2
    narrow = tile_side(max(share - wide, 1))
    return (wide, narrow) if narrow < wide else (2 * wide, 0)


def multiprocessors(like: Tensor) -> int:
    return _multiprocessors(like.get_device())


@cache
def _multiprocessors(device: int) -> int:
    if device < 0:
        return 2  # enough for the interpreter to take the paths that split work
    return torch.cuda.get_device_properties(device).multi_processor_count
