"""The Triton kernels of SELU attention. Its forward pass and three gradients have one form:

    out[i] = sum over j of weight(i, j) values[j]

with weight = SELU(a[i].b[j]), or for a gradient through the scores SELU'(a[i].b[j]) c[i].d[j].
Without a softmax, sums over parts of j simply add.

Tensor cores multiply float16 twice as fast as TF32, with as many bits. So each row is scaled into
float16's range by a power of two, and for float32's accuracy it has a second piece with the rest.
An operand is (first half, first scale, rows). Its halves are (heads, rows, pieces, padded width),
and its scales (heads, rows padded to 16). A SHAPE is (wide tile, narrow tile or 0, padded width).
"""

import triton
import triton.language as tl

from ..tiles import load_tile, multiply, selu, selu_slope, store_tile, transposed


@triton.jit
def _powers(largest: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The power of two that brings `largest` to between 2^14 and 2^15, and its inverse."""
    exponent = tl.maximum(largest.to(tl.int32, bitcast=True) & 0x7F800000, 15 << 23)
    down = exponent - (14 << 23)
    return ((254 << 23) - down).to(tl.float32, bitcast=True), down.to(tl.float32, bitcast=True)


@triton.jit
def _in_halves(x: tl.tensor, PIECES: tl.constexpr) -> tl.tuple:
    high = x.to(tl.float16)
    return (high, (x - high.to(tl.float32)).to(tl.float16)) if PIECES == 2 else (high,)


@triton.jit
def _head(
    halves: tl.tensor, scales: tl.tensor, operand: tl.tuple, head: tl.tensor, pitch: int
) -> tl.tuple:
    """(halves, scales, rows) of one head."""
    rows = operand[2]
    scales += operand[1] + head * ((rows + 15) // 16 * 16)
    return halves + operand[0] + head * rows * pitch, scales, rows


@triton.jit
def _split(
    source: tl.tuple,
    target: tl.tuple,
    row: tl.tensor,
    padded: int,
    PIECES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    largest = tl.zeros((ROWS, COLUMNS), tl.float32)
    for column in range(0, padded, COLUMNS):
        largest = tl.maximum(largest, tl.abs(load_tile(source, row, column, ROWS, COLUMNS)))
    up, down = _powers(tl.max(largest, 1))
    tl.store(target[1] + row + tl.arange(0, ROWS), down)
    for column in range(0, padded, COLUMNS):
        x = _in_halves(load_tile(source, row, column, ROWS, COLUMNS) * up[:, None], PIECES)
        for piece in tl.static_range(PIECES):
            matrix = target[0] + piece * padded, target[2], padded, PIECES * padded, 1
            store_tile(matrix, row, column, x[piece])


@triton.jit
def split_rows(
    halves: tl.tensor,
    scales: tl.tensor,
    sources: tl.tuple,
    layouts: tl.tuple,
    operands: tl.tuple,
    heads: int,
    tiles: int,
    PIECES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Here an operand ends with its padded width. ROWS must be 16, to which scales are padded."""
    which, tile = tl.program_id(0) % len(sources), tl.program_id(0) // len(sources)
    row, head = (tile % tiles).to(tl.int64) * ROWS, (tile // tiles).to(tl.int64)
    for n in tl.static_range(len(sources)):
        if (which == n) & (row < layouts[n][0]):
            start = sources[n] + head // heads * layouts[n][2] + head % heads * layouts[n][3]
            _split(
                (start, layouts[n][0], layouts[n][1], layouts[n][4], layouts[n][5]),
                _head(halves, scales, operands[n], head, PIECES * operands[n][3]),
                row,
                operands[n][3],
                PIECES,
                ROWS,
                COLUMNS,
            )


@triton.jit
def _tile(
    x: tl.tuple,
    row: tl.tensor,
    column: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PADDED: tl.constexpr,
    PIECES: tl.constexpr,
) -> tl.tuple:
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    corner = x[0] + tl.cast(row, tl.int64) * (PIECES * PADDED) + column
    places, inside = corner + (i * (PIECES * PADDED) + j), i < x[2] - row
    high = tl.load(places, mask=inside, other=0.0)
    return (high, tl.load(places + PADDED, mask=inside, other=0.0)) if PIECES == 2 else (high,)


@triton.jit
def _scales(x: tl.tuple, row: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    rows = row + tl.arange(0, ROWS)
    return tl.load(x[1] + rows, mask=rows < (x[2] + 15) // 16 * 16, other=0.0)


@triton.jit
def _over_features(
    left: tl.tuple,
    right: tl.tuple,
    at: tl.tuple,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    SHAPE: tl.constexpr,
    PIECES: tl.constexpr,
) -> tl.tensor:
    """One wide tile's and one narrow tile's. `at` is (i, j, first feature)."""
    total = None
    for n in tl.static_range(2 if SHAPE[1] else 1):
        x = _tile(left, at[0], at[2] + n * SHAPE[0], ROWS, SHAPE[n], SHAPE[2], PIECES)
        y = _tile(right, at[1], at[2] + n * SHAPE[0], TERMS, SHAPE[n], SHAPE[2], PIECES)
        total = multiply(x, transposed(y), total)
    return total


@triton.jit
def _inner_products(
    left: tl.tuple,
    right: tl.tuple,
    i: tl.tensor,
    j: tl.tensor,
    scale: float,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    SHAPE: tl.constexpr,
    PIECES: tl.constexpr,
) -> tl.tensor:
    if SHAPE[0] + SHAPE[1] == SHAPE[2]:
        total = _over_features(left, right, (i, j, 0), ROWS, TERMS, SHAPE, PIECES)
    else:  # loaded ahead, these would outgrow shared memory
        total = tl.zeros((ROWS, TERMS), tl.float32)
        for first in tl.range(0, SHAPE[2], SHAPE[0] + SHAPE[1], num_stages=1):
            total += _over_features(left, right, (i, j, first), ROWS, TERMS, SHAPE, PIECES)
    return total * _scales(right, j, TERMS)[None, :] * (scale * _scales(left, i, ROWS))[:, None]


@triton.jit
def weighted_sum(
    out: tl.tensor,
    halves: tl.tensor,
    scales: tl.tensor,
    scale: float,
    a: tl.tuple,
    b: tl.tuple,
    c: tl.tuple,
    d: tl.tuple,
    values: tl.tuple,
    width: int,
    heads: int,
    terms_per_part: int,
    SLOPE: tl.constexpr,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    OF_A: tl.constexpr,
    OF_C: tl.constexpr,
    OF_VALUES: tl.constexpr,
    PIECES: tl.constexpr,
) -> None:
    """`out` is (parts, heads, rows, width)."""
    WIDE: tl.constexpr = OF_VALUES[0]
    NARROW: tl.constexpr = OF_VALUES[1]
    program = tl.program_id(0)
    down, across = tl.cdiv(a[2], ROWS), tl.cdiv(width, WIDE + NARROW)
    i, column = program % down * ROWS, program // down % across * (WIDE + NARROW)
    start = program // down // across // heads * terms_per_part
    matrix = (program // down // across).to(tl.int64)
    head = matrix % heads
    a = _head(halves, scales, a, head, PIECES * OF_A[2])
    b = _head(halves, scales, b, head, PIECES * OF_A[2])
    c = _head(halves, scales, c, head, PIECES * OF_C[2])
    d = _head(halves, scales, d, head, PIECES * OF_C[2])
    values = _head(halves, scales, values, head, PIECES * OF_VALUES[2])

    wide = tl.zeros((ROWS, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((ROWS, NARROW), tl.float32)
    for j in range(start, tl.minimum(start + terms_per_part, values[2]), TERMS):
        scores = _inner_products(a, b, i, j, scale, ROWS, TERMS, OF_A, PIECES)
        if SLOPE:
            weights = _inner_products(c, d, i, j, scale, ROWS, TERMS, OF_C, PIECES)
            weights *= selu_slope(scores)
        else:
            weights = selu(scores)
        weights *= _scales(values, j, TERMS)[None, :]
        up, back = _powers(tl.max(tl.abs(weights), 1))
        factors = _in_halves(weights * up[:, None], PIECES)
        tile = _tile(values, j, column, TERMS, WIDE, OF_VALUES[2], PIECES)
        wide += back[:, None] * multiply(factors, tile)
        if NARROW:
            rest = _tile(values, j, column + WIDE, TERMS, NARROW, OF_VALUES[2], PIECES)
            narrow += back[:, None] * multiply(factors, rest)

    out += matrix * a[2] * width
    store_tile((out, a[2], width, width, 1), i, column, wide)
    if NARROW:
        store_tile((out, a[2], width, width, 1), i, column + WIDE, narrow)
