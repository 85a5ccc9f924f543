"""The fused step: checks, operators and gradients.

    y = SELU(weight (x - centre) + bias + idht(far)), plus x with `skip`

In the same pass it can summarise y for the next step. Without weights y is x, and is not written.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..backend import launchers, needs_checks
from ..batching import as_one_batch
from ..checks import check_exactly, check_floating, check_lengths, check_operands
from ..hartley import layout
from ..hartley.basis import scaled_bases
from ..hartley.op import KEEPS_TABLES, check_spectrum, new_spectrum
from ..recycling import new_map
from ..registration import is_unwatched, register
from ..shapes import contiguous, new_gradients, with_whole_planes
from ..summary import Affine, Summarised
from . import cpu

Modes = Sequence[int] | None


def summarise(x: Tensor, modes: Modes, group: layout.Group, backend: str) -> Summarised:
    # Products are summed about a rough mean, so that a large one does not swamp the variance.
    affine = Affine(_roughly_mean(x.detach(), backend), None, None, None)
    outputs = _step(x, *affine, True, True, modes, group, x.dtype, backend)
    _, spectrum, mean, covariance, *passed_on = outputs
    if passed_on:
        x = passed_on[0]
        give_up_gradient(mean)
    return Summarised(x, None if modes is None else spectrum, mean, covariance)


def give_up_gradient(output: Tensor) -> None:
    """Let the step that made `output` overwrite its map's gradient, which saves a stream of memory.

    Only the next step may have read that map, and only under plain autograd.
    """
    if output.grad_fn is not None:
        vars(output.grad_fn)["owns_gradient"] = True


def step(x: Tensor, affine: Affine, skip: bool, dtype: torch.dtype, backend: str) -> Tensor:
    return _step(x, *affine, skip, False, None, None, dtype, backend)[0]


def step_and_summarise(
    x: Tensor,
    affine: Affine,
    skip: bool,
    modes: Modes,
    group: layout.Group,
    dtype: torch.dtype,
    backend: str,
) -> Summarised:
    y, spectrum, *rest = _step(x, *affine, skip, True, modes, group, dtype, backend)
    return Summarised(y, None if modes is None else spectrum, *rest)


def _check(x: Tensor, affine: Affine, skip: bool, modes: Modes) -> None:
    check_floating("x", x)
    batch, channels, *shape = x.shape
    check_lengths("a volume's sides", shape)
    centre, weight, bias, far = affine
    if (weight is None) != (bias is None) or len(shape) != 3:
        raise ValueError("the step takes five axes, and a bias exactly where it has a weight")
    if weight is None and (far is not None or not skip):
        raise ValueError("without weights the step is the identity")
    vector, matrix = (batch, channels), (batch, channels, channels)
    check_exactly(x, torch.float32, (centre, vector), (weight, matrix), (bias, vector))
    if far is not None:
        _check_spectrum_of(x, far, modes)


def _check_spectrum_of(x: Tensor, spectrum: Tensor, modes: Modes) -> None:
    batch, channels, *shape = x.shape
    found = check_spectrum(spectrum, shape)
    fits = (spectrum.shape[0], layout.channels_of(spectrum)) == (batch, channels)
    if not fits or spectrum.device != x.device or found != tuple(modes or found):
        raise ValueError("a spectrum must have x's batch, channels and device, and both one size")


def _packed(
    centre: Tensor, weight: Tensor | None, bias: Tensor | None, far: Tensor | None
) -> Affine:
    """As the launchers take it."""
    return Affine(centre.contiguous(), contiguous(weight), contiguous(bias), far)


def _bases(x: Tensor, far: Tensor | None, other: Tensor | None, backend: str) -> Any:
    either = other if far is None else far
    return None if either is None else scaled_bases(x, layout.modes_of(either), 0.0, backend)[0]


def _empty_step(
    x: Tensor,
    centre: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    far: Tensor | None,
    skip: bool,
    moments: bool,
    modes: Modes,
    group: layout.Group,
    dtype: torch.dtype,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """y, its spectrum, mean and covariance. Those not asked for are empty."""
    spectrum = centre.new_empty(0) if modes is None else new_spectrum(x, modes, group, backend)
    if needs_checks(backend):
        _check(x, Affine(centre, weight, bias, far), skip, modes)
    batch, channels = x.shape[:2] if moments else (0, 0)
    return (
        new_map(x, [0] if weight is None else x.shape, dtype),
        spectrum,
        x.new_empty(batch, channels, dtype=torch.float64),
        x.new_empty(batch, channels, channels, dtype=torch.float64),
    )


def _block_step(
    x: Tensor,
    centre: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    far: Tensor | None,
    skip: bool,
    moments: bool,
    modes: Sequence[int] | None,
    group: Sequence[int] | None,
    dtype: torch.dtype,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    affine = centre, weight, bias, far
    y, spectrum, mean, covariance = _empty_step(
        x, *affine, skip, moments, modes, group, dtype, backend
    )
    if x.numel():
        wanted = None if modes is None else spectrum
        launchers("block", backend).step(
            *(with_whole_planes(x), _packed(*affine), skip, _bases(x, far, wanted, backend)),
            None if weight is None else y,
            (wanted, mean, covariance) if moments else (wanted, None, None),
        )
    return y, spectrum, mean, covariance


def _context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.skip, ctx.moments, ctx.modes, _, _, ctx.backend = inputs[5:]
    ctx.owns_gradient = False
    y, _, mean, covariance = output
    # The next step keeps a summarised y anyway, and the C++ reads it sooner than it recomputes it.
    keeps_y = ctx.moments and inputs[2] is not None and ctx.backend == "cpu"
    ctx.save_for_backward(*inputs[:5], mean, *((y, covariance) if keeps_y else (None, None)))


def _backward(
    ctx: Any,
    grad_y: Tensor | None,
    grad_spectrum: Tensor | None,
    grad_mean: Tensor | None,
    grad_covariance: Tensor | None,
    passed: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    x, centre, weight, bias, far, mean, y, covariance = ctx.saved_tensors
    if ctx.moments and grad_mean is None:
        grad_mean = torch.zeros_like(mean)
    if ctx.moments and grad_covariance is None:
        grad_covariance = mean.new_zeros(*mean.shape, mean.shape[1])
    if weight is None:
        grad_y, passed = passed, None
    arguments: tuple[Any, ...] = (
        *(x, centre, weight, bias, far, ctx.skip, grad_y, passed),
        None if ctx.modes is None else grad_spectrum,
        *((mean, grad_mean, grad_covariance) if ctx.moments else (None, None, None)),
        *(ctx.backend, y, covariance),
    )
    if ctx.owns_gradient and grad_y is not None and _may_hold(grad_y, x, ctx.backend, arguments):
        grads = _written((grad_y, *new_gradients(centre, weight, bias, far)), *arguments)
    else:
        grads = _step_backward(*arguments)
    grad_x, grad_weight, grad_bias, grad_far = grads
    if weight is None:
        grad_weight = grad_bias = None
    return grad_x, None, grad_weight, grad_bias, None if far is None else grad_far, *[None] * 6


def _may_hold(grad_y: Tensor, x: Tensor, backend: str, arguments: Sequence[Any]) -> bool:
    fits = backend == "cpu" and grad_y.dtype == x.dtype and grad_y.is_contiguous()
    return fits and is_unwatched(arguments)


def _empty_gradients(
    x: Tensor,
    centre: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    far: Tensor | None,
    skip: bool,
    grad_y: Tensor | None,
    passed: Tensor | None,
    grad_spectrum: Tensor | None,
    mean: Tensor | None,
    grad_mean: Tensor | None,
    grad_covariance: Tensor | None,
    backend: str,
    y: Tensor | None = None,
    covariance: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if needs_checks(backend):
        modes = None if grad_spectrum is None else layout.modes_of(grad_spectrum)
        _check(x, Affine(centre, weight, bias, far), skip, modes)
        if grad_spectrum is not None:
            _check_spectrum_of(x, grad_spectrum, None)
        if not (mean is None) == (grad_mean is None) == (grad_covariance is None):
            raise ValueError("the mean comes with the gradients of both moments")
        vector = centre.shape
        moments = (mean, vector), (grad_mean, vector), (grad_covariance, (*vector, vector[1]))
        check_exactly(x, torch.float64, *moments)
        check_operands(x, grad_y=(grad_y, x.shape), passed=(passed, x.shape))
    grad_weight, grad_bias, grad_far = new_gradients(centre, weight, bias, far)
    return new_map(x, x.shape, x.dtype), grad_weight, grad_bias, grad_far


def _block_step_backward(
    x: Tensor,
    centre: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    far: Tensor | None,
    skip: bool,
    grad_y: Tensor | None,
    passed: Tensor | None,
    grad_spectrum: Tensor | None,
    mean: Tensor | None,
    grad_mean: Tensor | None,
    grad_covariance: Tensor | None,
    backend: str,
    y: Tensor | None = None,
    covariance: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`passed` is added to x's gradient. Without `y` and its `covariance`, y is recomputed."""
    incoming = grad_y, passed, grad_spectrum, mean, grad_mean, grad_covariance
    arguments = x, centre, weight, bias, far, skip, *incoming, backend, y, covariance
    return _written(_empty_gradients(*arguments), *arguments)


def _written(grads: Any, x: Tensor, *arguments: Any) -> Any:
    *affine, skip, grad_y, passed, grad_spectrum, mean = arguments[:9]
    *of_moments, backend, y, covariance = arguments[9:]
    if x.numel():
        launchers("block", backend).step_backward(
            *(with_whole_planes(x), _packed(*affine), skip),
            _bases(x, affine[3], grad_spectrum, backend),
            (None if y is None else with_whole_planes(y), mean, covariance),
            *(None if each is None else with_whole_planes(each) for each in (grad_y, passed)),
            (grad_spectrum, *of_moments),
            grads[0],
            [each if each.numel() else None for each in grads[1:]],
        )
    return grads


def _empty_mean(x: Tensor, backend: str = "reference") -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1], dtype=torch.float32)


def _rough_mean(x: Tensor, backend: str = "reference") -> Tensor:
    """An operator, since tracing these steps would tie a graph to a range of sizes."""
    if backend != "cpu" or not x.numel():
        d, h, w = (max(size // 8 + 1, 8) for size in x.shape[2:])
        return x[:, :, ::d, ::h, ::w].mean((2, 3, 4), dtype=torch.float32).contiguous()
    cpu.sampled_mean(x, mean := _empty_mean(x))
    return mean


_roughly_mean = register(_rough_mean, _empty_mean, batching=as_one_batch)
_step = register(
    _block_step, _empty_step, _context, _backward, KEEPS_TABLES, as_one_batch, passes_on=True
)
_step_backward = register(
    _block_step_backward, _empty_gradients, tags=KEEPS_TABLES, batching=as_one_batch
)
