"""`attention_mix`: checks, operators and gradients."""

from typing import Any

import torch
from torch import Tensor

from ..backend import choose_for_width, launchers, needs_checks
from ..checks import check_exactly, check_gpu_width, check_lengths, check_positive
from ..registration import register
from ..shapes import new_gradients
from . import reference


def attention_mix(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> Tensor:
    """The sum over heads of SELU((U to_query) U^T) U to_output, in the working type.

    U is `spectrum`, (batch, tokens, members, channels). The matrices act on each member's channels:
    they are (heads, channels, channels) and (heads, channels, outputs).
    """
    if (backend := choose_for_width(spectrum, *to_output.shape[1:])) == "reference":
        return reference.attention_mix(spectrum, to_query, to_output)
    return _mix(spectrum, to_query, to_output, backend)[0]


def _shapes(
    spectrum: Tensor, to_query: Tensor, to_output: Tensor, backend: str
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the result, and of the heads' outputs, which each backend lays out in its own way."""
    batch, tokens, members, channels = shape = spectrum.shape
    heads, _, outputs = to_output.shape
    if needs_checks(backend):
        check_positive(heads=heads, outputs=outputs)
        check_gpu_width(channels, outputs)
        check_lengths("feature widths", [members * channels])
        matrices = (to_query, (heads, channels, channels)), (to_output, (heads, channels, outputs))
        check_exactly(spectrum, torch.float32, (spectrum, shape), *matrices)
    return (batch, tokens, members, outputs), (batch, heads, members * channels, tokens)


def _empty_outputs(
    spectrum: Tensor, to_query: Tensor, to_output: Tensor, backend: str = "cpu"
) -> tuple[Tensor, Tensor]:
    mixed, attended = _shapes(spectrum, to_query, to_output, backend)
    return spectrum.new_empty(*mixed), spectrum.new_empty(*attended)


def _attention_mix(
    spectrum: Tensor, to_query: Tensor, to_output: Tensor, backend: str = "cpu"
) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(spectrum, to_query, to_output, backend)
    if spectrum.numel():
        launchers("attention_mix", backend).mix((spectrum, to_query, to_output), outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.backend = inputs[3]


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 4
    return *_mix_backward(*ctx.saved_tensors, grad, ctx.backend), None


def _empty_gradients(
    spectrum: Tensor,
    to_query: Tensor,
    to_output: Tensor,
    attended: Tensor,
    grad: Tensor,
    backend: str = "cpu",
) -> list[Tensor]:
    if needs_checks(backend):
        shapes = _shapes(spectrum, to_query, to_output, backend)
        check_exactly(spectrum, torch.float32, (grad, shapes[0]), (attended, shapes[1]))
    return new_gradients(spectrum, spectrum, to_query, to_output)


def _attention_mix_backward(
    spectrum: Tensor,
    to_query: Tensor,
    to_output: Tensor,
    attended: Tensor,
    grad: Tensor,
    backend: str = "cpu",
) -> list[Tensor]:
    inputs = spectrum, to_query, to_output, attended, grad
    grads = _empty_gradients(*inputs, backend)
    if not spectrum.numel():
        return [each.zero_() for each in grads]
    launchers("attention_mix", backend).mix_backward(inputs, grads)
    return grads


_mix = register(_attention_mix, _empty_outputs, _context, _backward)
_mix_backward = register(_attention_mix_backward, _empty_gradients)
