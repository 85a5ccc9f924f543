"""The Triton kernels. A program takes every class of some voxels of one sample."""

import triton
import triton.language as tl

from ..tiles import span


@triton.jit
def _softmax_and_truth(
    logits: tl.tensor,
    labels: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    CLASSES: tl.constexpr,
    VOXELS: tl.constexpr,
) -> tl.tuple:
    """Both are zero outside the map. Then the program's sample, and its first voxel."""
    parts = tl.cdiv(shape[2], VOXELS)
    sample = (tl.program_id(0) // parts).to(tl.int64)
    first = (tl.program_id(0) % parts).to(tl.int64) * VOXELS
    classes, voxels = span(0, CLASSES)[:, None], span(first, VOXELS)[None, :]
    is_class, is_voxel = classes < shape[1], voxels < shape[2]
    at = logits + sample * strides[0] + classes * strides[1] + voxels * strides[2]
    x = tl.where(is_class, tl.load(at, is_class & is_voxel, 0).to(tl.float32), -float("inf"))
    powers = tl.exp(x - tl.max(x, 0, keep_dims=True))
    scores = tl.where(is_voxel, powers * (1 / tl.sum(powers, 0, keep_dims=True)), 0)
    label = tl.load(labels + sample * shape[2] + voxels, is_voxel, 0).to(tl.int64)
    return scores, (is_voxel & (label == classes)).to(tl.float32), sample, first


@triton.jit
def pearson_parts(
    logits: tl.tensor,
    labels: tl.tensor,
    parts: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    CLASSES: tl.constexpr,
    VOXELS: tl.constexpr,
) -> None:
    scores, truth, sample, first = _softmax_and_truth(
        logits, labels, shape, strides, CLASSES, VOXELS
    )
    size = tl.minimum(shape[2] - first, VOXELS).to(tl.int32)
    mean = tl.sum(scores, 1) / size
    scores = tl.where(tl.arange(0, VOXELS)[None, :] < size, scores - mean[:, None], 0)
    sums = mean, tl.sum(truth, 1), tl.sum(scores * scores, 1), tl.sum(scores * truth, 1)
    classes, count = span(0, CLASSES), tl.cdiv(shape[2], VOXELS)
    for n in tl.static_range(4):
        row = (sample + n * shape[0]) * shape[1] + classes
        tl.store(parts + row * count + first // VOXELS, sums[n], classes < shape[1])


@triton.jit
def pearson_gradient(
    logits: tl.tensor,
    labels: tl.tensor,
    slopes: tl.tensor,
    grad: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    CLASSES: tl.constexpr,
    VOXELS: tl.constexpr,
) -> None:
    scores, truth, sample, first = _softmax_and_truth(
        logits, labels, shape, strides, CLASSES, VOXELS
    )
    classes, voxels = span(0, CLASSES)[:, None], span(first, VOXELS)[None, :]
    row, is_class = sample * shape[1] + classes, classes < shape[1]
    constant = tl.load(slopes + 3 * row, is_class, 0)
    of_score = tl.load(slopes + 3 * row + 1, is_class, 0)
    of_truth = tl.load(slopes + 3 * row + 2, is_class, 0)
    pull = scores * (constant + of_score * scores + of_truth * truth)
    result = pull - scores * tl.sum(pull, 0, keep_dims=True)
    tl.store(grad + row * shape[2] + voxels, result, is_class & (voxels < shape[2]))
