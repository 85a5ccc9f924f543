"""Triton kernels of the folding. `reference.py` has the formulas.

A program takes a part of one sample's frequencies, in tiles of (frequencies, channels). Each works
out the sample's small float64 terms for itself, and the first stores them. All arrays are
contiguous. A spectrum's `layout` is (frequencies, their stride, the channels' stride). Of `far`
and `mixer`, the matrix that gives far from the spectrum, at least one is None.
"""

import triton
import triton.language as tl

from ..tiles import product, span


@triton.jit
def _vector_at(vectors: tl.tensor, n: int, CHANNELS: tl.constexpr, SIDE: tl.constexpr) -> tl.tuple:
    c = tl.arange(0, SIDE)
    return vectors + n * CHANNELS + c, c < CHANNELS


@triton.jit
def _matrix_at(matrices: tl.tensor, n: int, CHANNELS: tl.constexpr, SIDE: tl.constexpr) -> tl.tuple:
    i, j = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    return matrices + (n * CHANNELS + i) * CHANNELS + j, (i < CHANNELS) & (j < CHANNELS)


@triton.jit
def _load(at: tl.tuple) -> tl.tensor:
    return tl.load(at[0], mask=at[1], other=0.0)


@triton.jit
def _store_first(at: tl.tuple, values: tl.tensor, part: tl.tensor) -> None:
    if part == 0:
        tl.store(at[0], values, mask=at[1])


@triton.jit
def _tile(
    sample: tl.tensor,
    tile: tl.tensor,
    layout: tl.tuple,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
) -> tl.tuple:
    """Offsets, their mask, and which are not of frequency zero."""
    f, c = span(tile.to(tl.int64) * FREQUENCIES, FREQUENCIES)[:, None], span(0, SIDE)[None, :]
    offsets = sample * CHANNELS * layout[0] + f * layout[1] + c * layout[2]
    return offsets, (f < layout[0]) & (c < CHANNELS), f > 0


@triton.jit
def _waves(spectrum: tl.tensor, at: tl.tuple) -> tl.tensor:
    return tl.load(spectrum + at[0], mask=at[1] & at[2], other=0.0)


@triton.jit
def _times(
    waves: tl.tensor, matrix: tl.tensor, CHANNELS: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    entries = _load(_matrix_at(matrix, 0, CHANNELS, waves.shape[1]))
    return product(waves, entries if TRANSPOSED else entries.T, True)


@triton.jit
def _far_waves(
    spectrum: tl.tensor, far: tl.tensor, mixer: tl.tensor, at: tl.tuple, CHANNELS: tl.constexpr
) -> tl.tensor:
    if mixer is None:
        waves = _waves(far, at)
    else:
        waves = _times(_waves(spectrum, at), mixer, CHANNELS, False)
    return waves


@triton.jit(do_not_specialize=["parts", "turns"])
def sum_waves(
    spectrum: tl.tensor,
    far: tl.tensor,
    mixer: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    partner: tl.tensor,
    layout: tl.tuple,
    parts: int,
    turns: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    MOST_PARTS: tl.constexpr,
) -> None:
    """For each channel, far times `partner`, or without one far's share of the variance."""
    program = tl.program_id(0).to(tl.int64)
    total = tl.zeros((FREQUENCIES, SIDE), tl.float32)
    for turn in range(turns):
        tile = turn * parts + program % parts
        at = _tile(program // parts, tile, layout, CHANNELS, SIDE, FREQUENCIES)
        waves = _far_waves(spectrum, far, mixer, at, CHANNELS)
        if partner is None:
            total += waves * (waves + 2 * _times(_waves(spectrum, at), weight, CHANNELS, False))
        else:
            total += waves * _waves(partner, at)
    places, inside = _vector_at(sums, program, CHANNELS, SIDE)
    tl.store(places, tl.sum(total, 0), mask=inside)


@triton.jit
def _centred(values: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    used = tl.arange(0, values.shape[0]) < CHANNELS
    return tl.where(used, values - tl.sum(values) / CHANNELS, 0.0)


@triton.jit
def _terms(
    mean: tl.tensor,
    covariance: tl.tensor,
    spectra: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    sample: tl.tensor,
    layout: tl.tuple,
    parts: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    MOST_PARTS: tl.constexpr,
) -> tl.tuple:
    """In float64: W, x's mean, W covariance, z's offsets, the same at the centre, wave sums."""
    c = tl.arange(0, SIDE)
    m = _load(_vector_at(mean, sample, CHANNELS, SIDE))
    spread = _load(_matrix_at(covariance, sample, CHANNELS, SIDE))
    if weight is None:
        w, means = ((c[:, None] == c[None, :]) & (c < CHANNELS)).to(tl.float64), m
    else:
        w = _load(_matrix_at(weight, 0, CHANNELS, SIDE)).to(tl.float64)
        means = tl.sum(w * m[None, :], 1) + _load(_vector_at(bias, 0, CHANNELS, SIDE))
        spread = tl.dot(w, spread)
    wave_sums = tl.zeros((SIDE,), tl.float64)
    if spectra[0] is not None:
        zero = sample * CHANNELS * layout[0] + c.to(tl.int64) * layout[2]
        if spectra[2] is None:
            means += _load((spectra[1] + zero, c < CHANNELS))
        else:
            mixer = _load(_matrix_at(spectra[2], 0, CHANNELS, SIDE)).to(tl.float64)
            means += tl.sum(mixer * _load((spectra[0] + zero, c < CHANNELS))[None, :], 1)
        part = tl.arange(0, MOST_PARTS)[:, None]
        places, inside = _vector_at(spectra[3], sample * parts + part, CHANNELS, SIDE)
        wave_sums = tl.sum(_load((places, inside & (part < parts))).to(tl.float64), 0)
    offsets = _centred(means, CHANNELS)
    at_centre = offsets + tl.sum(w * (m.to(tl.float32) - m)[None, :], 1)
    return w, m, spread, offsets, at_centre, wave_sums


@triton.jit(do_not_specialize=["parts", "turns"])
def fold(
    mean: tl.tensor,
    covariance: tl.tensor,
    spectrum: tl.tensor,
    far: tl.tensor,
    mixer: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    centre: tl.tensor,
    new_weight: tl.tensor,
    new_bias: tl.tensor,
    new_far: tl.tensor,
    scale: tl.tensor,
    eps: float,
    layout: tl.tuple,
    parts: int,
    turns: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    MOST_PARTS: tl.constexpr,
) -> None:
    sample, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    w, m, spread, offsets, at_centre, wave_sums = _terms(
        mean,
        covariance,
        (spectrum, far, mixer, sums),
        weight,
        bias,
        sample,
        layout,
        parts,
        CHANNELS,
        SIDE,
        MOST_PARTS,
    )
    within = tl.sum(tl.sum(spread * w, 1) + wave_sums)
    variance = (tl.where(within < 0, 0.0, within) + tl.sum(offsets * offsets)) / CHANNELS
    r = 1 / tl.sqrt(variance + eps)
    factor = r * _load(_vector_at(gain, 0, CHANNELS, SIDE))
    moved = factor * at_centre + _load(_vector_at(shift, 0, CHANNELS, SIDE))
    _store_first(_vector_at(centre, sample, CHANNELS, SIDE), m, part)
    _store_first(_matrix_at(new_weight, sample, CHANNELS, SIDE), factor[:, None] * w, part)
    _store_first(_vector_at(new_bias, sample, CHANNELS, SIDE), moved, part)
    tl.store(scale + sample, r, mask=part == 0)
    if spectrum is not None:
        for turn in range(turns):
            at = _tile(sample, turn * parts + part, layout, CHANNELS, SIDE, FREQUENCIES)
            scaled = _far_waves(spectrum, far, mixer, at, CHANNELS) * factor.to(tl.float32)[None, :]
            tl.store(new_far + at[0], scaled, mask=at[1])


@triton.jit
def _store_part(sums: tl.tensor, first: int, values: tl.tensor, CHANNELS: tl.constexpr) -> None:
    """This program's part of the sums from `first` on."""
    if len(values.shape) == 1:
        places, inside = _vector_at(first, 0, CHANNELS, values.shape[0])
    else:
        places, inside = _matrix_at(first, 0, CHANNELS, values.shape[0])
    tl.store(sums + places.to(tl.int64) * tl.num_programs(0) + tl.program_id(0), values, inside)


@triton.jit(do_not_specialize=["parts", "turns"])
def fold_backward(
    mean: tl.tensor,
    covariance: tl.tensor,
    spectrum: tl.tensor,
    far: tl.tensor,
    mixer: tl.tensor,
    wave_parts: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    scale: tl.tensor,
    of_new_weight: tl.tensor,
    of_new_bias: tl.tensor,
    of_new_far: tl.tensor,
    of_mean: tl.tensor,
    of_covariance: tl.tensor,
    of_spectrum: tl.tensor,
    of_far: tl.tensor,
    sums: tl.tensor,
    layout: tl.tuple,
    parts: int,
    turns: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    MOST_PARTS: tl.constexpr,
) -> None:
    """`sums` gets the gradients of the gain, shift, weight, bias and mixer, for `add_parts`."""
    sample, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    w, m, spread, offsets, at_centre, wave_sums = _terms(
        mean,
        covariance,
        (spectrum, far, mixer, wave_parts),
        weight,
        bias,
        sample,
        layout,
        parts,
        CHANNELS,
        SIDE,
        MOST_PARTS,
    )
    of_matrix = _load(_matrix_at(of_new_weight, sample, CHANNELS, SIDE))
    of_vector = _load(_vector_at(of_new_bias, sample, CHANNELS, SIDE))
    r = tl.load(scale + sample)
    factor = r * _load(_vector_at(gain, 0, CHANNELS, SIDE))
    of_factor = tl.sum(of_matrix * w, 1) + of_vector * at_centre + wave_sums
    pull = -tl.sum(of_factor * factor) * r * r / CHANNELS  # twice the summed variances' gradient
    of_offsets = of_vector * factor
    of_means = _centred(of_offsets + pull * offsets, CHANNELS)
    through = tl.sum(w * (of_means - of_offsets)[:, None], 0)
    _store_first(_vector_at(of_mean, sample, CHANNELS, SIDE), through, part)
    _store_first(_matrix_at(of_covariance, sample, CHANNELS, SIDE), pull / 2 * tl.dot(w.T, w), part)
    _store_part(sums, 0, tl.where(part == 0, of_factor * r, 0.0), CHANNELS)
    _store_part(sums, CHANNELS, tl.where(part == 0, of_vector, 0.0), CHANNELS)
    of_weight = factor[:, None] * of_matrix + pull * spread + of_means[:, None] * m[None, :]
    of_weight += of_offsets[:, None] * (m.to(tl.float32) - m)[None, :]
    of_weight = tl.where(part == 0, of_weight, 0.0).to(tl.float32)

    if spectrum is not None:
        of_mixer = tl.zeros((SIDE, SIDE), tl.float32)
        for turn in range(turns):
            at = _tile(sample, turn * parts + part, layout, CHANNELS, SIDE, FREQUENCIES)
            given = tl.load(spectrum + at[0], mask=at[1], other=0.0)
            waves = pull.to(tl.float32) * _far_waves(spectrum, far, mixer, at, CHANNELS)
            of_weight += product(waves.T, given, True)
            back = _times(waves, weight, CHANNELS, True)
            waves += pull.to(tl.float32) * _times(given, weight, CHANNELS, False)
            waves += factor.to(tl.float32)[None, :] * _waves(of_new_far, at)
            waves = tl.where(at[2], waves, of_means.to(tl.float32)[None, :])
            if mixer is None:
                tl.store(of_far + at[0], waves, mask=at[1])
            else:
                back += _times(waves, mixer, CHANNELS, True)
                of_mixer += product(waves.T, given, True)
            tl.store(of_spectrum + at[0], back, mask=at[1])
        if mixer is not None:
            _store_part(sums, CHANNELS * (CHANNELS + 3), of_mixer, CHANNELS)
    if weight is not None:
        _store_part(sums, 2 * CHANNELS, of_weight, CHANNELS)
        _store_part(sums, CHANNELS * (CHANNELS + 2), tl.where(part == 0, of_means, 0.0), CHANNELS)
