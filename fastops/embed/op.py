"""`patch_embed`: operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose, launchers
from ..checks import check_lengths, check_operands
from ..precision import autocast_dtype, cast
from ..registration import register
from ..shapes import contiguous
from ..sphere.table import Barycentric
from . import reference
from .checks import Gather, check_indices, check_shapes, check_sources, check_types

MOST_ELEMENTS = 2**29  # in a sample, a table or the patches: their offsets take 32 bits


def patch_embed(
    x: Tensor,
    patches: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    tables: Barycentric | None = None,
    choice: Tensor | None = None,
) -> Tensor:
    """Project each patch of a surface: (batch, channels, vertices) to (batch, patches, dim).

    `patches` is (patches, patch vertices). A patch is flattened with the channel varying fastest,
    so `weight` is (dim, patch vertices * channels). With `tables`, `x` is resampled inside the
    gather and `patches` indexes their target vertices; `choice`, (batch,), picks one of a stack of
    tables for each sample. Under autocast the result has autocast's type, as that of `linear` does.
    """
    check_sources(x, patches, tables, choice)
    check_types(x, weight, bias)
    if (backend := choose(x)) == "reference":  # otherwise the operator makes these checks
        check_shapes(x, patches, weight, bias, tables, choice)
        check_indices(x, patches, tables, choice)
        return reference.patch_embed(x, patches, weight, bias, tables, choice)
    taps = (None, None) if tables is None else (tables.indices, tables.weights)
    weight, bias = cast(weight, torch.float32), None if bias is None else cast(bias, torch.float32)
    return _embed(x, patches, *taps, choice, weight, bias, autocast_dtype(x) or x.dtype, backend)


def _tables(taps: Tensor | None, tap_weights: Tensor | None) -> Barycentric | None:
    return None if taps is None or tap_weights is None else Barycentric(taps, tap_weights)


def _gather(
    x: Tensor, patches: Tensor, tables: Barycentric | None, choice: Tensor | None
) -> Gather:
    check_indices(x, patches, tables, choice)
    (batch, channels, vertices), (count, size) = x.shape, patches.shape
    check_lengths("a patch's features", [channels * size])
    if batch * count > MOST_ELEMENTS:
        raise ValueError(f"a batch may have at most {MOST_ELEMENTS:,} patches; split it")
    targets = 0 if tables is None else tables.indices.shape[-2]
    if max(channels * vertices, 3 * targets, channels * count * size) > MOST_ELEMENTS:
        raise ValueError(f"a sample, its patches or a table has over {MOST_ELEMENTS:,} numbers")
    if tables is None:
        return Gather(patches.contiguous(), None, None, None)
    taps, weights = (each.reshape(-1, targets, 3).contiguous() for each in tables[:2])
    choice = taps.new_zeros(batch) if choice is None else choice.contiguous()
    return Gather(patches.contiguous(), taps, cast(weights, torch.float32), choice)


def _empty_tokens(
    x: Tensor,
    patches: Tensor,
    taps: Tensor | None,
    tap_weights: Tensor | None,
    choice: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    backend: str,
) -> Tensor:
    check_shapes(x, patches, weight, bias, _tables(taps, tap_weights), choice)
    return x.new_empty((x.shape[0], patches.shape[0], weight.shape[0]), dtype=dtype)


def _patch_embed(
    x: Tensor,
    patches: Tensor,
    taps: Tensor | None,
    tap_weights: Tensor | None,
    choice: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    backend: str,
) -> Tensor:
    out = _empty_tokens(x, patches, taps, tap_weights, choice, weight, bias, dtype, backend)
    gather = _gather(x, patches, _tables(taps, tap_weights), choice)
    if not (x.numel() and out.numel()):
        return out.zero_() if bias is None else out.copy_(bias)
    launchers("embed", backend).embed(x, gather, weight.contiguous(), contiguous(bias), out)
    return out


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.backend = inputs[-1]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, patches, taps, tap_weights, choice, weight = saved = ctx.saved_tensors
    for_x, for_weight, for_bias = (ctx.needs_input_grad[i] for i in (0, 5, 6))
    # Shared vertices add atomically on a GPU, in an order that changes from run to run.
    by_torch = ctx.backend == "triton" and torch.are_deterministic_algorithms_enabled()
    grad_x, grad_weight = _gradients(*saved, grad, for_x and not by_torch, for_weight, ctx.backend)
    if for_x and by_torch:
        tables = _tables(taps, tap_weights)
        pull = torch.func.vjp(
            lambda x: reference.gather_patches(x, patches, tables, choice), x.float()
        )[1]
        (grad_x,) = pull((grad.float() @ weight).float())
    grad_bias = grad.sum((0, 1), dtype=torch.float32) if for_bias else None
    grad_x, grad_weight = grad_x if for_x else None, grad_weight if for_weight else None
    return grad_x, None, None, None, None, grad_weight, grad_bias, None, None


def _empty_gradients(
    x: Tensor,
    patches: Tensor,
    taps: Tensor | None,
    tap_weights: Tensor | None,
    choice: Tensor | None,
    weight: Tensor,
    grad: Tensor,
    for_x: bool,
    for_weight: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """In float32. One that is not asked for is empty."""
    check_shapes(x, patches, weight, None, _tables(taps, tap_weights), choice)
    check_operands(x, grad=(grad, (x.shape[0], patches.shape[0], weight.shape[0])))
    grad_x = x.new_empty(x.shape if for_x else 0, dtype=torch.float32)
    return grad_x, grad_x.new_empty(weight.shape if for_weight else 0)


def _patch_embed_backward(
    x: Tensor,
    patches: Tensor,
    taps: Tensor | None,
    tap_weights: Tensor | None,
    choice: Tensor | None,
    weight: Tensor,
    grad: Tensor,
    for_x: bool,
    for_weight: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    grad_x, grad_weight = _empty_gradients(
        x, patches, taps, tap_weights, choice, weight, grad, for_x, for_weight, backend
    )
    gather = _gather(x, patches, _tables(taps, tap_weights), choice)
    if not (x.numel() and grad.numel()):
        return grad_x.zero_(), grad_weight.zero_()
    wanted = grad_x if for_x else None, grad_weight if for_weight else None
    launchers("embed", backend).embed_backward(x, gather, weight.contiguous(), grad, *wanted)
    return grad_x, grad_weight


_embed = register(_patch_embed, _empty_tokens, _context, _backward)
_gradients = register(_patch_embed_backward, _empty_gradients)
