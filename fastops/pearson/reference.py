"""The definition, in plain PyTorch."""

import torch
from torch import Tensor

from ..precision import working_dtype

EPSILON = 1e-7  # under the root: a class that is absent or everywhere gets r = 0, and no gradient


def sums(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centred sums over voxels of the scores' squares, the truth's squares, and their products."""
    scores = logits.softmax(1, dtype=working_dtype(logits))
    truth = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None]
    scores, truth = (x - x.mean(2, True) for x in (scores, truth.to(scores.dtype)))
    return scores.square().sum(2), truth.square().sum(2), (scores * truth).sum(2)


def loss(scores: Tensor, truth: Tensor, shared: Tensor) -> Tensor:
    """From those three sums."""
    return ((1 - shared * (scores * truth + EPSILON).rsqrt()) / 2).mean()
