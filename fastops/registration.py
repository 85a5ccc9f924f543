"""Makes a kernel into a torch operator that compiles, exports and differentiates."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

_library = torch.library.Library("fastops", "DEF")


def _no_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError(
        "this fused kernel has no second derivative; "
        "run the forward pass under fastops.use_backend('reference')"
    )


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


def register(
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup_context: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] = _no_second_derivative,
    tags: Sequence[torch.Tag] = (),
) -> Callable[..., Any]:
    """Define `torch.ops.fastops.<kernel's name>`, and return the way to call it.

    Calls go through an autograd.Function. On the bare operator `torch.func.grad` would raise,
    and `torch.func.jvp` would return zeros without a word.
    """
    name = kernel.__name__.lstrip("_")
    _library.define(name + torch.library.infer_schema(kernel, mutates_args=()), tags=tuple(tags))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.fastops, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)

    def forward(*arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():  # as torch.library does: it saves a dispatch
            return operator(*arguments)

    # Function.apply asks for the signature on every call.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    members = {"forward": forward, "setup_context": setup_context, "backward": backward}
    function: Any = type(
        name,
        (torch.autograd.Function,),
        {"generate_vmap_rule": True} | {key: staticmethod(each) for key, each in members.items()},
    )

    def call(*arguments: Any) -> Any:
        # The compiler differentiates the operator itself.
        return operator(*arguments) if torch.compiler.is_compiling() else function.apply(*arguments)

    return call
