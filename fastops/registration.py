"""Makes a kernel into a torch operator that compiles, exports and differentiates."""

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad, profiler

from .batching import Rule, one_by_one

_library = torch.library.Library("fastops", "DEF")
_ADVICE = "run the forward pass, or export it, under fastops.use_backend('reference')"
# Our autograd.Functions see which arguments have tangents, so they can refuse only those.
_within_function = ContextVar("within_function", default=False)


def _no_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError(f"this fused kernel has no second derivative; {_ADVICE}")


def _no_tangent(*arguments: Any) -> None:
    raise NotImplementedError(f"this fused kernel has no forward derivative (jvp); {_ADVICE}")


def _in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def _refusing_tangents(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Traced graphs call the bare operator, which would drop tangents without a word."""

    def checked(*arguments: Any) -> Any:
        if _in_forward_mode() and not _within_function.get():
            _no_tangent()
        return kernel(*arguments)

    return checked


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


def is_eager() -> bool:
    """Whether no compiler, tracer or torch.func transform is watching."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def may_overwrite() -> bool:
    """Whether an operator may work in place: no derivative is taken, now or after an export."""
    return not (
        torch.is_grad_enabled()
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
        or _in_forward_mode()
    )


# Plain numbers: looking up an Enum's member takes a call of its own.
_KERNEL = 0  # nothing is watching
_AUTOGRAD = 1  # only plain autograd is
_DISPATCHER = 2  # a mode, a transform or a special tensor is involved


def _route(arguments: Sequence[Any]) -> int:
    """Autograd and the dispatcher each cost as much as a whole kernel on a small input."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or _in_forward_mode()
        or profiler._is_profiler_enabled
    ):
        return _DISPATCHER
    may_track, route = torch.is_grad_enabled(), _KERNEL
    try:
        for each in arguments:
            if (kind := type(each)) is Tensor or kind is nn.Parameter:
                # Meta tensors and autograd's lazy zeros have no address.
                if each.is_neg() or (not each.data_ptr() and each.numel()):
                    return _DISPATCHER
                if may_track and each.requires_grad:
                    may_track, route = False, _AUTOGRAD
            elif issubclass(kind, Tensor):
                return _DISPATCHER
    except RuntimeError:  # batched gradients have no storage
        return _DISPATCHER
    return route


def is_unwatched(arguments: Sequence[Any]) -> bool:
    """Whether a kernel may be called on these without its operator."""
    return not torch.compiler.is_compiling() and _route(arguments) == _KERNEL


def is_only_tracked(arguments: Sequence[Any]) -> bool:
    """Whether plain autograd watches these, and nothing else does."""
    return is_eager() and _route(arguments) == _AUTOGRAD


def define(
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    mutates: Sequence[str] = (),
    tags: Sequence[torch.Tag] = (),
) -> Any:
    """Define `torch.ops.fastops.<kernel's name>`, with no derivative."""
    name = kernel.__name__.lstrip("_")
    schema = torch.library.infer_schema(kernel, mutates_args=mutates)
    _library.define(name + schema, tags=tuple(tags))
    _library.impl(name, _refusing_tangents(kernel), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.fastops, name).default
    torch.library.register_fake(operator, _refusing_tangents(fake), lib=_library)
    return operator


def register(
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup_context: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] = _no_second_derivative,
    tags: Sequence[torch.Tag] = (),
    batching: Rule = one_by_one,
    passes_on: bool = False,
) -> Callable[..., Any]:
    """Define an operator with its derivative, and return the way to call it.

    Calls go through an autograd.Function. On the bare operator `torch.func.grad` would raise.
    Only the last argument may be a list of tensors. With `passes_on`, a call under plain autograd
    also returns its first argument. What is computed from that sends its gradient to `backward`,
    which can add it without the further pass over memory that autograd would make.
    """
    operator = define(kernel, fake, tags=tags)
    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)

    def mapped(info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
        if not info.batch_size:
            raise ValueError("vmap needs at least one sample along the mapped axis")
        return batching(operator, info.batch_size, axes, arguments), 0

    torch.library.register_vmap(operator, mapped, lib=_library)
    *fixed, last = inspect.signature(kernel).parameters.values()
    ends_in_list = last.annotation == Sequence[Tensor]

    # A Function tracks only the tensors that are arguments themselves.
    def spread(values: Sequence[Any]) -> tuple[Any, ...]:
        return (*values[:-1], *values[-1])

    def gathered(values: Sequence[Any]) -> Sequence[Any]:
        return (*values[: len(fixed)], values[len(fixed) :]) if ends_in_list else values

    def forward(*arguments: Any) -> Any:
        token = _within_function.set(True)
        try:
            output = (kernel if _route(arguments) == _KERNEL else operator)(*gathered(arguments))
        finally:
            _within_function.reset(token)
        return tuple(output) if isinstance(output, list) else output

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        setup_context(ctx, gathered(inputs), output)

    def forward_and_save(ctx: Any, *arguments: Any) -> Any:
        inputs = gathered(arguments)
        output = kernel(*inputs)
        setup_context(ctx, inputs, output)
        if passes_on:
            ctx.set_materialize_grads(False)
            return *output, arguments[0]
        return tuple(output) if isinstance(output, list) else output

    def spread_backward(ctx: Any, *gradients: Any) -> Any:
        return spread(backward(ctx, *gradients))

    def function(**members: Callable[..., Any]) -> Any:
        members["backward"] = spread_backward if ends_in_list else backward
        methods = {key: staticmethod(each) for key, each in members.items()}
        name, rule = kernel.__name__.lstrip("_"), {"generate_vmap_rule": True}
        return type(name, (torch.autograd.Function,), rule | methods)

    # torch.func needs a separate setup_context, with which every call is bound to a signature.
    general = function(forward=forward, setup_context=save, jvp=_no_tangent)
    plain = function(forward=forward_and_save)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():  # the compiler differentiates the operator itself
            return operator(*arguments)
        flat = spread(arguments) if ends_in_list else arguments
        if (route := _route(flat)) == _KERNEL:
            return kernel(*arguments)
        return (plain if route == _AUTOGRAD else general).apply(*flat)

    return call
