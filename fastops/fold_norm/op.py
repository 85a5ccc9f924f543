"""`fold_norm`: operators and gradients. On a GPU the definition runs, in a few small launches."""

from typing import Any

import torch
from torch import Tensor, nn

from ..precision import cast
from ..registration import register
from ..shapes import new_gradients
from ..summary import Affine, Summarised
from . import cpu, reference


def fold_norm(
    x: Summarised, point: nn.Linear | None, far: Tensor | None, norm: nn.GroupNorm, backend: str
) -> Affine:
    """The Affine that equals norm(point(x) + idht(far)).

    A matrix in far's place stands for its product with x's spectrum.
    """
    if backend != "cpu":
        far = None if far is None else reference.as_spectrum(far, x.spectrum)
        return reference.fold_norm(x, point, far, norm)
    centre, weight, bias, waves, _ = _fold(
        *(x.values.detach(), x.mean, x.covariance, None if far is None else x.spectrum, far),
        *(*folded_parameters(point, norm), norm.eps),
    )
    return Affine(centre, weight, bias, None if far is None else waves)


def folded_parameters(point: nn.Linear | None, norm: nn.GroupNorm) -> tuple[Tensor | None, ...]:
    """The weight, bias, gain and shift, as the C++ takes them."""
    layer = (None, None) if point is None else (_single(point.weight), _single(point.bias))
    return *layer, _single(norm.weight), _single(norm.bias)


def _single(parameter: Tensor) -> Tensor:
    return cast(parameter, torch.float32)


def _empty_affine(
    x: Tensor,
    mean: Tensor,
    covariance: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The Affine's four, then each sample's 1 / deviation."""
    batch, channels = mean.shape
    return (
        gain.new_empty(batch, channels),
        gain.new_empty(batch, channels, channels),
        gain.new_empty(batch, channels),
        gain.new_empty(0) if spectrum is None else gain.new_empty(*spectrum.shape),
        mean.new_empty(batch),
    )


def _fold_norm(
    x: Tensor,
    mean: Tensor,
    covariance: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    inputs = mean, covariance, spectrum, far, weight, bias, gain, shift
    *affine, waves, scale = outputs = _empty_affine(x, *inputs, eps)
    if mean.numel():
        cpu.fold(x, inputs, eps, (*affine, None if far is None else waves, scale))
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[1:8], output[4])
    ctx.mark_non_differentiable(output[0], output[4])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, of_centre: None, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
    saved, (of_weight, of_bias, of_far, _) = ctx.saved_tensors, incoming
    _, covariance, spectrum, *_, gain, _ = saved
    *grads, grad_shift = _fold_backward(
        *saved,
        gain.new_zeros(covariance.shape) if of_weight is None else of_weight,
        gain.new_zeros(covariance.shape[:2]) if of_bias is None else of_bias,
        gain.new_zeros(0 if spectrum is None else spectrum.shape) if of_far is None else of_far,
    )
    wanted = [None if each is None else grad for each, grad in zip(saved, grads, strict=False)]
    return None, *wanted, grad_shift, None


def _empty_gradients(
    mean: Tensor,
    covariance: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    scale: Tensor,
    of_weight: Tensor,
    of_bias: Tensor,
    of_far: Tensor,
) -> list[Tensor]:
    singles = new_gradients(gain, spectrum, far, weight, bias, gain, gain)
    return new_gradients(mean, mean, covariance) + singles


def _fold_norm_backward(
    mean: Tensor,
    covariance: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
    scale: Tensor,
    of_weight: Tensor,
    of_bias: Tensor,
    of_far: Tensor,
) -> list[Tensor]:
    inputs = mean, covariance, spectrum, far, weight, bias, gain, scale, of_weight, of_bias
    grads = _empty_gradients(*inputs, of_far)
    if not mean.numel():
        return [each.zero_() for each in grads]
    wanted = [each if each.numel() else None for each in grads]
    cpu.fold_backward((*inputs, None if far is None else of_far), wanted)
    return grads


_fold = register(_fold_norm, _empty_affine, _context, _backward)
_fold_backward = register(_fold_norm_backward, _empty_gradients)
