"""Launches the Triton attention."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..launch import Team, cdiv, is_exact, launch, multiprocessors, two_tiles
from ..tiles import matrices, tileable
from .gpu_kernels import split_rows, weighted_sum

# A tile's rows and terms, for weights that are SELU's value and for those that are its slope.
TILES = {False: (64, 32, Team(4, 3)), True: (64, 32, Team(4, 2))}
MOST_COLUMNS, PROGRAMS_AT_ONCE = 96, 2
SPLIT_ROWS = 16

Operand = tuple[int, int, int, int]  # first half, first scale, rows, padded width


class Split(NamedTuple):
    """Several (batch, heads, rows, width) as `split_rows` leaves them."""

    halves: Tensor
    scales: Tensor
    pieces: int


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, out: Tensor) -> None:
    split, (of_q, of_k, *of_v) = _split(q, k) if k is v else _split(q, k, v)
    _sum(out, split, (of_q, of_k), None, of_v[0] if of_v else of_k, scale)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: float, grads: tuple[Tensor, ...]
) -> None:
    split, (of_q, of_k, of_v, of_grad) = _split(q, k, v, grad)
    _sum(grads[0], split, (of_q, of_k), (of_grad, of_v), of_k, scale)
    _sum(grads[1], split, (of_k, of_q), (of_v, of_grad), of_q, scale)
    _sum(grads[2], split, (of_k, of_q), None, of_grad, scale)


def _split(*sources: Tensor) -> tuple[Split, tuple[Operand, ...]]:
    sources = tuple(map(tileable, sources))
    first, layouts = sources[0], tuple(map(matrices, sources))
    batch, heads, _, _ = first.shape
    pieces = 2 if is_exact(first.dtype) else 1
    operands, halves, scales, tiles = _places(batch * heads, layouts, pieces)
    arrays = first.new_empty(halves, dtype=torch.half), first.new_empty(scales, dtype=torch.float)
    launch(
        *(split_rows, len(sources) * batch * heads * tiles, Team(), (*arrays, sources)),
        *(layouts, operands, heads, tiles, pieces, SPLIT_ROWS, 128),
    )
    return Split(*arrays, pieces), operands


@lru_cache(maxsize=256)
def _places(
    heads: int, layouts: tuple[Any, ...], pieces: int
) -> tuple[tuple[Operand, ...], int, int, int]:
    """Where each operand lies, the two buffers' sizes, and the most tiles that a head has."""
    operands, halves, scales = [], 0, 0
    for rows, width, *_ in layouts:
        step = sum(two_tiles(width, MOST_COLUMNS))
        operands.append((halves, scales, rows, cdiv(width, step) * step))
        halves += heads * rows * pieces * operands[-1][3]
        scales += heads * cdiv(rows, 16) * 16
    return tuple(operands), halves, scales, cdiv(max(each[0] for each in layouts), SPLIT_ROWS)


def _sum(
    out: Tensor,
    split: Split,
    scores: tuple[Operand, Operand],
    slope: tuple[Operand, Operand] | None,
    values: Operand,
    scale: float,
) -> None:
    batch, heads, rows, width = out.shape
    sizes = batch * heads, rows, width, multiprocessors(out)
    programs, parts, team, numbers = _plan(*sizes, scores, slope, values)
    partial = out if parts == 1 else out.new_empty(parts, batch, heads, rows, width)
    arrays = partial, split.halves, split.scales
    launch(weighted_sum, programs, team, arrays, scale, *numbers, split.pieces)
    if parts > 1:
        torch.sum(partial, 0, out=out)


@lru_cache(maxsize=256)
def _plan(
    heads: int,
    rows: int,
    width: int,
    processors: int,
    scores: tuple[Operand, Operand],
    slope: tuple[Operand, Operand] | None,
    values: Operand,
) -> tuple[int, int, Team, tuple[Any, ...]]:
    down, step, team = TILES[slope is not None]
    operands = *scores, *(slope or scores), values
    shapes = [(*two_tiles(each[3], MOST_COLUMNS), each[3]) for each in operands[::2]]
    programs = heads * cdiv(rows, down) * cdiv(width, sum(shapes[2][:2]))
    # Too few rows to fill the card: split the sum as well.
    wanted = max(1, PROGRAMS_AT_ONCE * processors // programs)
    terms_per_part = max(2, cdiv(values[2], wanted * step)) * step
    parts = cdiv(values[2], terms_per_part)
    numbers = (
        *(each[:3] for each in operands),
        *(width, heads, terms_per_part, slope is not None, down, step, *shapes),
    )
    return parts * programs, parts, team, numbers
