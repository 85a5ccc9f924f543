"""Triton kernels of the convolutions of kernel and stride 2.

They are products between tiles of (voxels, map channels) and (voxels, image corners), where corner
8 c + 4 i + 2 j + l of voxel (d, h, w) is the image's (c, 2 d + i, 2 h + j, 2 w + l). The image's
`shape` is (channels, depth, height, width, five strides). A map's layout is (channels, then the
strides of batch, channel and depth), with contiguous planes. `widest` is the most channels of one.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, multiply, pieces, span, store_tile


@triton.jit
def _locate(tile: tl.tensor, shape: tl.tuple, VOXELS: tl.constexpr) -> tl.tuple:
    """A numbered tile's sample, depth and first voxel within the plane, and the plane's voxels."""
    depth, plane = tl.cdiv(shape[1], 2), tl.cdiv(shape[2], 2) * tl.cdiv(shape[3], 2)
    tiles = tl.cdiv(plane, VOXELS)
    return (
        tile // tiles // depth,
        tile // tiles % depth,
        (tile % tiles).to(tl.int32) * VOXELS,
        plane,
    )


@triton.jit
def _lines(
    shape: tl.tuple, at: tl.tuple, corner: tl.tensor, CORNERS: tl.constexpr, VOXELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets into the image and their mask, as (corners / 2, 2 voxels): l varies fastest."""
    line, place = span(corner // 2, CORNERS // 2), tl.arange(0, 2 * VOXELS)
    c, d, j = line // 4, 2 * at[1] + line // 2 % 2, (line % 2).to(tl.int32)
    width, voxel = tl.cdiv(shape[3], 2), at[2] + place // 2
    h, w = 2 * (voxel // width), 2 * (voxel % width) + place % 2
    of_line = at[0] * shape[4] + c * shape[5] + d * shape[6] + j.to(tl.int64) * shape[7]
    of_place = h.to(tl.int64) * shape[7] + w.to(tl.int64) * shape[8]
    rows_left = tl.where((c < shape[0]) & (d < shape[1]), shape[2] - j, 0)
    inside = tl.where(w < shape[3], h, shape[2])[None, :] < rows_left[:, None]
    return of_line[:, None] + of_place[None, :], inside


@triton.jit
def _load_corners(
    image: tl.tensor,
    shape: tl.tuple,
    at: tl.tuple,
    corner: tl.tensor,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    EXACT: tl.constexpr,
) -> tl.tuple:
    offsets, inside = _lines(shape, at, corner, CORNERS, VOXELS)
    lines = tl.load(image + offsets, mask=inside, other=0.0).to(tl.float32)
    corners = lines.reshape(CORNERS // 2, VOXELS, 2).permute(1, 0, 2).reshape(VOXELS, CORNERS)
    return pieces(corners, EXACT)


@triton.jit
def _channels(
    map: tl.tensor, layout: tl.tuple, at: tl.tuple, channels: tl.tensor, VOXELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses in a map as (channels, voxels), and their mask."""
    rows = map + at[0] * layout[1] + channels * layout[2] + at[1] * layout[3]
    voxels = at[2] + tl.arange(0, VOXELS)[None, :]
    return rows[:, None] + voxels, (channels < layout[0])[:, None] & (voxels < at[3])


@triton.jit
def _load_maps(
    maps: tl.tuple, layouts: tl.tuple, at: tl.tuple, channels: tl.tensor, VOXELS: tl.constexpr
) -> tl.tuple:
    """All at once, so that the loads are in flight together."""
    tiles: tl.tuple = ()
    for n in tl.static_range(len(maps)):
        places, inside = _channels(maps[n], layouts[n], at, channels, VOXELS)
        tiles += (tl.load(places, mask=inside, other=0.0),)
    return tiles


@triton.jit
def _stacked(
    start: tl.tensor, layouts: tl.tuple, NUMBER: tl.constexpr, corners: tl.tensor
) -> tl.tuple:
    """A map's rows of a contiguous (all maps' channels, corners), for `load_tile`."""
    for n in tl.static_range(NUMBER):
        start += tl.cast(layouts[n][0], tl.int64) * corners
    return start, layouts[NUMBER][0], corners, corners, 1


@triton.jit
def upsample_tiles(
    image: tl.tensor,
    maps: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    addend: tl.tensor,
    shape: tl.tuple,
    layouts: tl.tuple,
    widest: int,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """`addend` has the image's strides, and may be the image."""
    program, count = tl.program_id(0).to(tl.int64), 8 * shape[0]
    at = _locate(program // tl.cdiv(count, CORNERS), shape, VOXELS)
    corner = program % tl.cdiv(count, CORNERS) * CORNERS
    offsets, inside = _lines(shape, at, corner, CORNERS, VOXELS)
    if addend is not None:
        before = tl.load(addend + offsets, mask=inside, other=0.0)

    total = tl.zeros((VOXELS, CORNERS), tl.float32)
    for first in range(0, widest, CHANNELS):
        tiles = _load_maps(maps, layouts, at, span(first, CHANNELS), VOXELS)
        factors: tl.tuple = ()
        for n in tl.static_range(len(maps)):
            matrix = _stacked(weight, layouts, n, count)
            factors += (load_tile(matrix, first, corner, CHANNELS, CORNERS),)
        for n in tl.static_range(len(maps)):
            total += multiply(pieces(tiles[n].to(tl.float32).T, EXACT), pieces(factors[n], EXACT))

    lines = total.reshape(VOXELS, CORNERS // 2, 2).permute(1, 0, 2).reshape(offsets.shape)
    if bias is not None:
        c = span(corner // 2, CORNERS // 2) // 4
        lines += tl.load(bias + c, mask=c < shape[0], other=0.0)[:, None]
    if addend is not None:
        lines += before
    tl.store(image + offsets, lines, mask=inside)


@triton.jit
def downsample_tiles(
    image: tl.tensor,
    maps: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    shape: tl.tuple,
    layouts: tl.tuple,
    widest: int,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """With a bias there is one map."""
    program, count = tl.program_id(0).to(tl.int64), 8 * shape[0]
    at = _locate(program // tl.cdiv(widest, CHANNELS), shape, VOXELS)
    channel = program % tl.cdiv(widest, CHANNELS) * CHANNELS

    totals = (tl.zeros((VOXELS, CHANNELS), tl.float32),) * len(maps)
    for first in range(0, count, CORNERS):
        corners = _load_corners(image, shape, at, first, CORNERS, VOXELS, EXACT)
        added: tl.tuple = ()
        for n in tl.static_range(len(maps)):
            matrix = _stacked(weight, layouts, n, count)
            factors = load_tile(matrix, channel, first, CHANNELS, CORNERS)
            added += (totals[n] + multiply(corners, pieces(factors.T, EXACT)),)
        totals = added
    for n in tl.static_range(len(maps)):
        total = totals[n].T
        if bias is not None:
            total += load_tile((bias, widest, 1, 1, 1), channel, 0, CHANNELS, 1)
        places, inside = _channels(maps[n], layouts[n], at, span(channel, CHANNELS), VOXELS)
        tl.store(places, total, mask=inside)


@triton.jit
def weight_gradient_tiles(
    image: tl.tensor,
    maps: tl.tuple,
    sums: tl.tensor,
    shape: tl.tuple,
    layouts: tl.tuple,
    widest: int,
    part_stride: int,
    tiles: int,
    parts: int,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    """`sums` is (parts, the maps' channels, corners)."""
    program, count = tl.program_id(0).to(tl.int64), 8 * shape[0]
    down, across = tl.cdiv(widest, CHANNELS), tl.cdiv(count, CORNERS)
    channel, corner = program // across % down * CHANNELS, program % across * CORNERS
    part = program // across // down

    totals = (tl.zeros((CHANNELS, CORNERS), tl.float32),) * len(maps)
    for turn in range(tl.cdiv(tiles - part, parts)):
        at = _locate(turn * parts + part, shape, VOXELS)
        values = _load_maps(maps, layouts, at, span(channel, CHANNELS), VOXELS)
        corners = _load_corners(image, shape, at, corner, CORNERS, VOXELS, EXACT)
        added: tl.tuple = ()
        for n in tl.static_range(len(maps)):
            added += (totals[n] + multiply(pieces(values[n].to(tl.float32), EXACT), corners),)
        totals = added
    for n in tl.static_range(len(maps)):
        store_tile(
            _stacked(sums + part * part_stride, layouts, n, count), channel, corner, totals[n]
        )
