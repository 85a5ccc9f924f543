"""Triton kernels of the patch embedding. Its gathered matrix exists only as tiles in registers.

A row of that matrix is one patch of one sample; a feature is one channel of one patch vertex. A
surface is (address, batch, channels, vertices, three strides), and `patches` is (address, count,
size). `tables` is (taps or None, their weights, each sample's choice, tables, target vertices).
Indices have been checked; the masks on them keep even a wrong one from a stray access.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, matrix_at, multiply, pieces, product, store_tile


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
    if tables[0] is None:
        inside &= _in_range(vertices, x[3])
        tile = tl.load(channels + vertices.to(tl.int64) * x[6], inside, other=0.0).to(tl.float32)
    else:
        tile = tl.zeros(vertices.shape, tl.float32)
        for tap in tl.static_range(3):
            sources, weights = _tap(tables, rows // patches[1], vertices, inside, tap)
            used = (weights != 0) & _in_range(sources, x[3])
            values = tl.load(channels + sources.to(tl.int64) * x[6], mask=used, other=0.0)
            tile += weights * values.to(tl.float32)
    return tile


@triton.jit
def embed_patches(
    surface: tl.tensor,
    vertices: tl.tensor,
    taps: tl.tensor,
    tap_weights: tl.tensor,
    choice: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    layout: tl.tuple,
    sizes: tl.tuple,
    dims: int,
    count: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    x, patches = (surface,) + layout, (vertices, sizes[0], sizes[1])  # noqa: RUF005
    tables = taps, tap_weights, choice, sizes[2], sizes[3]
    across = tl.cdiv(dims, WIDE + NARROW)
    row, dim = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * (WIDE + NARROW)
    matrix, tokens = (weight, dims, count, count, 1), (out, x[1] * patches[1], dims, dims, 1)
    wide = tl.zeros((ROWS, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((ROWS, NARROW), tl.float32)
    for f in range(0, count, FEATURES):
        tile = _gather(x, patches, tables, row + tl.arange(0, ROWS), f + tl.arange(0, FEATURES))
        left = pieces(tile, EXACT)
        wide += multiply(left, pieces(load_tile(matrix, dim, f, WIDE, FEATURES).T, EXACT))
        if NARROW:
            rest = load_tile(matrix, dim + WIDE, f, NARROW, FEATURES)
            narrow += multiply(left, pieces(rest.T, EXACT))
    _store_biased(tokens, row, dim, wide, bias)
    if NARROW:
        _store_biased(tokens, row, dim + WIDE, narrow, bias)


@triton.jit
def _store_biased(out: tl.tuple, row: int, dim: int, tile: tl.tensor, bias: tl.tensor) -> None:
    if bias is not None:
        tile += load_tile((bias, 1, out[2], 0, 1), 0, dim, 1, tile.shape[1])
    store_tile(out, row, dim, tile)


@triton.jit
def embed_weight_gradient(
    surface: tl.tensor,
    vertices: tl.tensor,
    taps: tl.tensor,
    tap_weights: tl.tensor,
    choice: tl.tensor,
    tokens: tl.tensor,
    sums: tl.tensor,
    layout: tl.tuple,
    sizes: tl.tuple,
    grad_layout: tl.tuple,
    rows_per_part: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """`sums` is (parts, dim, features)."""
    x, patches = (surface,) + layout, (vertices, sizes[0], sizes[1])  # noqa: RUF005
    tables = taps, tap_weights, choice, sizes[2], sizes[3]
    grad, program, count = matrix_at(tokens, grad_layout), tl.program_id(0), patches[2] * x[2]
    down, across = tl.cdiv(grad[2], WIDE + NARROW), tl.cdiv(count, FEATURES)
    dim, f = program // across % down * (WIDE + NARROW), program % across * FEATURES
    part = program // across // down
    wide = tl.zeros((FEATURES, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((FEATURES, NARROW), tl.float32)
    start = part * rows_per_part
    for row in range(start, tl.minimum(start + rows_per_part, grad[1]), ROWS):
        tile = _gather(x, patches, tables, row + tl.arange(0, ROWS), f + tl.arange(0, FEATURES))
        left = pieces(tile.T, EXACT)
        wide += multiply(left, pieces(load_tile(grad, row, dim, ROWS, WIDE), EXACT))
        if NARROW:
            narrow += multiply(left, pieces(load_tile(grad, row, dim + WIDE, ROWS, NARROW), EXACT))
    matrix = sums + part.to(tl.int64) * grad[2] * count, count, grad[2], 1, count
    store_tile(matrix, f, dim, wide)
    if NARROW:
        store_tile(matrix, f, dim + WIDE, narrow)


@triton.jit
def embed_surface_gradient(
    surface: tl.tensor,
    vertices: tl.tensor,
    taps: tl.tensor,
    tap_weights: tl.tensor,
    choice: tl.tensor,
    tokens: tl.tensor,
    weight: tl.tensor,
    layout: tl.tuple,
    sizes: tl.tuple,
    grad_layout: tl.tuple,
    count: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    DIMS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """Adds to `surface`, which is contiguous."""
    x, patches = (surface,) + layout, (vertices, sizes[0], sizes[1])  # noqa: RUF005
    tables = taps, tap_weights, choice, sizes[2], sizes[3]
    grad, across = matrix_at(tokens, grad_layout), tl.cdiv(count, FEATURES)
    row, f = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * FEATURES
    total = tl.zeros((ROWS, FEATURES), tl.float32)
    for dim in range(0, grad[2], DIMS):
        factors = load_tile((weight, grad[2], count, count, 1), dim, f, DIMS, FEATURES)
        total += product(load_tile(grad, row, dim, ROWS, DIMS), factors, EXACT)

    rows = row + tl.arange(0, ROWS)
    channels, targets, inside = _locate(x, patches, rows, f + tl.arange(0, FEATURES))
    if taps is None:
        inside &= _in_range(targets, x[3])
        tl.atomic_add(channels + targets, total, mask=inside, sem="relaxed")
    else:
        for tap in tl.static_range(3):
            sources, weights = _tap(tables, rows // patches[1], targets, inside, tap)
            used = (weights != 0) & _in_range(sources, x[3])
            tl.atomic_add(channels + sources, weights * total, mask=used, sem="relaxed")
