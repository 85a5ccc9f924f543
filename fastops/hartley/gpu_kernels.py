"""Triton kernels of the transform: volume <-> rows <-> sheets <-> spectrum.

Rows are a volume's amplitudes along its width, on the cosines and sines of `scaled_bases`. Sheets
are those along its height too, as (volumes, depth, 2 k1 + 1, 2 k2 + 1). Both are contiguous.
"""

import triton
import triton.language as tl

from ..tiles import gather, load_tile, multiply, pieces, product, scatter, span


@triton.jit
def _table_tile(
    table: tl.tensor,
    outputs: int,
    terms: int,
    output: int,
    term: int,
    OUTPUTS: tl.constexpr,
    TERMS: tl.constexpr,
    EXACT: tl.constexpr,
) -> tl.tuple:
    """(terms, outputs) in pieces, from one of `Tables`' copies. Its sizes are before padding."""
    outputs, terms = (outputs + 15) // 16 * 16, (terms + 15) // 16 * 16
    high = load_tile((table, outputs, terms, terms, 1), output, term, OUTPUTS, TERMS).T
    table += tl.cast(outputs, tl.int64) * terms
    low = load_tile((table, outputs, terms, terms, 1), output, term, OUTPUTS, TERMS).T
    return (high, low) if EXACT else (high,)


@triton.jit
def _offsets(lines: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """Of lines that are numbered along several axes, the first fastest."""
    offsets = 0
    for axis in tl.static_range(len(sizes) - 1):
        offsets += (lines % sizes[axis]).to(tl.int64) * strides[axis]
        lines //= sizes[axis]
    return offsets + lines.to(tl.int64) * strides[len(sizes) - 1]


@triton.jit
def _oriented(
    starts: tl.tensor, kept: tl.tensor, along: tl.tensor, axis: tl.tuple, ACROSS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask, (lines, along) or if ACROSS its transpose: threads take the last axis."""
    steps, inside = along * axis[1], along < axis[0]
    if ACROSS:
        places, mask = starts[None, :] + steps[:, None], kept[None, :] & inside[:, None]
    else:
        places, mask = starts[:, None] + steps[None, :], kept[:, None] & inside[None, :]
    return places, mask


@triton.jit(do_not_specialize=["count"])
def transform_lines(
    source: tl.tensor,
    target: tl.tensor,
    table: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    source_strides: tl.tuple,
    target_strides: tl.tuple,
    terms: tl.tuple,
    outputs: tl.tuple,
    READ_ACROSS: tl.constexpr,
    WRITE_ACROSS: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """Each of `count` lines times a table. `terms` and `outputs` are a line's (length, stride)."""
    program, across = tl.program_id(0), tl.cdiv(outputs[0], OUTPUTS)
    # Lines are divided below, so they take 64 bits only if their count does.
    first_line, output = (program // across).to(count.dtype) * LINES, program % across * OUTPUTS
    lines = first_line + tl.arange(0, LINES)
    kept = tl.arange(0, LINES) < tl.minimum(count - first_line, LINES).to(tl.int32)

    source += _offsets(lines, sizes, source_strides)
    total = tl.zeros((LINES, OUTPUTS), tl.float32)
    for term in range(0, terms[0], TERMS):
        starts, left = source + tl.cast(term, tl.int64) * terms[1], (terms[0] - term, terms[1])
        places, inside = _oriented(starts, kept, tl.arange(0, TERMS), left, READ_ACROSS)
        x = gather(places, inside).to(tl.float32)
        x = pieces(x.T if READ_ACROSS else x, EXACT and source.dtype.element_ty == tl.float32)
        waves = _table_tile(table, outputs[0], terms[0], output, term, OUTPUTS, TERMS, EXACT)
        total += multiply(x, waves)

    target += _offsets(lines, sizes, target_strides) + output.to(tl.int64) * outputs[1]
    rest = outputs[0] - output, outputs[1]
    written, fits = _oriented(target, kept, tl.arange(0, OUTPUTS), rest, WRITE_ACROSS)
    scatter(written, total.T if WRITE_ACROSS else total, fits)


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
    basis: tl.tensor,
    strides: tl.tuple,
    scale: float,
    channels: int,
    depth: int,
    modes: tl.tuple,
    group: tl.tuple,
    DEPTHS: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    EXACT: tl.constexpr,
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
        even = gather(sheet + cos_b * row + cos_c, inside)
        even -= sign_b * sign_c * gather(sheet + sin_b * row + sin_c, inside)
        odd = sign_b * gather(sheet + sin_b * row + cos_c, inside)
        odd += sign_c * gather(sheet + cos_b * row + sin_c, inside)
        cosines, sines = _depth_waves(basis, a, d, modes[0], depth)
        total += product(cosines, even + odd, EXACT) + product(sines, even - odd, EXACT)

    spectrum += volume // channels * strides[0] + volume % channels * strides[1]
    spectrum += _place(a, group[0], strides[2:4])[:, None]
    spectrum += (_place(b, group[1], strides[4:6]) + _place(c, group[2], strides[6:]))[None, :]
    scatter(spectrum, scale * total, (a < 2 * modes[0])[:, None] & (column < count)[None, :])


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
    basis: tl.tensor,
    strides: tl.tuple,
    scale: float,
    channels: int,
    depth: int,
    modes: tl.tuple,
    group: tl.tuple,
    DEPTHS: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    EXACT: tl.constexpr,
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
            values += weight * gather(places, inside & (weight != 0))
        values = tl.where(sine_b & sine_c, -values, values)
        cosines, sines = _depth_waves(basis, a, d, modes[0], depth)
        total += product(cosines.T, values, EXACT)
        values = tl.where(sine_b != sine_c, -values, values)
        total += product(sines.T, values, EXACT)

    sheets += (volume * depth + d[:, None]) * sheet_size + column[None, :]
    tl.store(sheets, scale * total, mask=(d < depth)[:, None] & (column < sheet_size)[None, :])
