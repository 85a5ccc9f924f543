"""`frequency_conv`: one operator for the output and for gradients of any order.

The sum of output * convolve(weight, spectrum) is linear in each of the three, and the operator is
its derivative with respect to the one that is left out.
"""

from typing import Any

from torch import Tensor

from ..backend import choose
from ..registration import register
from . import cpu, reference


def frequency_conv(weight: Tensor, spectrum: Tensor) -> Tensor:
    """(outputs, inputs, *frequencies) on (batch, inputs, *frequencies), of one type."""
    if choose(spectrum) != "cpu":
        return reference.convolve(weight, spectrum)
    return _contract(weight, spectrum, None)


def _empty_missing(weight: Tensor | None, spectrum: Tensor | None, output: Tensor | None) -> Tensor:
    match weight, spectrum, output:
        case None, Tensor(), Tensor():
            return spectrum.new_empty(output.shape[1], *spectrum.shape[1:])
        case Tensor(), None, Tensor():
            return weight.new_empty(output.shape[0], *weight.shape[1:])
        case Tensor(), Tensor(), None:
            return weight.new_empty(spectrum.shape[0], weight.shape[0], *weight.shape[2:])
    raise ValueError("the operator takes two of the weight, the spectrum and the output")


def _frequency_conv(
    weight: Tensor | None, spectrum: Tensor | None, output: Tensor | None
) -> Tensor:
    result, given = _empty_missing(weight, spectrum, output), (weight, spectrum, output)
    operands = [result if each is None else each for each in given]
    if not operands[1].numel():
        return result.zero_()
    cpu.contract(operands, [each is None for each in given].index(True))
    return result


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    operands = [grad if each is None else each for each in ctx.saved_tensors]
    return tuple(
        _contract(*operands[:i], None, *operands[i + 1 :]) if needed else None
        for i, needed in enumerate(ctx.needs_input_grad)
    )


_contract = register(_frequency_conv, _empty_missing, _context, _backward)
