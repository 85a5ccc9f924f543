"""The Triton kernels. A program takes one head. All arrays are contiguous."""

import triton
import triton.language as tl

from ..tiles import load_tile, product, store_tile


@triton.jit
def _weights(qkv: tl.tensor, out: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """The head's Q, K, V and output weights, each with a row for each of its features."""
    width, channels, outputs = sizes
    first = tl.program_id(0).to(tl.int64) * width
    features = tl.num_programs(0) * width
    qkv, gap = qkv + first * channels, features.to(tl.int64) * channels
    return (
        (qkv, width, channels, channels, 1),
        (qkv + gap, width, channels, channels, 1),
        (qkv + 2 * gap, width, channels, channels, 1),
        (out + first, width, outputs, 1, features),
    )


@triton.jit
def _own(matrices: tl.tensor, rows: int, columns: int) -> tl.tuple:
    return matrices + tl.program_id(0).to(tl.int64) * rows * columns, rows, columns, columns, 1


@triton.jit
def merge_weights(
    qkv: tl.tensor,
    out: tl.tensor,
    to_query: tl.tensor,
    to_output: tl.tensor,
    scale: float,
    sizes: tl.tuple,
    SIDE: tl.constexpr,
) -> None:
    """`sizes` is (a head's features, channels, outputs)."""
    weights, matrices = _weights(qkv, out, sizes), (to_query, to_output)
    for n in tl.static_range(2):
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for row in range(0, sizes[0], 16):
            left = load_tile(weights[2 * n], row, 0, 16, SIDE)
            total += product(left.T, load_tile(weights[2 * n + 1], row, 0, 16, SIDE), True)
        store_tile(_own(matrices[n], sizes[1], sizes[1 + n]), 0, 0, total if n else scale * total)


@triton.jit
def merge_weights_backward(
    qkv: tl.tensor,
    out: tl.tensor,
    of_query: tl.tensor,
    of_output: tl.tensor,
    of_qkv: tl.tensor,
    of_out: tl.tensor,
    scale: float,
    sizes: tl.tuple,
    SIDE: tl.constexpr,
) -> None:
    weights, gradients = _weights(qkv, out, sizes), _weights(of_qkv, of_out, sizes)
    matrices = of_query, of_output
    for n in tl.static_range(2):
        incoming = load_tile(_own(matrices[n], sizes[1], sizes[1 + n]), 0, 0, SIDE, SIDE)
        incoming = incoming if n else scale * incoming
        for row in range(0, sizes[0], 16):
            left = load_tile(weights[2 * n], row, 0, 16, SIDE)
            right = load_tile(weights[2 * n + 1], row, 0, 16, SIDE)
            store_tile(gradients[2 * n], row, 0, product(right, incoming.T, True))
            store_tile(gradients[2 * n + 1], row, 0, product(left, incoming, True))
