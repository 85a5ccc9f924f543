"""Triton kernels of the fused step. A program walks along some lines of one sample's volume.

Spectra come and go as the transform's rows, (batch, channels, depth, height, waves). The width is
transformed here, in the pass over the volume, with `Tables.strips`. All arrays are contiguous. An
argument that is None leaves its part out of the kernel.

A tile's rows are all channels of as many lines as fit, so a channel matrix is repeated along a
diagonal. Its columns are voxels. The width is a multiple of RUN, so that many are read at once.
The widest tiles' factors are made again in each turn: kept, they outgrow shared memory.
"""

import triton
import triton.language as tl

from ..parts import totals_of
from ..tiles import dealt, multiply, pieces, selu, selu_slope, span, transposed

VOXELS = tl.constexpr(16)


@triton.jit
def _rows(CHANNELS: tl.constexpr, SIDE: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each row's line within the tile, its channel, and whether it is used."""
    row = tl.arange(0, SIDE)
    return row // CHANNELS, row % CHANNELS, row < SIDE // CHANNELS * CHANNELS


@triton.jit
def _diagonal(CHANNELS: tl.constexpr, SIDE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each entry's place in a channel matrix, and whether it has one."""
    line, c, used = _rows(CHANNELS, SIDE)
    return c[:, None] * CHANNELS + c[None, :], used[:, None] & (line[:, None] == line[None, :])


@triton.jit
def _matrix(
    matrices: tl.tensor, sample: tl.tensor, CHANNELS: tl.constexpr, SIDE: tl.constexpr
) -> tl.tensor:
    entries, inside = _diagonal(CHANNELS, SIDE)
    return tl.load(matrices + sample * CHANNELS * CHANNELS + entries, mask=inside, other=0.0)


@triton.jit
def _vector(
    vectors: tl.tensor, sample: tl.tensor, CHANNELS: tl.constexpr, SIDE: tl.constexpr
) -> tl.tensor:
    _, c, used = _rows(CHANNELS, SIDE)
    return tl.load(vectors + sample * CHANNELS + c, mask=used, other=0.0)


@triton.jit
def _locate(
    sample: tl.tensor, tile: tl.tensor, lines: int, CHANNELS: tl.constexpr, SIDE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each row's number among all lines of the batch, and whether it exists."""
    line, c, used = _rows(CHANNELS, SIDE)
    first = tile.to(tl.int64) * (SIDE // CHANNELS)
    numbers = sample * CHANNELS * lines + first + (c.to(tl.int64) * lines + line)
    return numbers[:, None], (used & (line < tl.minimum(lines - first, SIDE).to(tl.int32)))[:, None]


@triton.jit
def _amplitudes(
    rows: tl.tensor, at: tl.tuple, WAVES: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask of a tile's (rows, waves)."""
    wave = tl.arange(0, PADDED)[None, :]
    return rows + at[0] * WAVES + wave, at[1] & (wave < WAVES)


@triton.jit
def _waves(
    strips: tl.tensor, first: int, PADDED: tl.constexpr, ANALYSIS: tl.constexpr, EXACT: tl.constexpr
) -> tl.tuple:
    """In pieces: (waves, voxels from `first`), or for ANALYSIS (dealt voxels, waves)."""
    TERMS: tl.constexpr = VOXELS if ANALYSIS else PADDED
    places = tl.arange(0, VOXELS * PADDED // TERMS)[:, None] * TERMS + tl.arange(0, TERMS)[None, :]
    places = strips + (4 * first + 2 * VOXELS * ANALYSIS) * PADDED + places
    high = tl.load(places).T
    return (high, tl.load(places + VOXELS * PADDED).T) if EXACT else (high,)


@triton.jit
def _load(places: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(places, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _store_sums(
    sums: tl.tensor, products: tl.tensor, totals: tl.tensor, shares: int, CHANNELS: tl.constexpr
) -> None:
    """Each line of the tile is a part of its own."""
    SIDE: tl.constexpr = products.shape[0]
    sample, share = tl.program_id(0) // shares, tl.program_id(0) % shares
    line, c, used = _rows(CHANNELS, SIDE)
    entries, inside = _diagonal(CHANNELS, SIDE)
    parts = shares * (SIDE // CHANNELS)
    sums += sample.to(tl.int64) * CHANNELS * (CHANNELS + 1) * parts + line * shares + share
    tl.store(sums[:, None] + entries * parts, products, mask=inside)
    tl.store(sums + (CHANNELS * CHANNELS + c) * parts, tl.sum(totals, 1), mask=used)


@triton.jit(do_not_specialize=["lines", "runs", "shares", "turns"])
def step_rows(
    x: tl.tensor,
    centre: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    far: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    sums: tl.tensor,
    strips: tl.tensor,
    lines: int,
    runs: int,
    shares: int,
    turns: int,
    CHANNELS: tl.constexpr,
    WAVES: tl.constexpr,
    PADDED: tl.constexpr,
    SIDE: tl.constexpr,
    RUN: tl.constexpr,
    SKIP: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    sample, share = (tl.program_id(0) // shares).to(tl.int64), tl.program_id(0) % shares
    width = runs * RUN
    centre = _vector(centre, sample, CHANNELS, SIDE)[:, None]
    if weight is not None:
        matrix = pieces(_matrix(weight, sample, CHANNELS, SIDE), EXACT)
        offset = _vector(bias, sample, CHANNELS, SIDE)[:, None]
    products, totals = tl.zeros((SIDE, SIDE), tl.float32), tl.zeros((SIDE, VOXELS), tl.float32)
    for turn in tl.range(turns, disable_licm=SIDE > 32):
        at = _locate(sample, turn * shares + share, lines, CHANNELS, SIDE)
        if far is not None:
            incoming = pieces(_load(*_amplitudes(far, at, WAVES, PADDED)), EXACT)
        amplitudes = tl.zeros((SIDE, PADDED), tl.float32)
        for first in tl.range(0, width, VOXELS, disable_licm=SIDE > 32):
            w = first + tl.arange(0, VOXELS)[None, :]
            voxels, inside = at[0] * width + w, at[1] & (w < width)
            values = _load(x + voxels, inside)
            shifted = values - centre
            if weight is not None:
                u = multiply(matrix, pieces(shifted, EXACT))
                if far is not None:
                    waves = _waves(strips, first, PADDED, False, EXACT)
                    u = multiply(incoming, waves, u)
                activated = selu(u + offset)
                values = values + activated if SKIP else activated
                shifted = shifted + activated if SKIP else activated
                tl.store(y + voxels, values, mask=inside)
            if rows is not None:
                samples = _waves(strips, first, PADDED, True, EXACT)
                amplitudes += multiply(pieces(dealt(values), EXACT), samples)
            if sums is not None:
                shifted = tl.where(inside, shifted, 0.0)
                factors = pieces(dealt(shifted), EXACT)
                products += multiply(factors, transposed(factors))
                totals += shifted
        if rows is not None:
            places, kept = _amplitudes(rows, at, WAVES, PADDED)
            tl.store(places, amplitudes, mask=kept)
    if sums is not None:
        _store_sums(sums, products, totals, shares, CHANNELS)


@triton.jit(do_not_specialize=["entries", "channels", "parts", "voxels"])
def moments_of_sums(
    sums: tl.tensor,
    centre: tl.tensor,
    mean: tl.tensor,
    covariance: tl.tensor,
    entries: int,
    channels: int,
    parts: int,
    voxels: int,
    SUMS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    """A program finds some of the covariances' entries. The sums were taken about `centre`."""
    entry = span(tl.program_id(0).to(tl.int64) * SUMS, SUMS)
    row, j, wanted = entry // channels, entry % channels, entry < entries
    sample, i = row // channels, row % channels
    sums += sample * channels * (channels + 1) * parts
    shift = totals_of(sums + (channels * channels + i) * parts, wanted, parts, TERMS) / voxels
    other = totals_of(sums + (channels * channels + j) * parts, wanted, parts, TERMS) / voxels
    both = totals_of(sums + (i * channels + j) * parts, wanted, parts, TERMS) / voxels
    tl.store(covariance + entry, both - shift * other, mask=wanted)
    if centre is not None:
        shift += tl.load(centre + row, mask=wanted)
    tl.store(mean + row, shift, mask=wanted & (j == 0))


@triton.jit(do_not_specialize=["lines", "runs", "shares", "turns"])
def step_rows_backward(
    x: tl.tensor,
    centre: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    far: tl.tensor,
    grad_y: tl.tensor,
    passed: tl.tensor,
    mean: tl.tensor,
    grad_mean: tl.tensor,
    grad_covariance: tl.tensor,
    grad_rows: tl.tensor,
    grad_x: tl.tensor,
    grad_far: tl.tensor,
    sums: tl.tensor,
    strips: tl.tensor,
    lines: int,
    runs: int,
    shares: int,
    turns: int,
    CHANNELS: tl.constexpr,
    WAVES: tl.constexpr,
    PADDED: tl.constexpr,
    SIDE: tl.constexpr,
    RUN: tl.constexpr,
    SKIP: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """The formulas are those of csrc/block_backward.cpp."""
    sample, share = (tl.program_id(0) // shares).to(tl.int64), tl.program_id(0) % shares
    width = runs * RUN
    # With half types, the kept factors would spill.
    REMAKES: tl.constexpr = SIDE > 32 or x.dtype.element_ty != tl.float32
    centre = _vector(centre, sample, CHANNELS, SIDE)
    if weight is not None:
        entries = _matrix(weight, sample, CHANNELS, SIDE)
        offset = _vector(bias, sample, CHANNELS, SIDE)[:, None]
    if mean is not None:
        both = _matrix(grad_covariance, sample, CHANNELS, SIDE)
        both += both.T
        shift = _vector(mean, sample, CHANNELS, SIDE)
        shift = shift - centre if SKIP else shift
        push = _vector(grad_mean, sample, CHANNELS, SIDE) - tl.sum(both * shift[None, :], 1)
        share_of_one = 1 / (tl.cast(lines, tl.float64) * width)
        pull, push = (both * share_of_one).to(tl.float32), (push * share_of_one).to(tl.float32)
    products, totals = tl.zeros((SIDE, SIDE), tl.float32), tl.zeros((SIDE, VOXELS), tl.float32)
    for turn in tl.range(turns, disable_licm=REMAKES):
        at = _locate(sample, turn * shares + share, lines, CHANNELS, SIDE)
        if far is not None:
            incoming = _load(*_amplitudes(far, at, WAVES, PADDED))
        if grad_rows is not None:
            returning = _load(*_amplitudes(grad_rows, at, WAVES, PADDED))
        amplitudes = tl.zeros((SIDE, PADDED), tl.float32)
        for first in tl.range(0, width, VOXELS, disable_licm=REMAKES):
            w = first + tl.arange(0, VOXELS)[None, :]
            voxels, inside = at[0] * width + w, at[1] & (w < width)
            shifted = _load(x + voxels, inside) - centre[:, None]
            if strips is not None:
                waves = _waves(strips, first, PADDED, False, EXACT)
            if weight is not None:
                centred = shifted
                u = multiply(pieces(entries, EXACT), pieces(centred, EXACT))
                if far is not None:
                    u = multiply(pieces(incoming, EXACT), waves, u)
                u += offset
                shifted = shifted + selu(u) if SKIP else selu(u)
            total = tl.zeros((SIDE, VOXELS), tl.float32)
            if mean is not None:
                total = multiply(pieces(pull, EXACT), pieces(shifted, EXACT)) + push[:, None]
            if grad_rows is not None:
                total = multiply(pieces(returning, EXACT), waves, total)
            if grad_y is not None:
                total += _load(grad_y + voxels, inside)
            if weight is not None:
                grad_u = tl.where(inside, total * selu_slope(u), 0.0)
                back = multiply(pieces(entries.T, EXACT), pieces(grad_u, EXACT))
                total = total + back if SKIP else back
                factors = pieces(dealt(grad_u), EXACT)
                products += multiply(factors, pieces(dealt(centred).T, EXACT))
                totals += grad_u
                if grad_far is not None:
                    samples = _waves(strips, first, PADDED, True, EXACT)
                    amplitudes += multiply(factors, samples)
            if passed is not None:
                total += _load(passed + voxels, inside)
            tl.store(grad_x + voxels, total, mask=inside)
        if grad_far is not None:
            places, kept = _amplitudes(grad_far, at, WAVES, PADDED)
            tl.store(places, amplitudes, mask=kept)
    if sums is not None:
        _store_sums(sums, products, totals, shares, CHANNELS)
