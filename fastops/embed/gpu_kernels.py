"""Triton kernels of the patch embedding. Its gathered matrix exists only in tiles.

A row of that matrix is one patch of one sample; a feature is one channel of one patch vertex. It is
read from a packed copy of the surface, (batch, vertices, channels), so that one access fetches
several channels. `sizes` is (batch, the copy's vertices, patches), and SHAPE is (channels, a
patch's features, channels to an access). `tables` is (taps, their weights, each sample's choice,
tables, target vertices). Indices have been checked; the masks on them keep even a wrong one from a
stray access.
"""

import triton
import triton.language as tl

from ..tiles import (
    for_access,
    gather,
    load_tile,
    matrix_at,
    multiply,
    pieces,
    product,
    span,
    store_tile,
)


@triton.jit
def _in_range(indices: tl.tensor, count: int) -> tl.tensor:
    return (indices >= 0) & (indices < count)


@triton.jit
def _tap(
    tables: tl.tuple, samples: tl.tensor, targets: tl.tensor, inside: tl.tensor, tap: int
) -> tuple[tl.tensor, tl.tensor]:
    """A tap's source vertices and weights. The weight is 0 where the tap must not be read."""
    table = gather(tables[2] + tl.broadcast_to(samples, inside.shape), inside)
    inside &= _in_range(table, tables[3]) & _in_range(targets, tables[4])
    places = table.to(tl.int64) * tables[4] * 3 + (targets * 3 + tap)
    vertices = gather(tables[0] + places, inside).to(tl.int32)
    return vertices, gather(tables[1] + places, inside)


@triton.jit
def pack_surface(
    surface: tl.tensor,
    taps: tl.tensor,
    tap_weights: tl.tensor,
    choice: tl.tensor,
    packed: tl.tensor,
    strides: tl.tuple,
    sources: int,
    targets: int,
    stack: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    VERTICES: tl.constexpr,
) -> None:
    """With taps, it resamples too."""
    program, down, across = tl.program_id(0), tl.cdiv(CHANNELS, SIDE), tl.cdiv(targets, VERTICES)
    sample = (program // down // across).to(tl.int64)
    c = span(program % down * SIDE, SIDE)[:, None]
    v = program // down % across * VERTICES + tl.arange(0, VERTICES)[None, :]
    rows, inside = surface + sample * strides[0] + c * strides[1], (c < CHANNELS) & (v < targets)
    if taps is None:
        tile = tl.load(rows + v.to(tl.int64) * strides[2], mask=inside, other=0.0).to(tl.float32)
    else:
        tables, tile = (taps, tap_weights, choice, stack, targets), 0.0
        for tap in tl.static_range(3):
            vertices, weights = _tap(tables, sample, v, v < targets, tap)
            used = inside & (weights != 0) & _in_range(vertices, sources)
            values = tl.load(rows + vertices.to(tl.int64) * strides[2], mask=used, other=0.0)
            tile += weights * values.to(tl.float32)
    tl.store(packed + (sample * targets + v) * CHANNELS + c, tile, mask=inside)


@triton.jit
def _locate(
    patches: tl.tensor, sizes: tl.tuple, rows: tl.tensor, features: tl.tensor, SHAPE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile's samples, its entries of the patch table, and its mask."""
    samples = (rows // sizes[2]).to(tl.int64)[:, None]
    inside = (samples < sizes[0]) & (features < SHAPE[1])[None, :]
    entries = (rows % sizes[2] * (SHAPE[1] // SHAPE[0]))[:, None] + (features // SHAPE[0])[None, :]
    vertices = gather(patches + entries, inside).to(tl.int32)
    return samples, vertices, inside & _in_range(vertices, sizes[1])


@triton.jit
def _patch_tile(
    packed: tl.tensor,
    patches: tl.tensor,
    sizes: tl.tuple,
    rows: tl.tensor,
    first: int,
    FEATURES: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    features = first + tl.arange(0, FEATURES // SHAPE[2]) * SHAPE[2]
    samples, vertices, inside = _locate(patches, sizes, rows, features, SHAPE)
    runs = ((samples * sizes[1] + vertices) * SHAPE[0] + features % SHAPE[0]) // SHAPE[2]
    places = packed + runs[:, :, None] * SHAPE[2] + tl.arange(0, SHAPE[2])
    return gather(places, inside[:, :, None]).reshape(rows.shape[0], FEATURES)


@triton.jit
def embed_patches(
    packed: tl.tensor,
    patches: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    sizes: tl.tuple,
    SHAPE: tl.constexpr,
    dims: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    across = tl.cdiv(dims, WIDE + NARROW)
    row, dim = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * (WIDE + NARROW)
    matrix = weight, dims, SHAPE[1], SHAPE[1], 1
    tokens = out, sizes[0] * sizes[2], dims, dims, 1
    wide = tl.zeros((ROWS, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((ROWS, NARROW), tl.float32)
    for f in range(0, SHAPE[1], FEATURES):
        tile = _patch_tile(packed, patches, sizes, row + tl.arange(0, ROWS), f, FEATURES, SHAPE)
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
    packed: tl.tensor,
    patches: tl.tensor,
    tokens: tl.tensor,
    sums: tl.tensor,
    sizes: tl.tuple,
    SHAPE: tl.constexpr,
    grad_layout: tl.tuple,
    rows_per_part: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """`sums` is (parts, dim, features)."""
    grad, program, count = matrix_at(tokens, grad_layout), tl.program_id(0), SHAPE[1]
    down, across = tl.cdiv(grad[2], WIDE + NARROW), tl.cdiv(count, FEATURES)
    dim, f = program // across % down * (WIDE + NARROW), program % across * FEATURES
    part = program // across // down
    wide = tl.zeros((FEATURES, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((FEATURES, NARROW), tl.float32)
    start = part * rows_per_part
    for row in range(start, tl.minimum(start + rows_per_part, grad[1]), ROWS):
        tile = _patch_tile(packed, patches, sizes, row + tl.arange(0, ROWS), f, FEATURES, SHAPE)
        left = pieces(tile.T, EXACT)
        wide += multiply(left, pieces(load_tile(grad, row, dim, ROWS, WIDE), EXACT))
        if NARROW:
            narrow += multiply(left, pieces(load_tile(grad, row, dim + WIDE, ROWS, NARROW), EXACT))
    matrix = sums + part.to(tl.int64) * grad[2] * count, count, grad[2], 1, count
    store_tile(matrix, f, dim, wide)
    if NARROW:
        store_tile(matrix, f, dim + WIDE, narrow)


@triton.jit
def _add(places: tl.tensor, tile: tl.tensor, inside: tl.tensor) -> None:
    tl.atomic_add(for_access(places), for_access(tile), mask=for_access(inside), sem="relaxed")


@triton.jit
def embed_surface_gradient(
    surface: tl.tensor,
    patches: tl.tensor,
    taps: tl.tensor,
    tap_weights: tl.tensor,
    choice: tl.tensor,
    tokens: tl.tensor,
    weight: tl.tensor,
    sizes: tl.tuple,
    SHAPE: tl.constexpr,
    grad_layout: tl.tuple,
    sources: int,
    stack: int,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    DIMS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """Adds to `surface`, which is contiguous and not packed."""
    COUNT: tl.constexpr = SHAPE[1]
    grad, across = matrix_at(tokens, grad_layout), tl.cdiv(COUNT, FEATURES)
    row, f = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * FEATURES
    total = tl.zeros((ROWS, FEATURES), tl.float32)
    for dim in range(0, grad[2], DIMS):
        factors = load_tile((weight, grad[2], COUNT, COUNT, 1), dim, f, DIMS, FEATURES)
        total += product(load_tile(grad, row, dim, ROWS, DIMS), factors, EXACT)

    features = f + tl.arange(0, FEATURES)
    samples, targets, inside = _locate(patches, sizes, row + tl.arange(0, ROWS), features, SHAPE)
    channels = surface + (samples * SHAPE[0] + features % SHAPE[0]) * sources
    if taps is None:
        _add(channels + targets, total, inside)
    else:
        tables = taps, tap_weights, choice, stack, sizes[1]
        for tap in tl.static_range(3):
            vertices, weights = _tap(tables, samples, targets, inside, tap)
            used = (weights != 0) & _in_range(vertices, sources)
            _add(channels + vertices, weights * total, used)
