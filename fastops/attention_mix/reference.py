"""The definition, around `selu_attention`."""

from torch import Tensor

from ..attention.op import selu_attention


def project(x: Tensor, matrices: Tensor) -> Tensor:
    """(batch, heads or 1, tokens, members, inputs) by (heads, inputs, outputs)."""
    return (x.flatten(2, 3) @ matrices).unflatten(2, x.shape[2:4])


def attention_mix(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> Tensor:
    """The heads share keys and values, so they run as one head with more queries."""
    x = spectrum[:, None]
    q, shared = project(x, to_query), x.flatten(3)  # a token's features are its members' together
    attended = selu_attention(q.flatten(1, 2)[:, None].flatten(3), shared, shared, 1.0)
    return project(attended.reshape(q.shape), to_output).sum(1)
