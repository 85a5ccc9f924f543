"""Makes a kernel into a torch operator that compiles, exports and differentiates."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("fastops", "DEF")


def _no_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError(
        "this fused kernel has no second derivative; "
        "run the forward pass under fastops.use_backend('reference')"
    )


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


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
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.fastops, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    return operator


def register(
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup_context: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] = _no_second_derivative,
    tags: Sequence[torch.Tag] = (),
) -> Callable[..., Any]:
    """Define an operator with its derivative, and return the way to call it.

    Calls go through an autograd.Function. On the bare operator `torch.func.grad` would raise,
    and `torch.func.jvp` would return zeros without a word. Only the last argument may be a list
    of tensors.
    """
    operator = define(kernel, fake, tags=tags)
    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)
    *fixed, last = inspect.signature(kernel).parameters.values()
    ends_in_list = last.annotation == Sequence[Tensor]

    # A Function tracks only the tensors that are arguments themselves.
    def spread(values: Sequence[Any]) -> tuple[Any, ...]:
        return (*values[:-1], *values[-1]) if ends_in_list else tuple(values)

    def gathered(values: Sequence[Any]) -> Sequence[Any]:
        return (*values[: len(fixed)], values[len(fixed) :]) if ends_in_list else values

    def forward(*arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():  # as torch.library does: it saves a dispatch
            output = operator(*gathered(arguments))
        return tuple(output) if isinstance(output, list) else output

    # Function.apply asks for the signature on every call.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    members: dict[str, Callable[..., Any]] = {
        "forward": forward,
        "setup_context": lambda ctx, inputs, output: setup_context(ctx, gathered(inputs), output),
        "backward": lambda ctx, *gradients: spread(backward(ctx, *gradients)),
    }
    function: Any = type(
        kernel.__name__.lstrip("_"),
        (torch.autograd.Function,),
        {"generate_vmap_rule": True} | {key: staticmethod(each) for key, each in members.items()},
    )

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():  # the compiler differentiates the operator itself
            return operator(*arguments)
        return function.apply(*spread(arguments))

    return call
