"""Checks, operators and gradients. Each direction is the other's adjoint.

`weight` is (maps' channels, image's channels, 2, 2, 2), as in both Conv3d and ConvTranspose3d.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..backend import choose, launchers, needs_checks
from ..checks import check_floating, check_lengths, check_operands
from ..precision import cast, without_autocast, working_dtype
from ..recycling import new_map
from ..registration import define, is_only_tracked, may_overwrite, register
from ..shapes import contiguous
from . import heavy, reference

LARGEST_PLANE = 2**31  # a GPU kernel counts the voxels of a halved plane in 32 bits


def halved(shape: Sequence[int]) -> list[int]:
    return [(size + 1) // 2 for size in shape]


def _in_torch(backend: str, weight: Tensor, image: Sequence[int]) -> Any:
    """The module whose functions stand in for the kernels, if any does."""
    if backend == "reference":
        return reference
    return heavy if backend == "cpu" and heavy.is_faster(weight, image) else None


def downsample(image: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    check_lengths("an image's sides", image.shape[2:])
    weight = cast(weight, working_dtype(image))
    bias = cast(bias, weight.dtype)
    backend = choose(image)
    if (forms := _in_torch(backend, weight, [*image.shape])) is None:
        return _down(image, weight, bias, dtype, backend)
    with without_autocast(image):
        return forms.downsample(image.to(weight.dtype), weight, bias).to(dtype)


def upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    total: Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    """The image of these maps, added to `total`, whose memory may be used for the result."""
    check_lengths("an image's sides", shape)
    weight = cast(weight, working_dtype(maps[0]))
    bias = None if bias is None else cast(bias, weight.dtype)
    backend, size = choose(maps[0]), [maps[0].shape[0], weight.shape[1], *shape]
    if (forms := _in_torch(backend, weight, size)) is not None:
        with without_autocast(weight):
            image = forms.upsample([each.to(weight.dtype) for each in maps], weight, bias, shape)
        return (image.contiguous() if total is None else total + image).to(dtype)
    if total is not None and total.dtype == dtype:
        if may_overwrite():
            _up_in_place(total, weight, bias, backend, maps)
            return total
        # Overwriting a view would make autograd copy its gradient.
        if is_only_tracked([total, weight, bias, *maps]) and total._base is None:
            return _TrackedInPlace.apply(weight, bias, total, shape, dtype, backend, *maps)
    return _up(weight, bias, total, shape, dtype, backend, maps)


def _check(image: Sequence[int], weight: Tensor, maps: Sequence[Tensor]) -> None:
    batch, channels, *shape = image
    check_lengths("an image's sides", shape)
    if len(shape) == 3 and shape[1] * shape[2] > LARGEST_PLANE:
        raise ValueError(
            f"a plane may have at most {LARGEST_PLANE:,} voxels, not {tuple(shape[1:])}"
        )
    rows = sum([each.shape[1] for each in maps]) if maps else weight.shape[0]
    check_operands(weight, weight=(weight, (rows, channels, 2, 2, 2)))
    if len(shape) != 3 or weight.dtype != torch.float32:
        raise ValueError("the operator takes five axes and float32 weights")
    for each in maps:
        check_operands(weight, map=(each, (batch, each.shape[1], *halved(shape))))


def _empty_map(
    image: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype, backend: str
) -> Tensor:
    if needs_checks(backend):
        check_floating("image", image)
        _check(image.shape, weight, [])
        check_operands(image, weight=(weight, weight.shape), bias=(bias, weight.shape[:1]))
    return new_map(image, (image.shape[0], weight.shape[0], *halved(image.shape[2:])), dtype)


def _downsample(
    image: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype, backend: str
) -> Tensor:
    out = _empty_map(image, weight, bias, dtype, backend)
    if out.numel():
        run = launchers("strided_conv", backend).downsample
        run(image, weight.contiguous(), bias.contiguous(), out)
    return out


def _down_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.backend = inputs[-1]


def _down_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    image, weight = ctx.saved_tensors
    grad_image = None
    if ctx.needs_input_grad[0]:
        grad_image = _up(weight, None, None, image.shape[2:], image.dtype, ctx.backend, [grad])
    return grad_image, *_gradients(image, weight, False, True, ctx.backend, [grad]), None, None


def _empty_image(
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype,
    backend: str,
    maps: Sequence[Tensor],
) -> Tensor:
    size = (maps[0].shape[0], weight.shape[1], *shape)
    if needs_checks(backend):
        _check(size, weight, maps)
        check_operands(weight, bias=(bias, size[1:2]), addend=(addend, size))
    return weight.new_empty(*size, dtype=dtype)


def _upsample(
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype,
    backend: str,
    maps: Sequence[Tensor],
) -> Tensor:
    image = _empty_image(weight, bias, addend, shape, dtype, backend, maps)
    _launch_upsample(maps, weight, bias, contiguous(addend), image, backend)
    return image


def _check_in_place(
    image: Tensor, weight: Tensor, bias: Tensor | None, backend: str, maps: Sequence[Tensor]
) -> None:
    if needs_checks(backend):
        _check(image.shape, weight, maps)
        check_operands(image, weight=(weight, weight.shape), bias=(bias, image.shape[1:2]))
    if not (maps and image.is_contiguous()):
        raise ValueError("the operator takes at least one map and a contiguous image")


def _upsample_onto(
    image: Tensor, weight: Tensor, bias: Tensor | None, backend: str, maps: Sequence[Tensor]
) -> None:
    _check_in_place(image, weight, bias, backend, maps)
    _launch_upsample(maps, weight, bias, image, image, backend)


def _launch_upsample(
    maps: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    image: Tensor,
    backend: str,
) -> None:
    if image.numel():
        run = launchers("strided_conv", backend).upsample
        run(maps, weight.contiguous(), contiguous(bias), addend, image)


def _up_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, bias, addend, _, _, ctx.backend, maps = inputs
    ctx.save_for_backward(weight, *maps)
    ctx.has_bias, ctx.has_addend = bias is not None, addend is not None


def _up_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    weight, *maps = ctx.saved_tensors
    grad_weight, grad_bias, *grad_maps = _gradients(
        grad, weight, True, ctx.has_bias, ctx.backend, maps
    )
    grad_bias, grad_addend = grad_bias if ctx.has_bias else None, grad if ctx.has_addend else None
    return grad_weight, grad_bias, grad_addend, None, None, None, grad_maps


class _TrackedInPlace(torch.autograd.Function):
    """`_upsample`, written over its addend."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        weight, bias, total, _, _, backend, *maps = inputs
        _upsample_onto(total, weight, bias, backend, maps)
        ctx.mark_dirty(total)
        _up_context(ctx, (*inputs[:6], maps), total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        *others, of_maps = _up_backward(ctx, grad)
        return *others, *of_maps


def _empty_gradients(
    image: Tensor, weight: Tensor, of_maps: bool, biased: bool, backend: str, maps: Sequence[Tensor]
) -> list[Tensor]:
    if needs_checks(backend):
        check_operands(weight, image=(image, image.shape))
        _check(image.shape, weight, maps)
    grad_bias = weight.new_empty(weight.shape[1 if of_maps else 0] if biased else 0)
    grad_maps = [new_map(each, each.shape, each.dtype) for each in maps if of_maps]
    return [weight.new_empty(*weight.shape), grad_bias, *grad_maps]


def _strided_conv_backward(
    image: Tensor, weight: Tensor, of_maps: bool, biased: bool, backend: str, maps: Sequence[Tensor]
) -> list[Tensor]:
    """Of the weight and the bias. With `of_maps`, `image` is the incoming one and theirs follow."""
    grads = _empty_gradients(image, weight, of_maps, biased, backend, maps)
    if not (image.numel() and maps):
        return [each.zero_() for each in grads]
    outputs = grads[0], grads[1] if biased else None, grads[2:]
    launchers("strided_conv", backend).backward(image, weight.contiguous(), maps, *outputs)
    return grads


_down = register(_downsample, _empty_map, _down_context, _down_backward)
_up = register(_upsample, _empty_image, _up_context, _up_backward)
_up_in_place = define(_upsample_onto, _check_in_place, mutates=["image"])
_gradients = register(_strided_conv_backward, _empty_gradients)
