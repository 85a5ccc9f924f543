"""Launches the Triton projections, around an attention of one head with all heads' queries."""

from collections.abc import Sequence

from torch import Tensor

from ..attention.gpu import attention, attention_backward
from ..launch import Team, cdiv, is_exact, launch
from ..parts import add_parts
from ..shapes import tile_side
from .gpu_kernels import across_heads

ROWS = 64


def mix(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    spectrum, to_query, to_output = map(Tensor.contiguous, inputs)
    mixed, attended = outputs
    q, keys = _queries_and_keys(spectrum, to_query)
    attention(q, keys, keys, 1.0, attended.view_as(q))
    _project(mixed, attended, to_output, merge=True)


def mix_backward(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    spectrum, to_query, to_output, attended, grad = map(Tensor.contiguous, inputs)
    of_spectrum, of_to_query, of_to_output = gradients
    q, keys = _queries_and_keys(spectrum, to_query)
    of_attended, of_q, of_k, of_v = (each.new_empty(*each.shape) for each in (q, q, keys, keys))
    _project(grad, of_attended, to_output, False, attended, of_to_output)
    attention_backward(q, keys, keys, of_attended, 1.0, (of_q, of_k, of_v))
    _project(of_spectrum, of_q, to_query, True, spectrum, of_to_query, (of_k, of_v))


def _queries_and_keys(spectrum: Tensor, to_query: Tensor) -> tuple[Tensor, Tensor]:
    batch, tokens, members, channels = spectrum.shape
    q = spectrum.new_empty(batch, 1, to_query.shape[0] * tokens, members * channels)
    _project(spectrum, q, to_query, merge=False)
    return q, spectrum.view(batch, 1, tokens, members * channels)


def _project(
    shared: Tensor,
    split: Tensor,
    matrices: Tensor,
    merge: bool,
    partner: Tensor | None = None,
    of_matrices: Tensor | None = None,
    addends: tuple[Tensor, ...] | None = None,
) -> None:
    batch, tokens, members, _ = shared.shape
    heads, *widths = matrices.shape
    programs, backward = batch * cdiv(tokens * members, ROWS), of_matrices is not None
    sums = shared.new_empty(1, matrices.numel(), programs) if backward else None
    launch(
        *(across_heads, programs, Team(), (shared, split, matrices, partner, sums, addends)),
        *(tokens * members, heads, *(reversed(widths) if backward else widths)),
        *(tile_side(max(widths)), ROWS, merge, backward, is_exact()),
    )
    if sums is not None and of_matrices is not None:
        add_parts(sums, of_matrices)
