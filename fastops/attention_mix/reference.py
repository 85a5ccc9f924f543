"""The definition, around `selu_attention`."""

from torch import Tensor

from ..attention.op import selu_attention


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """On (batch, heads, tokens, members, width): a token's features are its members' together."""
    return selu_attention(q.flatten(3), k.flatten(3), v.flatten(3), 1.0).unflatten(3, v.shape[3:])


def project(x: Tensor, matrices: Tensor) -> Tensor:
    """(batch, heads or 1, tokens, members, inputs) by (heads, inputs, outputs)."""
    return (x.flatten(2, 3) @ matrices).unflatten(2, x.shape[2:4])


def attention_mix(spectrum: Tensor, to_query: Tensor, to_output: Tensor) -> Tensor:
    """The heads share keys and values, so they run as one head with more queries."""
    x = spectrum[:, None]
    q = project(x, to_query)
    attended = attend(q.flatten(1, 2)[:, None], x, x)
    return project(attended.reshape(q.shape), to_output).sum(1)
