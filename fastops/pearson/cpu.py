"""Launches the C++ kernels."""

import torch
from torch import Tensor

from .. import native


def part_voxels(classes: int) -> int:
    """As many as keep a part's scores in the first cache, while its sums stay few beside them."""
    return max(1, 16 // classes) * 256


def part_sums(logits: Tensor, labels: Tensor, parts: Tensor) -> None:
    voxels = part_voxels(logits.shape[1])
    native.run("pearson_sums", voxels, native.readable(logits), _indices(labels), parts)


def gradient(logits: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> None:
    voxels, written = part_voxels(logits.shape[1]), native.writable(grad)
    inputs = native.readable(logits), _indices(labels), slopes
    native.run("pearson_backward", voxels, *inputs, written)
    native.write_back(written, grad)


def _indices(labels: Tensor) -> Tensor:
    if labels.dtype == torch.uint8:  # as masks are usually stored
        return labels.contiguous()
    return (labels.long() if labels.element_size() > 4 else labels.int()).contiguous()
