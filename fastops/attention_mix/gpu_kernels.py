"""The Triton kernel that takes a spectrum to its heads, or back. All arrays are contiguous."""

import triton
import triton.language as tl

from ..tiles import load_tile, product, store_tile


@triton.jit
def _rows(array: tl.tensor, number: tl.tensor, rows: int, WIDTH: tl.constexpr) -> tl.tuple:
    return array + number * rows * WIDTH, rows, WIDTH, WIDTH, 1


@triton.jit
def across_heads(
    shared: tl.tensor,
    split: tl.tensor,
    matrices: tl.tensor,
    partner: tl.tensor,
    sums: tl.tensor,
    addends: tl.tuple,
    rows: int,
    heads: int,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SIDE: tl.constexpr,
    ROWS: tl.constexpr,
    MERGE: tl.constexpr,
    BACKWARD: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """`shared` is (batch, rows, width) and `split` is (batch, heads, rows, width).

    Each head's rows are the shared ones times its matrix, or with MERGE the shared ones are the sum
    of the heads' times theirs, and of `addends`. BACKWARD transposes the matrices, and leaves their
    gradients in `sums`, for `add_parts`. `partner` is then the forward pass's input.
    """
    down = tl.cdiv(rows, ROWS)
    sample, row = (tl.program_id(0) // down).to(tl.int64), tl.program_id(0) % down * ROWS
    if MERGE:
        total = tl.zeros((ROWS, SIDE), tl.float32)
    else:
        x = load_tile(_rows(shared, sample, rows, INPUTS), row, 0, ROWS, SIDE)
    for head in range(heads):
        own, first = sample * heads + head, tl.cast(head, tl.int64) * INPUTS * OUTPUTS
        if BACKWARD:
            matrix = load_tile((matrices + first, INPUTS, OUTPUTS, 1, INPUTS), 0, 0, SIDE, SIDE)
        else:
            matrix = load_tile((matrices + first, INPUTS, OUTPUTS, OUTPUTS, 1), 0, 0, SIDE, SIDE)
        if MERGE:
            x = load_tile(_rows(split, own, rows, INPUTS), row, 0, ROWS, SIDE)
            total += product(x, matrix, EXACT)
        else:
            store_tile(_rows(split, own, rows, OUTPUTS), row, 0, product(x, matrix, EXACT))
        if BACKWARD:
            given = _rows(partner, sample if MERGE else own, rows, OUTPUTS)
            gradient = product(load_tile(given, row, 0, ROWS, SIDE).T, x, EXACT)
            i, j = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
            places = (first + i * INPUTS + j) * tl.num_programs(0) + tl.program_id(0)
            tl.store(sums + places, gradient, mask=(i < OUTPUTS) & (j < INPUTS))
    if MERGE:
        if addends is not None:
            for n in tl.static_range(len(addends)):
                total += load_tile(_rows(addends[n], sample, rows, OUTPUTS), row, 0, ROWS, SIDE)
        store_tile(_rows(shared, sample, rows, OUTPUTS), row, 0, total)
