"""Adds up what a GPU kernel's programs summed apart, always in one order."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Team, cdiv, launch
from .tiles import span


def tile_for(parts: int) -> tuple[int, int]:
    """The sums that a program takes, and their parts at a time."""
    return (128, 16) if parts <= 64 else (1, 2048)


def add_parts(parts: Tensor, *totals: Tensor) -> None:
    """`parts` is (groups, sums, parts). Each contiguous total takes its share of a group's sums."""
    groups, sums, count = parts.shape
    sizes, tile = tuple([each.numel() // groups for each in totals]), tile_for(count)
    numbers = sizes, groups * sums, sums, count, *tile
    launch(sum_of_parts, cdiv(groups * sums, tile[0]), Team(), (parts, totals), *numbers)


@triton.jit
def totals_of(starts: tl.tensor, wanted: tl.tensor, count: int, TERMS: tl.constexpr) -> tl.tensor:
    """In float64, of the `count` numbers from each start."""
    total = tl.zeros((starts.shape[0], TERMS), tl.float64)
    for first in range(0, count, TERMS):
        part = first + tl.arange(0, TERMS)[None, :]
        inside = wanted[:, None] & (part < count)
        total += tl.load(starts[:, None] + part, mask=inside, other=0.0).to(tl.float64)
    return tl.sum(total, 1)


@triton.jit(do_not_specialize=["everything", "sums", "count"])
def sum_of_parts(
    parts: tl.tensor,
    totals: tl.tuple,
    sizes: tl.tuple,
    everything: int,
    sums: int,
    count: int,
    SUMS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    number = span(tl.program_id(0).to(tl.int64) * SUMS, SUMS)
    group, place, wanted = number // sums, number % sums, number < everything
    total = totals_of(parts + number * count, wanted, count, TERMS)
    for n in tl.static_range(len(totals)):
        is_its = wanted & (place >= 0) & (place < sizes[n])
        tl.store(totals[n] + group * sizes[n] + place, total, mask=is_its)
        place -= sizes[n]
