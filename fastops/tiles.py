"""What all Triton kernels share: tile access, products and SELU."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .checks import LONGEST_AXIS
from .launch import IS_TRITON_3_6

SELU_SCALE = tl.constexpr(1.0507009873554805)
SELU_FLOOR = tl.constexpr(1.7580993408473766)  # scale * alpha
LOG2_E = tl.constexpr(1.4426950408889634)
# Where it can prove no axis contiguous, Triton 3.9 puts threads along the last and 3.6 the first.
FIRST_AXIS_LEADS = tl.constexpr(IS_TRITON_3_6)


def tileable(x: Tensor) -> Tensor:
    """`x`, or a copy of it if offsets within a tile of its last two axes could overflow."""
    return x if max(x.stride()[-2:]) <= LONGEST_AXIS else x.contiguous()


def matrices(x: Tensor) -> tuple[Any, ...]:
    """The layout of a stack of matrices: (rows, columns, every stride)."""
    shape = x.shape
    return shape[-2], shape[-1], *x.stride()


@triton.jit
def span(start: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """Indices in 64 bits, so that no offset made from them overflows."""
    return start + tl.arange(0, size).to(tl.int64)


@triton.jit
def matrix_at(address: tl.tensor, layout: tl.tuple) -> tl.tuple:
    return address, layout[0], layout[1], layout[2], layout[3]


@triton.jit
def tile_at(
    matrix: tl.tuple, row: int, column: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask of a tile of (address, rows, columns, row stride, column stride).

    The corner is found in 64 bits. Offsets from it take 32, which `tileable` makes safe.
    """
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    corner = matrix[0] + tl.cast(row, tl.int64) * matrix[3] + tl.cast(column, tl.int64) * matrix[4]
    rows_left, columns_left = (
        tl.cast(matrix[1] - row, tl.int32),
        tl.cast(matrix[2] - column, tl.int32),
    )
    return corner + (i * matrix[3] + j * matrix[4]), (i < rows_left) & (j < columns_left)


@triton.jit
def load_tile(
    matrix: tl.tuple, row: int, column: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """A tile as float32, with zeros beyond the matrix's edges."""
    places, inside = tile_at(matrix, row, column, ROWS, COLUMNS)
    return tl.load(places, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def store_tile(matrix: tl.tuple, row: int, column: int, tile: tl.tensor) -> None:
    places, inside = tile_at(matrix, row, column, tile.shape[0], tile.shape[1])
    tl.store(places, tile, mask=inside)


@triton.jit
def for_access(x: tl.tensor) -> tl.tensor:
    """Its own inverse. Threads that load or store this take neighbours along x's second axis."""
    if not FIRST_AXIS_LEADS:
        turned = x
    elif len(x.shape) == 2:
        turned = x.T
    else:
        turned = x.permute(1, 0, 2)
    return turned


@triton.jit
def gather(places: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return for_access(tl.load(for_access(places), mask=for_access(inside), other=0))


@triton.jit
def scatter(places: tl.tensor, tile: tl.tensor, inside: tl.tensor) -> None:
    tl.store(for_access(places), for_access(tile), mask=for_access(inside))


@triton.jit
def pieces(x: tl.tensor, EXACT: tl.constexpr) -> tl.tuple:
    """x rounded to TF32's eleven bits, and if EXACT the rest."""
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    # Rounding carries out of a NaN. The rest still holds it, but may not be there.
    return (high, x - high) if EXACT else (tl.where(x == x, high, x),)


@triton.jit
def dealt(x: tl.tensor) -> tl.tensor:
    """Each eight columns as 0 2 4 6 1 3 5 7, which makes a product a factor in the same threads."""
    return x.reshape(x.shape[0], x.shape[1] // 8, 4, 2).permute(0, 1, 3, 2).reshape(x.shape)


@triton.jit
def transposed(x: tl.tuple) -> tl.tuple:
    return (x[0].T, x[1].T) if len(x) == 2 else (x[0].T,)


@triton.jit
def multiply(left: tl.tuple, right: tl.tuple, total: tl.tensor = None) -> tl.tensor:
    """The product of two tiles in pieces, on tensor cores.

    Those round their sums toward zero, so a long sum must be kept outside, not passed as `total`.
    """
    if len(left) == 2:
        total = tl.dot(left[1], right[0], total, input_precision="tf32")
    if len(right) == 2:
        total = tl.dot(left[0], right[1], total, input_precision="tf32")
    return tl.dot(left[0], right[0], total, input_precision="tf32")


@triton.jit
def product(left: tl.tensor, right: tl.tensor, EXACT: tl.constexpr) -> tl.tensor:
    return multiply(pieces(left, EXACT), pieces(right, EXACT))


@triton.jit
def selu(x: tl.tensor) -> tl.tensor:
    # exp(x) - 1 would cancel near zero, where most attention scores are. This fit is within 1e-7.
    ratio = x * (0.87904023 + x * (0.29283535 + x * (0.07215676 + x * 0.01196845))) + SELU_FLOOR
    far_below = tl.exp2(x * LOG2_E) * SELU_FLOOR - SELU_FLOOR
    return tl.where(x > -0.5, x * tl.where(x > 0, SELU_SCALE, ratio), far_below)


@triton.jit
def selu_slope(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, SELU_SCALE, tl.exp2(x * LOG2_E) * SELU_FLOOR)
