"""Argument checks that all ops share. Each message says what to change."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from .precision import types_agree

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# For a side of a volume, or a feature width. A GPU tile spans up to 256 strides of this length.
LONGEST_AXIS = 2**22
GPU_CHANNELS = 64  # for a Triton program that holds whole channel matrices

Triple = tuple[int, int, int]


def check_floating(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{name} must be a tensor, not {type(tensor).__name__}; use torch.as_tensor({name})"
        )
    if tensor.dtype not in FLOATS:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, not {tensor.dtype}; "
            "convert it with .float()"
        )
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {tensor.layout}; convert it with .to_dense()")


def check_same_device(**tensors: Tensor) -> None:
    first, *others = tensors.values()
    for other in others:
        if other.device != first.device:
            places = ", ".join(f"{name} on {tensor.device}" for name, tensor in tensors.items())
            raise ValueError(f"found {places}; move them to one device with .to(device)")


def check_lengths(what: str, lengths: Sequence[int]) -> None:
    for length in lengths:
        if length > LONGEST_AXIS:
            raise ValueError(f"{what} may be at most {LONGEST_AXIS:,}, not {tuple(lengths)}")


def _is_count(value: object) -> bool:
    return isinstance(value, (Integral, torch.SymInt)) and not isinstance(value, bool)


def check_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not _is_count(count) or count < 1:
            raise ValueError(f"{name} must be a positive integer, not {count!r}")


def triple(name: str, value: int | Sequence[int]) -> Triple:
    """One positive integer for each axis; a single one serves all three."""
    if isinstance(value, (tuple, list)) and len(value) == 3:  # the usual case, ten times sooner
        d, h, w = value
        if type(d) is type(h) is type(w) is int and d > 0 and h > 0 and w > 0:
            return d, h, w
    if type(value) is int and value > 0:
        return value, value, value
    values = tuple(value) if hasattr(value, "__len__") else (value,) * 3  # type: ignore[arg-type]
    if len(values) != 3 or not all(_is_count(each) and each >= 1 for each in values):
        raise ValueError(f"{name} must be a positive integer or three of them, not {value!r}")
    d, h, w = (each if isinstance(each, (int, torch.SymInt)) else int(each) for each in values)
    return d, h, w


def check_operands(like: Tensor, **operands: tuple[Tensor | None, Sequence[int]]) -> None:
    """For operators, which can be called without the public functions: name=(tensor, shape)."""
    device = like.device
    for name, (tensor, shape) in operands.items():
        if tensor is None:
            continue
        check_floating(name, tensor)
        if tensor.shape != tuple(shape) or tensor.device != device:
            raise ValueError(
                f"{name} must be {tuple(shape)} on {like.device}, "
                f"not {tuple(tensor.shape)} on {tensor.device}"
            )


def check_gpu_width(*channels: int) -> None:
    if (most := max(channels)) > GPU_CHANNELS:
        raise ValueError(f"the Triton kernel takes up to {GPU_CHANNELS} channels, not {most}")


def check_exactly(
    like: Tensor, dtype: torch.dtype, *operands: tuple[Tensor | None, tuple[int, ...]]
) -> None:
    """For operators that only other ops call: (tensor, shape), all of one type."""
    device = like.device
    for tensor, shape in operands:
        if tensor is None:
            continue
        if tensor.shape != shape or tensor.dtype != dtype or tensor.device != device:
            raise ValueError(
                f"an operand must be {tuple(shape)} of {dtype} on {device}, "
                f"not {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}"
            )


def check_layer_input(x: Tensor, channels: int, weight: Tensor) -> None:
    """Check a volume against the layer that owns `weight`."""
    check_floating("the input", x)
    if x.ndim != 5 or x.shape[1] != channels:
        raise ValueError(
            f"expected (batch, {channels}, depth, height, width) but got {tuple(x.shape)}; "
            "reshape the input, or build the layer for its channel count"
        )
    if x.device != weight.device:
        check_same_device(input=x, weights=weight)
    if not types_agree(x, weight):
        raise TypeError(
            f"the input is {x.dtype} but the weights are {weight.dtype}; use .to(dtype) on one"
        )
