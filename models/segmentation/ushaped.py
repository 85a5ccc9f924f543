"""What V-Net-DS and UTNet share: the stem, the output layer, and a norm for channels-last maps."""

from collections.abc import Sequence

from torch import Tensor, nn

from fastops import Activation3d, Downsample3d, Upsample3d
from fastops.checks import check_layer_input, check_positive
from fastops.precision import autocast_dtype, cast, without_slow_autocast
from fastops.volume_norm.op import volume_norm

from .convolution import channels_last

LEVELS = 5


class VolumeNorm(nn.GroupNorm):
    """LN over channels and space together, and the activation after it. Channels-last."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels, eps=1e-3)

    def forward(self, x: Tensor, activation: str = "none") -> Tensor:
        keeps_output = activation == "selu"  # the others cost less to apply again than to read
        return volume_norm(x, self.weight, self.bias, self.eps, activation, True, keeps_output)


class UShapedNetwork(nn.Module):
    """Halve the image, run a channels-last `body`, and return logits at full size."""

    def __init__(self, in_channels: int, classes: int, channels: int, head_levels: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, classes=classes, channels=channels)
        self.in_channels = in_channels
        self.widths = [channels * 2**level for level in range(LEVELS)]
        self.down = Downsample3d(in_channels, channels)
        self.stem = Activation3d(channels, mix=False)
        self.head = Upsample3d(sum(self.widths[:head_levels]), classes)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, in_channels, D, H, W) to logits (batch, classes, D, H, W)."""
        check_layer_input(image, self.in_channels, self.head.weight)
        if 0 in image.shape[2:]:
            raise ValueError(f"each side of the image needs a voxel, not {tuple(image.shape[2:])}")
        with without_slow_autocast(self.head.weight):
            if autocast_dtype(image) is None:  # only autocast lets the two types differ
                image = cast(image, self.head.weight.dtype)
            maps = self.body(channels_last(self.stem(self.down(image))))
            return self._logits(maps, image.shape[2:])

    def body(self, x: Tensor) -> list[Tensor]:
        """The maps that the output layer takes, finest first."""
        raise NotImplementedError

    def _logits(self, maps: list[Tensor], shape: Sequence[int]) -> Tensor:
        return self.head(maps, shape)


def cropped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Halving pads odd sides at the end, so that is where doubling leaves too much."""
    return x[..., : shape[0], : shape[1], : shape[2]]
