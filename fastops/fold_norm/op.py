"""`fold_norm`: checks, operators and gradients."""

from typing import Any

import torch
from torch import Tensor, nn

from ..backend import launchers, needs_checks
from ..checks import check_exactly, check_gpu_width
from ..hartley.layout import channels_of
from ..precision import cast
from ..registration import register
from ..shapes import new_gradients
from ..summary import Affine, Summarised


def fold_norm(
    x: Summarised, point: nn.Linear | None, far: Tensor | None, norm: nn.GroupNorm, backend: str
) -> Affine:
    """The Affine that equals norm(point(x) + idht(far)).

    A matrix in far's place stands for its product with x's spectrum.
    """
    centre, weight, bias, waves, _ = _fold(
        *(x.values.detach(), x.mean, x.covariance, None if far is None else x.spectrum, far),
        *(*folded_parameters(point, norm), norm.eps, backend),
    )
    return Affine(centre, weight, bias, None if far is None else waves)


def folded_parameters(point: nn.Linear | None, norm: nn.GroupNorm) -> tuple[Tensor | None, ...]:
    """The weight, bias, gain and shift, as the kernels take them."""
    layer = (None, None) if point is None else (_single(point.weight), _single(point.bias))
    return *layer, _single(norm.weight), _single(norm.bias)


def _single(parameter: Tensor) -> Tensor:
    return cast(parameter, torch.float32)


def _check(
    mean: Tensor,
    covariance: Tensor,
    spectrum: Tensor | None,
    far: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    gain: Tensor,
) -> None:
    batch, channels = shape = mean.shape
    vector, matrix = (channels,), (channels, channels)
    check_gpu_width(channels)
    if (weight is None) != (bias is None):
        raise ValueError("the operator takes a bias exactly where it has a weight")
    check_exactly(mean, torch.float64, (mean, shape), (covariance, (batch, *matrix)))
    check_exactly(mean, torch.float32, (weight, matrix), (bias, vector), (gain, vector))
    if spectrum is None and far is None:
        return
    if spectrum is None or far is None or weight is None or spectrum.ndim not in (5, 8):
        raise ValueError("the two spectra come together, with weights")
    size = spectrum.shape
    if (size[0], channels_of(spectrum)) != shape or 0 in size[1:]:
        raise ValueError(f"a spectrum of {tuple(size)} does not go with a mean of {tuple(shape)}")
    check_exactly(mean, torch.float32, (spectrum, size), (far, matrix if far.ndim == 2 else size))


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
    backend: str = "cpu",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The Affine's four, then each sample's 1 / deviation."""
    batch, channels = mean.shape
    if needs_checks(backend):
        _check(mean, covariance, spectrum, far, weight, bias, gain)
        check_exactly(mean, torch.float32, (shift, (channels,)))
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
    backend: str = "cpu",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    inputs = mean, covariance, spectrum, far, weight, bias, gain, shift
    *affine, waves, scale = outputs = _empty_affine(x, *inputs, eps, backend)
    if mean.numel():
        wanted = *affine, None if far is None else waves, scale
        launchers("fold_norm", backend).fold(x, inputs, eps, wanted)
    return outputs


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[1:8], output[4])
    ctx.mark_non_differentiable(output[0], output[4])
    ctx.set_materialize_grads(False)
    ctx.backend = inputs[10]


def _backward(ctx: Any, of_centre: None, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
    saved, (of_weight, of_bias, of_far, _) = ctx.saved_tensors, incoming
    _, covariance, spectrum, *_, gain, _ = saved
    *grads, grad_shift = _fold_backward(
        *saved,
        gain.new_zeros(covariance.shape) if of_weight is None else of_weight,
        gain.new_zeros(covariance.shape[:2]) if of_bias is None else of_bias,
        gain.new_zeros(0 if spectrum is None else spectrum.shape) if of_far is None else of_far,
        ctx.backend,
    )
    wanted = [None if each is None else grad for each, grad in zip(saved, grads, strict=False)]
    return None, *wanted, grad_shift, None, None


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
    backend: str = "cpu",
) -> list[Tensor]:
    if needs_checks(backend):
        _check(mean, covariance, spectrum, far, weight, bias, gain)
        check_exactly(mean, torch.float64, (scale, mean.shape[:1]))
        incoming = [(of_weight, covariance.shape), (of_bias, mean.shape)]
        incoming += [] if spectrum is None else [(of_far, spectrum.shape)]
        check_exactly(mean, torch.float32, *incoming)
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
    backend: str = "cpu",
) -> list[Tensor]:
    inputs = mean, covariance, spectrum, far, weight, bias, gain, scale, of_weight, of_bias
    grads = _empty_gradients(*inputs, of_far, backend)
    if not mean.numel():
        return [each.zero_() for each in grads]
    wanted = [each if each.numel() else None for each in grads]
    incoming = *inputs, None if far is None else of_far
    launchers("fold_norm", backend).fold_backward(incoming, wanted)
    return grads


_fold = register(_fold_norm, _empty_affine, _context, _backward)
_fold_backward = register(_fold_norm_backward, _empty_gradients)
