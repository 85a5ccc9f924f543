"""Triton kernels of the patch embedding. Its gathered matrix exists only as tiles in registers.

A row of that matrix is one patch of one sample; a feature is one channel of one patch vertex. A
surface is (address, batch, channels, vertices, three strides), and `patches` is (address, count,
size). `tables` is None or (taps, their weights, each sample's choice, tables, target vertices).
Indices have been checked; the masks on them keep even a wrong one from a stray access.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, store_tile


@triton.jit
def _locate(
    x: tl.tuple, patches: tl.tuple, rows: tl.tensor, features: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile's channels in x, its entries of the patch table, and its mask."""
    sample, channel = (rows // patches[1]).to(tl.int64), (features % x[2]).to(tl.int64)
    inside = (sample < x[1])[:, None] & (features < patches[2] * x[2])[None, :]
    entries = (rows % patches[1] * patches[2])[:, None] + (features // x[2])[None, :]
    vertices = tl.load(patches[0] + entries, mask=inside, other=0).to(tl.int32)
    return x[0] + sample[:, None] * x[4] + channel[None, :] * x[5], vertices, inside


@triton.jit
def _in_range(indices: tl.tensor, count: int) -> tl.tensor:
    return (indices >= 0) & (indices < count)


@triton.jit
def _tap(
    tables: tl.tuple, samples: tl.tensor, targets: tl.tensor, inside: tl.tensor, tap: int
) -> tuple[tl.tensor, tl.tensor]:
    """A tap's source vertices and weights. The weight is 0 where the tap must not be read."""
    table = tl.load(tables[2] + samples, mask=tl.max(inside.to(tl.int32), 1) > 0, other=0)
    inside &= _in_range(table, tables[3])[:, None] & _in_range(targets, tables[4])
    places = (table.to(tl.int64) * tables[4] * 3)[:, None] + (targets * 3 + tap)
    vertices = tl.load(tables[0] + places, mask=inside, other=0).to(tl.int32)
    return vertices, tl.load(tables[1] + places, mask=inside, other=0.0)


@triton.jit
def _gather(
    x: tl.tuple, patches: tl.tuple, tables: tl.tuple, rows: tl.tensor, features: tl.tensor
) -> tl.tensor:
    channels, vertices, inside = _locate(x, patches, rows, features)
    if tables is None:
        inside &= _in_range(vertices, x[3])
        tile = tl.load(channels + vertices.to(tl.int64) * x[6], inside, other=0.0).to(tl.float32)
    else:
        tile = tl.zeros(vertices.shape, tl.float32)
        for tap in range(3):
            sources, weights = _tap(tables, rows // patches[1], vertices, inside, tap)
            used = (weights != 0) & _in_range(sources, x[3])
            values = tl.load(channels + sources.to(tl.int64) * x[6], mask=used, other=0.0)
            tile += weights * values.to(tl.float32)
    return tile


@triton.jit
def embed_patches(
    x: tl.tuple,
    patches: tl.tuple,
    tables: tl.tuple,
    weight: tl.tuple,
    bias: tl.tensor,
    out: tl.tuple,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    DIMS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    across = tl.cdiv(weight[1], DIMS)
    row, dim = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * DIMS
    total = tl.zeros((ROWS, DIMS), tl.float32)
    for f in range(0, weight[2], FEATURES):
        tile = _gather(x, patches, tables, row + tl.arange(0, ROWS), f + tl.arange(0, FEATURES))
        factors = load_tile(weight, dim, f, DIMS, FEATURES)
        total = tl.dot(tile, factors.T, total, input_precision=PRECISION)
    if bias is not None:
        total += load_tile((bias, 1, weight[1], 0, 1), 0, dim, 1, DIMS)
    store_tile(out, row, dim, total)


@triton.jit
def embed_weight_gradient(
    x: tl.tuple,
    patches: tl.tuple,
    tables: tl.tuple,
    grad: tl.tuple,
    sums: tl.tensor,
    rows_per_part: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    DIMS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`sums` is (parts, dim, features)."""
    program, count = tl.program_id(0), patches[2] * x[2]
    down, across = tl.cdiv(grad[2], DIMS), tl.cdiv(count, FEATURES)
    part, dim, f = (
        program // across // down,
        program // across % down * DIMS,
        program % across * FEATURES,
    )
    total = tl.zeros((DIMS, FEATURES), tl.float32)
    start = part * rows_per_part
    for row in range(start, tl.minimum(start + rows_per_part, grad[1]), ROWS):
        tile = _gather(x, patches, tables, row + tl.arange(0, ROWS), f + tl.arange(0, FEATURES))
        factors = load_tile(grad, row, dim, ROWS, DIMS)
        total = tl.dot(factors.T, tile, total, input_precision=PRECISION)
    sums += part.to(tl.int64) * grad[2] * count
    store_tile((sums, grad[2], count, count, 1), dim, f, total)


@triton.jit
def embed_surface_gradient(
    grad_x: tl.tuple,
    patches: tl.tuple,
    tables: tl.tuple,
    grad: tl.tuple,
    weight: tl.tuple,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    DIMS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Adds to `grad_x`, which is contiguous."""
    across = tl.cdiv(weight[2], FEATURES)
    row, f = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * FEATURES
    total = tl.zeros((ROWS, FEATURES), tl.float32)
    for dim in range(0, weight[1], DIMS):
        factors = load_tile(weight, dim, f, DIMS, FEATURES)
        total = tl.dot(
            load_tile(grad, row, dim, ROWS, DIMS), factors, total, input_precision=PRECISION
        )

    rows = row + tl.arange(0, ROWS)
    channels, vertices, inside = _locate(grad_x, patches, rows, f + tl.arange(0, FEATURES))
    if tables is None:
        inside &= _in_range(vertices, grad_x[3])
        tl.atomic_add(channels + vertices, total, mask=inside, sem="relaxed")
    else:
        for tap in range(3):
            sources, weights = _tap(tables, rows // patches[1], vertices, inside, tap)
            used = (weights != 0) & _in_range(sources, grad_x[3])
            tl.atomic_add(channels + sources, weights * total, mask=used, sem="relaxed")
