"""Triton kernels of the transform: volume <-> sheets <-> spectrum.

A sheet holds one (height, width) plane's amplitudes on the cosines and sines of `scaled_bases`.
Sheets are contiguous, as (volumes, depth, 2 k1 + 1, 2 k2 + 1).
"""

import triton
import triton.language as tl

from ..tiles import load_tile, span, store_tile


@triton.jit
def plane_of(volume: tl.tuple, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tuple:
    """A matrix for `load_tile`, from (address, rows, columns, five strides)."""
    address = volume[0] + b * volume[3] + c * volume[4] + d * volume[5]
    return address, volume[1], volume[2], volume[6], volume[7]


@triton.jit
def transform_planes(
    source: tl.tuple,
    target: tl.tuple,
    left: tl.tuple,
    right: tl.tuple,
    channels: int,
    depth: int,
    SOURCE_ROWS: tl.constexpr,
    SOURCE_COLUMNS: tl.constexpr,
    TARGET_ROWS: tl.constexpr,
    TARGET_COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """target = left @ source @ right for each plane, in either direction."""
    program = tl.program_id(0)
    down, across = tl.cdiv(target[1], TARGET_ROWS), tl.cdiv(target[2], TARGET_COLUMNS)
    row, column = program // across % down * TARGET_ROWS, program % across * TARGET_COLUMNS
    plane = (program // across // down).to(tl.int64)
    b, c, d = plane // depth // channels, plane // depth % channels, plane % depth

    total = tl.zeros((TARGET_ROWS, TARGET_COLUMNS), tl.float32)
    for i in range(0, source[1], SOURCE_ROWS):
        half = tl.zeros((SOURCE_ROWS, TARGET_COLUMNS), tl.float32)
        for j in range(0, source[2], SOURCE_COLUMNS):
            x = load_tile(plane_of(source, b, c, d), i, j, SOURCE_ROWS, SOURCE_COLUMNS)
            waves = load_tile(right, j, column, SOURCE_COLUMNS, TARGET_COLUMNS)
            half = tl.dot(x, waves, half, input_precision=PRECISION)
        factor = load_tile(left, row, i, TARGET_ROWS, SOURCE_ROWS)
        total = tl.dot(factor, half, total, input_precision=PRECISION)
    store_tile(plane_of(target, b, c, d), row, column, total)


@triton.jit
def _waves_of(index: tl.tensor, k: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The basis rows of a stored frequency's cosine and sine, and the frequency's sign."""
    cosine = tl.where(index < k, index, 2 * k - index)
    return cosine, k + cosine, tl.where(index == 0, 0.0, tl.where(index < k, 1.0, -1.0))


@triton.jit
def _place(index: tl.tensor, group: int, strides: tl.tuple) -> tl.tensor:
    return index // group * strides[0] + index % group * strides[1]


@triton.jit
def _depth_waves(
    basis: tl.tensor, index: tl.tensor, d: tl.tensor, k: int, depth: int
) -> tuple[tl.tensor, tl.tensor]:
    """Cosines and signed sines as (stored frequency, depth)."""
    cosine, sine, sign = _waves_of(index, k)
    inside = (index < 2 * k)[:, None] & (d < depth)[None, :]
    cosines = tl.load(basis + cosine[:, None] * depth + d[None, :], mask=inside, other=0.0)
    sines = tl.load(basis + sine[:, None] * depth + d[None, :], mask=inside, other=0.0)
    return cosines, sign[:, None] * sines


@triton.jit
def analyse_depth(
    sheets: tl.tensor,
    spectrum: tl.tensor,
    strides: tl.tuple,
    basis: tl.tensor,
    scale: float,
    channels: int,
    depth: int,
    modes: tl.tuple,
    group: tl.tuple,
    DEPTHS: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """S[a, b, c] = sum over d of cos(a d) cas(b, c)[d] + sin(a d) cas(-b, -c)[d]."""
    program = tl.program_id(0).to(tl.int64)
    count, row = 4 * modes[1] * modes[2], 2 * modes[2] + 1
    sheet_size = (2 * modes[1] + 1) * row
    down, across = tl.cdiv(2 * modes[0], FREQUENCIES), tl.cdiv(count, COLUMNS)
    volume = program // across // down
    a = span(program // across % down * FREQUENCIES, FREQUENCIES)
    column = span(program % across * COLUMNS, COLUMNS)
    b, c = column // (2 * modes[2]), column % (2 * modes[2])
    cos_b, sin_b, sign_b = _waves_of(b, modes[1])
    cos_c, sin_c, sign_c = _waves_of(c, modes[2])

    total = tl.zeros((FREQUENCIES, COLUMNS), tl.float32)
    for first in range(0, depth, DEPTHS):
        d = span(first, DEPTHS)
        sheet = sheets + (volume * depth + d[:, None]) * sheet_size
        inside = (d < depth)[:, None] & (column < count)[None, :]
        even = tl.load(sheet + cos_b * row + cos_c, mask=inside, other=0.0)
        even -= sign_b * sign_c * tl.load(sheet + sin_b * row + sin_c, mask=inside, other=0.0)
        odd = sign_b * tl.load(sheet + sin_b * row + cos_c, mask=inside, other=0.0)
        odd += sign_c * tl.load(sheet + cos_b * row + sin_c, mask=inside, other=0.0)
        cosines, sines = _depth_waves(basis, a, d, modes[0], depth)
        total = tl.dot(cosines, even + odd, total, input_precision=PRECISION)
        total = tl.dot(sines, even - odd, total, input_precision=PRECISION)

    spectrum += volume // channels * strides[0] + volume % channels * strides[1]
    spectrum += _place(a, group[0], strides[2:4])[:, None]
    spectrum += (_place(b, group[1], strides[4:6]) + _place(c, group[2], strides[6:]))[None, :]
    tl.store(spectrum, scale * total, mask=(a < 2 * modes[0])[:, None] & (column < count)[None, :])


@triton.jit
def _stored(wave: tl.tensor, k: int, NEGATIVE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where a wave's positive or negative frequency is stored, and its weight: 0 if not kept."""
    frequency = tl.where(wave > k, wave - k, wave)
    if NEGATIVE:
        index = 2 * k - frequency
        weight = tl.where(frequency == 0, 0.0, tl.where(wave > k, -1.0, 1.0))
    else:
        index = frequency
        weight = tl.where(frequency == k, 0.0, 1.0)
    return index, weight


@triton.jit
def synthesise_depth(
    sheets: tl.tensor,
    spectrum: tl.tensor,
    strides: tl.tuple,
    basis: tl.tensor,
    scale: float,
    channels: int,
    depth: int,
    modes: tl.tuple,
    group: tl.tuple,
    DEPTHS: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The transpose of `analyse_depth`."""
    program = tl.program_id(0).to(tl.int64)
    row = 2 * modes[2] + 1
    sheet_size = (2 * modes[1] + 1) * row
    down, across = tl.cdiv(depth, DEPTHS), tl.cdiv(sheet_size, COLUMNS)
    volume = program // across // down
    d = span(program // across % down * DEPTHS, DEPTHS)
    column = span(program % across * COLUMNS, COLUMNS)
    wave_b, wave_c = column // row, column % row
    sine_b, sine_c = wave_b > modes[1], wave_c > modes[2]
    spectrum += volume // channels * strides[0] + volume % channels * strides[1]

    total = tl.zeros((DEPTHS, COLUMNS), tl.float32)
    for first in range(0, 2 * modes[0], FREQUENCIES):
        a = span(first, FREQUENCIES)
        rows = spectrum + _place(a, group[0], strides[2:4])[:, None]
        inside = (a < 2 * modes[0])[:, None] & (column < sheet_size)[None, :]
        values = tl.zeros((FREQUENCIES, COLUMNS), tl.float32)
        for corner in tl.static_range(4):
            b, weight_b = _stored(wave_b, modes[1], corner // 2)
            c, weight_c = _stored(wave_c, modes[2], corner % 2)
            weight = (weight_b * weight_c)[None, :]
            places = rows + _place(b, group[1], strides[4:6]) + _place(c, group[2], strides[6:])
            values += weight * tl.load(places, mask=inside & (weight != 0), other=0.0)
        values = tl.where(sine_b & sine_c, -values, values)
        cosines, sines = _depth_waves(basis, a, d, modes[0], depth)
        total = tl.dot(cosines.T, values, total, input_precision=PRECISION)
        values = tl.where(sine_b != sine_c, -values, values)
        total = tl.dot(sines.T, values, total, input_precision=PRECISION)

    sheets += (volume * depth + d[:, None]) * sheet_size + column[None, :]
    tl.store(sheets, scale * total, mask=(d < depth)[:, None] & (column < sheet_size)[None, :])
