"""The learned resampling at the two ends of a segmentation network."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from ..checks import check_layer_input, check_positive
from ..parameters import Device
from ..precision import function_dtype, working_dtype
from .op import downsample, halved, upsample

# More maps at once pass over the output less often; fewer are kept in memory for less time.
MAPS_AT_ONCE = 5


class _StridedConv(nn.Module):
    def __init__(
        self, maps: int, image: int, outputs: int, device: Device, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(maps, image, 2, 2, 2, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"maps={self.weight.shape[0]}, image={self.weight.shape[1]}"


class Downsample3d(_StridedConv):
    """Conv3d of kernel and stride 2. Odd sides are padded with zeros at the end.

    Under autocast it returns float32: raw intensities may have too large a mean to be rounded.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_positive(in_channels=in_channels, out_channels=out_channels)
        super().__init__(out_channels, in_channels, out_channels, device, dtype)

    def forward(self, image: Tensor) -> Tensor:
        check_layer_input(image, self.weight.shape[1], self.weight)
        return downsample(image, self.weight, self.bias, function_dtype(image))


class Upsample3d(_StridedConv):
    """ConvTranspose3d of kernel and stride 2 over the concatenation of maps, which is never built.

    The maps are consumed a few at a time, so those that come from a generator are freed early.
    Under autocast it returns float32, the type in which it sums them.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_positive(in_channels=in_channels, out_channels=out_channels)
        super().__init__(in_channels, out_channels, out_channels, device, dtype)

    def forward(self, maps: Tensor | Iterable[Tensor], shape: Sequence[int]) -> Tensor:
        """`shape` is the image's: twice the maps' size, or one less, along each axis."""
        channels, done, seen = self.weight.shape[0], 0, 0
        total: Tensor | None = None
        waiting: list[Tensor] = []
        for x in [maps] if isinstance(maps, Tensor) else maps:
            check_layer_input(x, x.shape[1], self.weight)
            if list(x.shape[2:]) != halved(shape):
                raise ValueError(f"a map of {tuple(x.shape[2:])} is not half of {tuple(shape)}")
            waiting.append(x)
            seen += x.shape[1]
            if seen == channels or (seen < channels and len(waiting) == MAPS_AT_ONCE):
                bias = self.bias if total is None else None
                dtype = function_dtype(x) if seen == channels else working_dtype(x)
                weight = self.weight if seen - done == channels else self.weight[done:seen]
                total = upsample(waiting, weight, bias, total, shape, dtype)
                waiting, done = [], seen
        if total is None or seen != channels:
            raise ValueError(f"the maps have {seen} channels in all, but the layer has {channels}")
        return total
