"""`attention_mix`: operators and gradients. On a GPU the definition runs, around the Triton op."""

from typing import Any

from torch import Tensor

from ..backend import choose
from ..registration import register
from ..shapes import new_gradients
from . import cpu, reference


def attention_mix(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> Tensor:
    """The sum over heads of SELU((U to_query) U^T) U to_output, in the working type.

    U is `spectrum`, (batch, tokens, members, channels). The matrices act on each member's channels:
    they are (heads, channels, channels) and (heads, channels, outputs).
    """
    if choose(spectrum) != "cpu":
        return reference.attention_mix(spectrum, to_query, to_output)
    return _mix(spectrum, to_query, to_output)[0]


def _empty_outputs(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and each head's output for the backward pass."""
    batch, tokens, members, channels = spectrum.shape
    heads, _, outputs = to_output.shape
    return (
        spectrum.new_empty(batch, tokens, members, outputs),
        spectrum.new_empty(batch, heads, members * channels, tokens),
    )


def _attention_mix(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(spectrum, to_query, to_output)
    if spectrum.numel():
        cpu.mix((spectrum, to_query, to_output), outputs)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    return (None,) * 3 if grad is None else tuple(_mix_backward(*ctx.saved_tensors, grad))


def _empty_gradients(
    spectrum: Tensor, to_query: Tensor, to_output: Tensor, attended: Tensor, grad: Tensor
) -> list[Tensor]:
    return new_gradients(spectrum, spectrum, to_query, to_output)


def _attention_mix_backward(
    spectrum: Tensor, to_query: Tensor, to_output: Tensor, attended: Tensor, grad: Tensor
) -> list[Tensor]:
    inputs = spectrum, to_query, to_output, attended, grad
    grads = _empty_gradients(*inputs)
    if not spectrum.numel():
        return [each.zero_() for each in grads]
    cpu.mix_backward(inputs, grads)
    return grads


_mix = register(_attention_mix, _empty_outputs, _context, _backward)
_mix_backward = register(_attention_mix_backward, _empty_gradients)
