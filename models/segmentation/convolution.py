"""Convolution layers that keep off the CPU paths on which torch's are slow or wrong."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastops.backend import choose
from fastops.local_conv.op import is_faster, local_conv
from fastops.precision import autocast_dtype, cast, is_slow_on_cpu, without_autocast
from fastops.registration import is_eager

# A lone sample with no more rows than this goes to torch's own loops, up to ten times slower.
MOST_ROWS_IN_TORCH = 20480
# With fewer, packing the weights for oneDNN costs more than it saves.
LEAST_VOXELS, LEAST_VOXELS_DOUBLED = 8, 128

Convolve = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def channels_last(x: Tensor) -> Tensor:
    """The format in which torch's 3D convolutions are fastest."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)  # vmap takes no memory_format


def _needs_float32(x: Tensor) -> bool:
    if not x.is_cpu or x.dtype == torch.float64:
        return False
    dtype = autocast_dtype(x) or x.dtype
    # On thin maps oneDNN's bfloat16 weight gradients are wrong, and can corrupt the heap.
    return is_slow_on_cpu(dtype) or (dtype == torch.bfloat16 and torch.is_grad_enabled())


def _runs_in_float32(x: Tensor) -> bool:
    return (autocast_dtype(x) or x.dtype) == torch.float32 or _needs_float32(x)


def _in_float32(convolve: Convolve, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    dtype = autocast_dtype(x) or x.dtype
    with without_autocast(x):
        return cast(
            convolve(x.float(), weight.float(), bias if bias is None else bias.float()), dtype
        )


def _is_slow_in_torch(x: Tensor, least_voxels: int) -> bool:
    return (
        is_eager()
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and x.shape[0] == 1
        and x.shape[:4].numel() <= MOST_ROWS_IN_TORCH
        and x.shape[2:].numel() >= least_voxels
        and choose(x) == "cpu"
    )


def _pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)


class Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        if self.is_local() and _runs_in_float32(x) and is_faster(x, self.weight):
            return _in_float32(partial(local_conv, groups=self.groups), x, self.weight, self.bias)
        if self.groups == 1 and _is_slow_in_torch(x, LEAST_VOXELS):
            is_pointwise = self.kernel_size == self.stride == (1, 1, 1) and not any(self.padding)
            convolve = _pointwise if is_pointwise else self._in_onednn
            return _in_float32(convolve, x, self.weight, self.bias)
        if _needs_float32(x):
            return _in_float32(self._conv_forward, x, self.weight, self.bias)
        return super().forward(x)

    def is_local(self) -> bool:
        """Whether this is a convolution that `local_conv` takes."""
        return self.kernel_size == (3, 3, 3) and self.stride == self.padding == (1, 1, 1)

    def _in_onednn(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not torch.is_grad_enabled() and x.numel() > weight.numel():  # this copies the weights
            options = self.padding, self.stride, self.dilation, self.groups
            return torch.ops.aten.mkldnn_convolution(x, weight, bias, *options)
        # Only a tensor in oneDNN's own layout takes the backward pass there too.
        return channels_last(self._conv_forward(x.to_mkldnn(), weight, bias).to_dense())


class Doubling3d(nn.ConvTranspose3d):
    """A transposed convolution of stride 2."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, 2, (kernel - 1) // 2)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        """An odd kernel gives one voxel less than double, except where `output_size` is even."""
        extra = [0, 0, 0] if output_size is None else [1 - size % 2 for size in output_size]

        def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            return F.conv_transpose3d(x, weight, bias, 2, (self.kernel_size[0] - 1) // 2, extra)

        def in_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            return channels_last(convolve(x.to_mkldnn(), weight, bias).to_dense())

        if _is_slow_in_torch(x, LEAST_VOXELS_DOUBLED):
            return _in_float32(in_onednn, x, self.weight, self.bias)
        if _needs_float32(x):
            return _in_float32(convolve, x, self.weight, self.bias)
        return convolve(x, self.weight, self.bias)
