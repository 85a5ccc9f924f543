"""Triton kernels of the convolutions of kernel and stride 2.

They are products between tiles of (map channels, voxels) and (image corners, voxels), where corner
8 c + 4 i + 2 j + l of voxel (d, h, w) is the image's (c, 2 d + i, 2 h + j, 2 w + l). An image is
(address, channels, depth, height, width, five strides). A map is (address, channels, then the
strides of batch, channel and depth), with contiguous planes.
"""

import triton
import triton.language as tl

from ..tiles import load_tile, span, store_tile


@triton.jit
def _locate(tile: tl.tensor, image: tl.tuple, VOXELS: tl.constexpr) -> tl.tuple:
    """A numbered tile's sample, depth, voxels within the plane, and which of them exist."""
    depth, plane = tl.cdiv(image[2], 2), tl.cdiv(image[3], 2) * tl.cdiv(image[4], 2)
    tiles = tl.cdiv(plane, VOXELS)
    voxels = (tile % tiles * VOXELS).to(tl.int32) + tl.arange(0, VOXELS)[None, :]
    return tile // tiles // depth, tile // tiles % depth, voxels, voxels < plane


@triton.jit
def _corners(image: tl.tuple, at: tl.tuple, corners: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Offsets into the image, and their mask."""
    width = tl.cdiv(image[4], 2)
    c, i, j, k = corners // 8, corners // 4 % 2, corners // 2 % 2, corners % 2
    d, h, w = 2 * at[1] + i, 2 * (at[2] // width), 2 * (at[2] % width)
    of_corner = at[0] * image[5] + c * image[6] + d * image[7] + j * image[8] + k * image[9]
    of_voxel = h.to(tl.int64) * image[8] + w.to(tl.int64) * image[9]
    inside = ((c < image[1]) & (d < image[2]))[:, None]
    inside &= (h + j.to(tl.int32)[:, None] < image[3]) & (w + k.to(tl.int32)[:, None] < image[4])
    return of_corner[:, None] + of_voxel, inside


@triton.jit
def _load_corners(image: tl.tuple, at: tl.tuple, corners: tl.tensor) -> tl.tensor:
    offsets, inside = _corners(image, at, corners)
    return tl.load(image[0] + offsets, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _channels(map: tl.tuple, at: tl.tuple, channels: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Addresses in a map, and their mask."""
    rows = map[0] + at[0] * map[2] + channels * map[3] + at[1] * map[4]
    return rows[:, None] + at[2], (channels < map[1])[:, None] & at[3]


@triton.jit
def _load_channels(map: tl.tuple, at: tl.tuple, channels: tl.tensor) -> tl.tensor:
    places, inside = _channels(map, at, channels)
    return tl.load(places, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def upsample_tiles(
    maps: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    addend: tl.tensor,
    image: tl.tuple,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`addend` has the image's strides, and may be the image."""
    program, count = tl.program_id(0).to(tl.int64), 8 * image[1]
    at = _locate(program // tl.cdiv(count, CORNERS), image, VOXELS)
    corner = program % tl.cdiv(count, CORNERS) * CORNERS

    total = tl.zeros((CORNERS, VOXELS), tl.float32)
    for number in tl.static_range(len(maps)):
        for first in range(0, maps[number][1], CHANNELS):
            transposed = (weight, count, maps[number][1], 1, count)
            factors = load_tile(transposed, corner, first, CORNERS, CHANNELS)
            values = _load_channels(maps[number], at, span(first, CHANNELS))
            total = tl.dot(factors, values, total, input_precision=PRECISION)
        weight += maps[number][1] * count

    corners = span(corner, CORNERS)
    offsets, inside = _corners(image, at, corners)
    if bias is not None:
        total += tl.load(bias + corners // 8, mask=corners < count, other=0.0)[:, None]
    if addend is not None:
        total += tl.load(addend + offsets, mask=inside, other=0.0)
    tl.store(image[0] + offsets, total, mask=inside)


@triton.jit
def downsample_tiles(
    image: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    map: tl.tuple,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    program, count = tl.program_id(0).to(tl.int64), 8 * image[1]
    at = _locate(program // tl.cdiv(map[1], CHANNELS), image, VOXELS)
    channel = program % tl.cdiv(map[1], CHANNELS) * CHANNELS

    total = tl.zeros((CHANNELS, VOXELS), tl.float32)
    for first in range(0, count, CORNERS):
        factors = load_tile((weight, map[1], count, count, 1), channel, first, CHANNELS, CORNERS)
        values = _load_corners(image, at, span(first, CORNERS))
        total = tl.dot(factors, values, total, input_precision=PRECISION)
    if bias is not None:
        total += load_tile((bias, map[1], 1, 1, 1), channel, 0, CHANNELS, 1)
    places, inside = _channels(map, at, span(channel, CHANNELS))
    tl.store(places, total, mask=inside)


@triton.jit
def weight_gradient_tiles(
    image: tl.tuple,
    map: tl.tuple,
    sums: tl.tensor,
    part_stride: int,
    tiles: int,
    tiles_per_part: int,
    CHANNELS: tl.constexpr,
    CORNERS: tl.constexpr,
    VOXELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`sums` is (parts, the map's channels, corners)."""
    program, count = tl.program_id(0).to(tl.int64), 8 * image[1]
    down, across = tl.cdiv(map[1], CHANNELS), tl.cdiv(count, CORNERS)
    channel, corner = program // across % down * CHANNELS, program % across * CORNERS
    part = program // across // down

    total = tl.zeros((CHANNELS, CORNERS), tl.float32)
    for step in range(0, tl.minimum(tiles_per_part, tiles - part * tiles_per_part)):
        at = _locate(part * tiles_per_part + step, image, VOXELS)
        values = _load_channels(map, at, span(channel, CHANNELS))
        corners = _load_corners(image, at, span(corner, CORNERS))
        total = tl.dot(values, corners.T, total, input_precision=PRECISION)
    store_tile((sums + part * part_stride, map[1], count, count, 1), channel, corner, total)
