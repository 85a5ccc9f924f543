"""The definition in plain PyTorch: the paper's equation 3."""

import torch
from torch import Tensor

from ..hartley.layout import mirror


def convolve(weight: Tensor, spectrum: Tensor) -> Tensor:
    mirrored = mirror(spectrum)
    even = torch.einsum("oidhw,bidhw->bodhw", weight, spectrum + mirrored)
    # R(-k) (U(k) - U(-k)) is found at -k, where it needs no mirrored copy of the weights.
    odd = torch.einsum("oidhw,bidhw->bodhw", weight, mirrored - spectrum)
    return (even + mirror(odd)) / 2
