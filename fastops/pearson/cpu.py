"""Launches the C++ kernels."""

import torch
from torch import Tensor

from .. import native


def _part_voxels(classes: int) -> int:
    """As many as keep a part's scores in the first cache, while its sums stay few beside them."""
    return max(1, 16 // classes) * 256


def sums(logits: Tensor, labels: Tensor, out: Tensor) -> bool:
    """Return whether every label is a class."""
    voxels = _part_voxels(logits.shape[1])
    return bool(native.run("pearson_sums", voxels, native.readable(logits), _indices(labels), out))


def gradient(logits: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> None:
    voxels, written = _part_voxels(logits.shape[1]), native.writable(grad)
    inputs = native.readable(logits), _indices(labels), slopes
    native.run("pearson_backward", voxels, *inputs, written)
    native.write_back(written, grad)


def _indices(labels: Tensor) -> Tensor:
    if labels.dtype == torch.uint8:  # as masks are usually stored
        return labels.contiguous()
    return (labels.long() if labels.element_size() > 4 else labels.int()).contiguous()
