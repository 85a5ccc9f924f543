"""The definitions in plain PyTorch."""

import torch
from torch import Tensor

from ..hartley.layout import mirror


def mix_channels(weight: Tensor, spectrum: Tensor) -> Tensor:
    """The paper's equation 4."""
    batch, _, d, h, w = spectrum.shape
    mixed = weight.expand(batch, -1, -1).bmm(spectrum.flatten(2))
    return mixed.view(batch, weight.shape[0], d, h, w)


def convolve(weight: Tensor, spectrum: Tensor) -> Tensor:
    """The paper's equation 3."""
    mirrored = mirror(spectrum)
    even = torch.einsum("oidhw,bidhw->bodhw", weight, spectrum + mirrored)
    # R(-k) (U(k) - U(-k)) is found at -k, where it needs no mirrored copy of the weights.
    odd = torch.einsum("oidhw,bidhw->bodhw", weight, mirrored - spectrum)
    return (even + mirror(odd)) / 2


def convolve_fourier(weight: Tensor, spectrum: Tensor) -> Tensor:
    flat, places = spectrum.flatten(1, 3), _places(weight)
    mixed = multiply_pairs(weight, flat.index_select(1, places).unflatten(1, (-1, 2)))
    return torch.zeros_like(flat).index_add(1, places, mixed.flatten(1, 2)).view_as(spectrum)


def multiply_pairs(weight: Tensor, pairs: Tensor) -> Tensor:
    """(batch, frequencies, k and -k, channels) in and out, in one pass over the weights.

    With H the Hartley spectrum, the Fourier coefficient at k is determined by H(k) and H(-k). The
    real part of its product with A + iB, as a wave, adds (A H(k) - B H(-k)) / 2 to the Hartley
    spectrum at k, and (A H(-k) + B H(k)) / 2 at -k.
    """
    straight, mirrored = (pairs.transpose(0, 1) / 2).unbind(2)
    rows = torch.cat([straight, -mirrored, mirrored, straight], 2)
    matrices = weight.flatten(3, 4).flatten(0, 2)
    products = rows.reshape(len(matrices), 2 * len(pairs), matrices.shape[1]) @ matrices
    return products.unflatten(1, (len(pairs), 2)).transpose(0, 1)


def _places(weight: Tensor) -> Tensor:
    """Where each kept frequency and then its mirror lie in a flattened spectrum."""
    signs = torch.arange(1, -2, -2, device=weight.device)
    places = torch.zeros_like(signs)
    for k in (side // 2 for side in weight.shape[:3]):
        frequencies, size = torch.arange(-k, k, device=weight.device).roll(k), 2 * k + 2
        places = places[..., None, :] * size + frequencies[:, None] * signs % size
    return places.flatten()
