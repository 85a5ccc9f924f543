"""`patch_embed` and the checks on its arguments."""

import torch
from torch import Tensor

from ..checks import check_floating, check_same_device
from ..precision import autocast_dtype
from ..sphere.resample import Barycentric
from . import reference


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
    so `weight` is (dim, patch vertices * channels). With `tables`, `x` is resampled first and
    `patches` indexes their target vertices; `choice`, (batch,), picks one of a stack of tables for
    each sample. Autocast treats the call as it does `linear`.
    """
    check_surface(x)
    check_patches(patches)
    _check_projection(x, patches, weight, bias)
    if tables is not None:
        check_tables(tables)
        _check_resampling(x, tables, choice)
    elif choice is not None:
        raise ValueError("choice picks among stacked tables; pass tables too, or leave choice out")
    check_range("patches", patches, x.shape[2] if tables is None else tables.indices.shape[-2])
    return reference.patch_embed(x, patches, weight, bias, tables, choice)


def check_surface(x: Tensor) -> None:
    check_floating("x", x)
    if x.ndim != 3:
        raise ValueError(
            f"x must be (batch, channels, vertices), not {tuple(x.shape)}; "
            "give a single surface a batch with x[None]"
        )


def check_integers(name: str, indices: Tensor) -> None:
    if not isinstance(indices, Tensor):
        raise TypeError(
            f"{name} must be a tensor, not {type(indices).__name__}; use torch.as_tensor({name})"
        )
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {indices.dtype}; use .long()")


def check_patches(patches: Tensor) -> None:
    check_integers("patches", patches)
    if patches.ndim != 2 or patches.numel() == 0:
        raise ValueError(
            f"patches must be (patches, patch vertices) and not empty, not {tuple(patches.shape)}"
        )


def check_tables(tables: Barycentric) -> None:
    if not isinstance(tables, Barycentric):
        raise TypeError(
            f"tables must be a Barycentric(indices, weights), not {type(tables).__name__}"
        )
    indices, weights = tables
    check_integers("tables.indices", indices)
    check_floating("tables.weights", weights)
    if indices.shape != weights.shape or indices.ndim not in (2, 3) or indices.shape[-1] != 3:
        raise ValueError(
            "a table's indices and weights must both be (target vertices, 3), or (tables, target "
            f"vertices, 3), not {tuple(indices.shape)} and {tuple(weights.shape)}"
        )
    if weights.requires_grad:
        raise ValueError("tables get no gradient; use tables.weights.detach()")


def check_range(name: str, indices: Tensor, count: int, counted: str = "vertices") -> None:
    if indices.numel() == 0 or indices.is_meta or torch.jit.is_tracing():
        return
    low, high = torch.aminmax(indices)
    if torch.compiler.is_compiling():  # a graph cannot branch on values
        torch._assert_async((low >= 0) & (high < count), f"{name} has an index out of range")
    elif low < 0 or high >= count:
        raise IndexError(
            f"{name} runs from {int(low)} to {int(high)}, but there are {count} {counted}; "
            f"indices must be from 0 to {count - 1}"
        )


def _check_projection(x: Tensor, patches: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    parameters = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    for name, each in parameters.items():
        check_floating(name, each)
        mixable = torch.float64 not in (x.dtype, each.dtype) and autocast_dtype(x) is not None
        if each.dtype != x.dtype and not mixable:
            raise TypeError(f"x is {x.dtype} but {name} is {each.dtype}; use .to(dtype) on one")
    check_same_device(x=x, patches=patches, **parameters)
    if weight.ndim != 2 or weight.shape[1] != patches.shape[1] * x.shape[1]:
        raise ValueError(
            f"weight must be (dim, {patches.shape[1] * x.shape[1]}) for {x.shape[1]} channels and "
            f"{patches.shape[1]} vertices a patch, not {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must be ({weight.shape[0]},), not {tuple(bias.shape)}")


def _check_resampling(x: Tensor, tables: Barycentric, choice: Tensor | None) -> None:
    indices, weights = tables
    check_same_device(x=x, table_indices=indices, table_weights=weights)
    if (indices.ndim == 3) != (choice is not None):
        raise ValueError(
            "stacked tables need choice, with one table's number for each sample, and a single "
            f"table takes none; these tables are {tuple(indices.shape)}"
        )
    if choice is not None:
        check_integers("choice", choice)
        check_same_device(x=x, choice=choice)
        if choice.shape != x.shape[:1]:
            raise ValueError(
                f"choice must be ({x.shape[0]},), one table a sample, not {tuple(choice.shape)}"
            )
        check_range("choice", choice, indices.shape[0], "tables")
    check_range("tables.indices", indices, x.shape[2], "vertices in x")
