"""Which floating-point type is used where.

Arithmetic is float32 (float64 for float64 input) whatever type the volumes are stored in: an
unscaled transform and the attention scores overflow float16, and scaled ones underflow it.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

CPU_MULTIPLIES_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast asks for on this tensor's device, if it is on."""
    # Naming a device is slow.
    is_known = tensor.is_cpu or tensor.is_cuda
    if is_known and not (torch.compiler.is_compiling() or torch._C._is_any_autocast_enabled()):
        return None
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return None
    return torch.get_autocast_dtype(device)


def types_agree(x: Tensor, parameter: Tensor) -> bool:
    """Whether they have one type, or two that autocast may mix."""
    dtypes = x.dtype, parameter.dtype
    return x.dtype == parameter.dtype or (
        torch.float64 not in dtypes and autocast_dtype(x) is not None
    )


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    if autocast_dtype(tensor) is None:
        return nullcontext()
    return torch.autocast(tensor.device.type, enabled=False)


def is_slow_on_cpu(dtype: torch.dtype | None) -> bool:
    """Without instructions for a type, torch's products take up to twenty times float32's time."""
    return dtype == torch.float16 or (dtype == torch.bfloat16 and not CPU_MULTIPLIES_BFLOAT16)


def without_slow_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Keeps what is computed from a float32 tensor in float32, where that is the faster."""
    is_slow = tensor.is_cpu and is_slow_on_cpu(autocast_dtype(tensor))
    return without_autocast(tensor) if is_slow and tensor.dtype == torch.float32 else nullcontext()


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)` without the cost of a call into torch when there is nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def working_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def function_dtype(tensor: Tensor) -> torch.dtype:
    """What a function returns. Autocast gives float32, as it does for torch's FFTs and sums."""
    return tensor.dtype if autocast_dtype(tensor) is None else working_dtype(tensor)


def layer_dtype(tensor: Tensor) -> torch.dtype:
    """What a layer returns. Attention is cubic in its input, which only bfloat16 has range for."""
    if autocast_dtype(tensor) == torch.bfloat16 and tensor.dtype != torch.float64:
        return torch.bfloat16
    return function_dtype(tensor)
