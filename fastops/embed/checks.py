"""Checks of `patch_embed`'s arguments."""

from typing import NamedTuple

from torch import Tensor

from ..checks import check_floating, check_same_device
from ..indices import check_integers, check_range
from ..precision import types_agree
from ..sphere.table import Barycentric, check_table


class Gather(NamedTuple):
    """Checked and contiguous, as the launchers take it. Tables are stacked, and have a choice."""

    patches: Tensor
    taps: Tensor | None
    tap_weights: Tensor | None
    choice: Tensor | None


def check_shapes(
    x: Tensor,
    patches: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    tables: Barycentric | None,
    choice: Tensor | None,
) -> None:
    check_surface(x)
    check_patches(patches)
    _check_projection(x, patches, weight, bias)
    if tables is not None:
        _check_resampling(x, tables, choice)
    elif choice is not None:
        raise ValueError("choice picks among stacked tables; pass tables too, or leave choice out")


def check_indices(
    x: Tensor, patches: Tensor, tables: Barycentric | None, choice: Tensor | None
) -> None:
    check_range("patches", patches, x.shape[2] if tables is None else tables.indices.shape[-2])
    if tables is not None:
        check_range("tables.indices", tables.indices, x.shape[2], "vertices in x")
        if choice is not None:
            check_range("choice", choice, tables.indices.shape[0], "tables")


def check_sources(
    x: Tensor, patches: Tensor, tables: Barycentric | None, choice: Tensor | None
) -> None:
    """What the operator cannot report: the call to it would fail first, or hide the mistake."""
    check_surface(x)
    check_integers("patches", patches)
    if choice is not None:
        check_integers("choice", choice)
    if tables is not None:
        check_table(tables, x.shape[2])
        if tables.weights.requires_grad:
            raise ValueError("tables get no gradient; use tables.weights.detach()")


def check_types(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, each in (("weight", weight), ("bias", x if bias is None else bias)):
        check_floating(name, each)
        if not types_agree(x, each):
            raise TypeError(f"x is {x.dtype} but {name} is {each.dtype}; use .to(dtype) on one")


def check_surface(x: Tensor) -> None:
    check_floating("x", x)
    if x.ndim != 3:
        raise ValueError(
            f"x must be (batch, channels, vertices), not {tuple(x.shape)}; "
            "give a single surface a batch with x[None]"
        )


def check_patches(patches: Tensor) -> None:
    check_integers("patches", patches)
    if patches.ndim != 2 or patches.numel() == 0:
        raise ValueError(
            f"patches must be (patches, patch vertices) and not empty, not {tuple(patches.shape)}"
        )


def _check_projection(x: Tensor, patches: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    parameters = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    for name, each in parameters.items():
        check_floating(name, each)
    check_same_device(x=x, patches=patches, **parameters)
    shape, channels, size = tuple(weight.shape), x.shape[1], patches.shape[1]
    if len(shape) != 2 or shape[1] != size * channels:
        raise ValueError(
            f"weight must be (dim, {size * channels}) for {channels} channels and "
            f"{size} vertices a patch, not {shape}"
        )
    if bias is not None and bias.shape != shape[:1]:
        raise ValueError(f"bias must be ({shape[0]},), not {tuple(bias.shape)}")


def _check_resampling(x: Tensor, tables: Barycentric, choice: Tensor | None) -> None:
    check_table(tables, x.shape[2])
    indices, weights = tables.indices, tables.weights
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
