"""Channel matrices on a spectrum: one operator for the output and for gradients of any order.

The sum of output * convolve(weight, spectrum) is linear in each of the three, and the operator is
its derivative with respect to the one that is left out.
"""

from typing import Any

from torch import Tensor

from ..backend import choose
from ..registration import register
from . import cpu, reference


def mix_channels(weight: Tensor, spectrum: Tensor) -> Tensor:
    """One (outputs, inputs) matrix on all of (batch, inputs, *frequencies), of one type."""
    if choose(spectrum) != "cpu":
        return reference.mix_channels(weight, spectrum)
    return _contract(weight, spectrum, None, False, True)


def mix_and_add(weight: Tensor, x: Tensor, bias: Tensor, addend: Tensor | None) -> Tensor:
    """`mix_channels` on the C++ backend, plus each channel's bias and a map, in the same pass."""
    return _contract(weight, x, None, False, True, bias, addend)


def frequency_conv(weight: Tensor, spectrum: Tensor) -> Tensor:
    """(outputs, inputs, *frequencies) on (batch, inputs, *frequencies), of one type."""
    if choose(spectrum) != "cpu":
        return reference.convolve(weight, spectrum)
    return _contract(weight, spectrum, None, False, False)


def fourier_conv(weight: Tensor, spectrum: Tensor) -> Tensor:
    """Complex matrices, (*frequencies, 2, in, out), on (batch, *frequencies, channels).

    The spectrum has one more mode along each axis, since the mirror of -k is +k.
    """
    if choose(spectrum) != "cpu":
        return reference.convolve_fourier(weight, spectrum)
    return _contract(weight, spectrum, None, True, False)


def _empty_missing(
    weight: Tensor | None,
    spectrum: Tensor | None,
    output: Tensor | None,
    fourier: bool,
    shared: bool = False,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    match weight, spectrum, output:
        case None, Tensor(), Tensor() if fourier:
            _, d, h, w, channels = spectrum.shape
            return spectrum.new_empty(d - 2, h - 2, w - 2, 2, channels, channels)
        case None, Tensor(), Tensor():
            return spectrum.new_empty(output.shape[1], *spectrum.shape[1 : 2 if shared else None])
        case (Tensor(), None, Tensor() as other) | (Tensor(), Tensor() as other, None) if fourier:
            return other.new_empty(*other.shape)
        case Tensor(), None, Tensor():
            return output.new_empty(output.shape[0], weight.shape[1], *output.shape[2:])
        case Tensor(), Tensor(), None:
            return spectrum.new_empty(spectrum.shape[0], weight.shape[0], *spectrum.shape[2:])
    raise ValueError("the operator takes two of the weight, the spectrum and the output")


def _frequency_conv(
    weight: Tensor | None,
    spectrum: Tensor | None,
    output: Tensor | None,
    fourier: bool,
    shared: bool = False,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    operands: list[Any] = [weight, spectrum, output]
    missing = 0 if weight is None else 1 if spectrum is None else 2
    result = operands[missing] = _empty_missing(weight, spectrum, output, fourier, shared)
    if (fourier or not shared) and (bias is not None or addend is not None):
        raise ValueError("a bias and an addend go only with one matrix for all frequencies")
    if not operands[1].numel():
        return result.zero_()
    cpu.contract(operands, missing, fourier, shared, bias, addend)
    return result


def _context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.kind = inputs[3:5]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    operands = [grad if each is None else each for each in ctx.saved_tensors]
    needs = ctx.needs_input_grad  # torch leaves out the last arguments where they are defaults
    grads = [
        _contract(*operands[:i], None, *operands[i + 1 :], *ctx.kind) if needed else None
        for i, needed in enumerate(needs[:5])
    ]
    if len(needs) > 5:
        grads.append(grad.sum((0, 2, 3, 4)) if needs[5] else None)
    if len(needs) > 6:
        grads.append(grad if needs[6] else None)
    return tuple(grads)


_contract = register(_frequency_conv, _empty_missing, _context, _backward)
