"""The Triton kernel of SELU attention. Its forward pass and three gradients have one form:

    out[i] = sum over j of weight(i, j) values[j]

with weight = SELU(a[i].b[j]), or for a gradient through the scores SELU'(a[i].b[j]) c[i].d[j].
Without a softmax, sums over parts of j simply add.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, selu, selu_slope, store_tile


@triton.jit
def _head(array: tl.tuple, b: tl.tensor, h: tl.tensor) -> tl.tuple:
    """A matrix for `load_tile`, from (address, tokens, features, four strides)."""
    return array[0] + b * array[3] + h * array[4], array[1], array[2], array[5], array[6]


@triton.jit
def _inner_products(
    left: tl.tuple,
    right: tl.tuple,
    i: tl.tensor,
    j: tl.tensor,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    FEATURES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((ROWS, TERMS), tl.float32)
    for f in range(0, left[2], FEATURES):
        x, y = load_tile(left, i, f, ROWS, FEATURES), load_tile(right, j, f, TERMS, FEATURES)
        total = tl.dot(x, y.T, total, input_precision=PRECISION)
    return total


@triton.jit
def weighted_sum(
    a: tl.tuple,
    b: tl.tuple,
    c: tl.tuple,
    d: tl.tuple,
    values: tl.tuple,
    out: tl.tensor,
    scale: float,
    all_heads: int,
    heads: int,
    terms_per_part: int,
    SLOPE: tl.constexpr,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`out` is (parts, all heads, rows, width). A program holds WIDE + NARROW of its columns, so
    that a width such as 96 is not padded to a power of two."""
    program = tl.program_id(0)
    down, across = tl.cdiv(a[1], ROWS), tl.cdiv(values[2], WIDE + NARROW)
    i, column = program % down * ROWS, program // down % across * (WIDE + NARROW)
    start = program // down // across // all_heads * terms_per_part
    matrix = (program // down // across).to(tl.int64)
    sample, head = matrix % all_heads // heads, matrix % heads

    wide = tl.zeros((ROWS, WIDE), tl.float32)
    if NARROW:
        narrow = tl.zeros((ROWS, NARROW), tl.float32)
    for j in range(start, tl.minimum(start + terms_per_part, values[1]), TERMS):
        scores = scale * _inner_products(
            _head(a, sample, head), _head(b, sample, head), i, j, ROWS, TERMS, FEATURES, PRECISION
        )
        if SLOPE:
            weights = (scale * selu_slope(selu(scores))) * _inner_products(
                _head(c, sample, head),
                _head(d, sample, head),
                i,
                j,
                ROWS,
                TERMS,
                FEATURES,
                PRECISION,
            )
        else:
            weights = selu(scores)
        tile = load_tile(_head(values, sample, head), j, column, TERMS, WIDE)
        wide = tl.dot(weights, tile, wide, input_precision=PRECISION)
        if NARROW:
            rest = load_tile(_head(values, sample, head), j, column + WIDE, TERMS, NARROW)
            narrow = tl.dot(weights, rest, narrow, input_precision=PRECISION)

    out += matrix * a[1] * values[2]
    store_tile((out, a[1], values[2], values[2], 1), i, column, wide)
    if NARROW:
        store_tile((out, a[1], values[2], values[2], 1), i, column + WIDE, narrow)
