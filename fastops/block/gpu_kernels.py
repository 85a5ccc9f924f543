"""Triton kernels of the fused step. A program takes a few rows of a volume, with all channels.

Spectra come and go as "rows": contiguous (batch, channels, depth, height, 2 k2 + 1), transformed
along depth and height only. The width is transformed here, in the pass over the volume. Volumes
are (address, then the strides of batch, channel and depth), with contiguous planes. An argument
that is None leaves its part out of the kernel.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, selu, selu_slope, store_tile


@triton.jit
def _row(
    volume: tl.tuple, sample: tl.tensor, row: tl.tensor, shape: tl.tuple, CHANNELS: tl.constexpr
) -> tl.tensor:
    """Where each channel's row starts. `shape` is (channels, depth, height, width)."""
    start = volume[0] + sample * volume[1] + row // shape[2] * volume[3] + row % shape[2] * shape[3]
    return start + tl.arange(0, CHANNELS).to(tl.int64)[:, None] * volume[2]


@triton.jit
def _amplitudes(
    rows: tl.tensor,
    sample: tl.tensor,
    row: tl.tensor,
    shape: tl.tuple,
    waves: int,
    CHANNELS: tl.constexpr,
    WAVES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask of one row's amplitudes."""
    c, wave = tl.arange(0, CHANNELS)[:, None], tl.arange(0, WAVES)[None, :]
    places = rows + ((sample * shape[0] + c) * shape[1] * shape[2] + row) * waves + wave
    return places, (c < shape[0]) & (wave < waves)


@triton.jit
def _matrix(matrices: tl.tensor, index: tl.tensor, size: int, CHANNELS: tl.constexpr) -> tl.tensor:
    return load_tile(
        (matrices + index * size * size, size, size, size, 1), 0, 0, CHANNELS, CHANNELS
    )


@triton.jit
def _column(vectors: tl.tensor, index: tl.tensor, size: int, CHANNELS: tl.constexpr) -> tl.tensor:
    return load_tile((vectors + index * size, size, 1, 1, 1), 0, 0, CHANNELS, 1)


@triton.jit
def _store_sums(
    sums: tl.tensor, part: tl.tensor, size: int, products: tl.tensor, totals: tl.tensor
) -> None:
    sums += part * size * (size + 1)
    store_tile((sums, size, size, size + 1, 1), 0, 0, products)
    store_tile((sums + size, size, 1, size + 1, 1), 0, 0, totals[:, None])


@triton.jit
def _preactivation(
    centred: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    far: tl.tensor,
    basis: tl.tuple,
    sample: tl.tensor,
    row: tl.tensor,
    first: tl.tensor,
    shape: tl.tuple,
    WAVES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """weight centred + bias + the synthesis of `far`, for a tile that starts at voxel `first`."""
    CHANNELS: tl.constexpr = centred.shape[0]
    u = tl.zeros(centred.shape, tl.float32)
    if weight is not None:
        matrix = _matrix(weight, sample, shape[0], CHANNELS)
        u = tl.dot(matrix, centred, input_precision=PRECISION)
        u += _column(bias, sample, shape[0], CHANNELS)
    if far is not None:
        places, inside = _amplitudes(far, sample, row, shape, basis[1], CHANNELS, WAVES)
        waves = load_tile(basis, 0, first, WAVES, centred.shape[1])
        u = tl.dot(tl.load(places, mask=inside, other=0.0), waves, u, input_precision=PRECISION)
    return u


@triton.jit
def step_rows(
    x: tl.tuple,
    centre: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    far: tl.tensor,
    y: tl.tuple,
    spectrum: tl.tensor,
    sums: tl.tensor,
    basis: tl.tuple,
    shape: tl.tuple,
    SKIP: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VOXELS: tl.constexpr,
    WAVES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    part = tl.program_id(0).to(tl.int64)
    parts = tl.cdiv(shape[1] * shape[2], ROWS)
    sample, start = part // parts, part % parts * ROWS
    pivot = _column(centre, sample, shape[0], CHANNELS)
    products = tl.zeros((CHANNELS, CHANNELS), tl.float32)
    totals = tl.zeros((CHANNELS,), tl.float32)

    for row in range(start, tl.minimum(start + ROWS, shape[1] * shape[2])):
        amplitudes = tl.zeros((CHANNELS, WAVES), tl.float32)
        for first in range(0, shape[3], VOXELS):
            w = first + tl.arange(0, VOXELS)[None, :]
            inside = (tl.arange(0, CHANNELS)[:, None] < shape[0]) & (w < shape[3])
            values = tl.load(_row(x, sample, row, shape, CHANNELS) + w, mask=inside, other=0.0)
            values = values.to(tl.float32)
            shifted = values - pivot
            if weight is not None:
                activated = selu(
                    _preactivation(
                        shifted,
                        weight,
                        bias,
                        far,
                        basis,
                        sample,
                        row,
                        first,
                        shape,
                        WAVES,
                        PRECISION,
                    )
                )
                values = values + activated if SKIP else activated
                shifted = shifted + activated if SKIP else activated
                tl.store(_row(y, sample, row, shape, CHANNELS) + w, values, mask=inside)
            if spectrum is not None:
                waves = load_tile(basis, 0, first, WAVES, VOXELS).T
                values = tl.where(inside, values, 0.0)
                amplitudes = tl.dot(values, waves, amplitudes, input_precision=PRECISION)
            if sums is not None:
                shifted = tl.where(inside, shifted, 0.0)
                products = tl.dot(shifted, shifted.T, products, input_precision=PRECISION)
                totals += tl.sum(shifted, 1)
        if spectrum is not None:
            places, kept = _amplitudes(spectrum, sample, row, shape, basis[1], CHANNELS, WAVES)
            tl.store(places, amplitudes, mask=kept)
    if sums is not None:
        _store_sums(sums, part, shape[0], products, totals)


@triton.jit
def step_rows_backward(
    x: tl.tuple,
    centre: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    far: tl.tensor,
    grad_y: tl.tuple,
    pull: tl.tensor,
    push: tl.tensor,
    grad_spectrum: tl.tensor,
    grad_x: tl.tuple,
    grad_far: tl.tensor,
    sums: tl.tensor,
    basis: tl.tuple,
    shape: tl.tuple,
    SKIP: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VOXELS: tl.constexpr,
    WAVES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The formulas are those of csrc/block_backward.cpp."""
    part = tl.program_id(0).to(tl.int64)
    parts = tl.cdiv(shape[1] * shape[2], ROWS)
    sample, start = part // parts, part % parts * ROWS
    pivot = _column(centre, sample, shape[0], CHANNELS)
    products = tl.zeros((CHANNELS, CHANNELS), tl.float32)
    totals = tl.zeros((CHANNELS,), tl.float32)

    for row in range(start, tl.minimum(start + ROWS, shape[1] * shape[2])):
        amplitudes = tl.zeros((CHANNELS, WAVES), tl.float32)
        for first in range(0, shape[3], VOXELS):
            w = first + tl.arange(0, VOXELS)[None, :]
            inside = (tl.arange(0, CHANNELS)[:, None] < shape[0]) & (w < shape[3])
            values = tl.load(_row(x, sample, row, shape, CHANNELS) + w, mask=inside, other=0.0)
            centred = values.to(tl.float32) - pivot
            shifted = centred
            if weight is not None:
                u = _preactivation(
                    centred, weight, bias, far, basis, sample, row, first, shape, WAVES, PRECISION
                )
                shifted = centred + selu(u) if SKIP else selu(u)
            total = _preactivation(
                shifted,
                pull,
                push,
                grad_spectrum,
                basis,
                sample,
                row,
                first,
                shape,
                WAVES,
                PRECISION,
            )
            if grad_y is not None:
                total += tl.load(_row(grad_y, sample, row, shape, CHANNELS) + w, inside, other=0.0)
            if weight is not None:
                grad_u = tl.where(inside, total * selu_slope(u), 0.0)
                matrix = _matrix(weight, sample, shape[0], CHANNELS).T
                back = tl.dot(matrix, grad_u, input_precision=PRECISION)
                total = total + back if SKIP else back
                products = tl.dot(grad_u, centred.T, products, input_precision=PRECISION)
                totals += tl.sum(grad_u, 1)
                if grad_far is not None:
                    waves = load_tile(basis, 0, first, WAVES, VOXELS).T
                    amplitudes = tl.dot(grad_u, waves, amplitudes, input_precision=PRECISION)
            tl.store(_row(grad_x, sample, row, shape, CHANNELS) + w, total, mask=inside)
        if grad_far is not None:
            places, kept = _amplitudes(grad_far, sample, row, shape, basis[1], CHANNELS, WAVES)
            tl.store(places, amplitudes, mask=kept)
    if sums is not None:
        _store_sums(sums, part, shape[0], products, totals)
