"""The residual block."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import native
from ..backend import choose
from ..checks import GPU_CHANNELS, check_layer_input
from ..fold_norm.op import fold_norm
from ..hartley.layout import Group
from ..hartley.module import SpectralLayer
from ..hartley.op import check_fit, is_channels_last, memory_format, norm_power
from ..hooks import is_hooked
from ..parameters import Device
from ..precision import cast, function_dtype, layer_dtype, without_autocast, working_dtype
from ..shapes import is_unbatched
from ..summary import Summarised, values_of
from . import op, reference, unfused
from .lone import lone_block

# One Triton program holds these and GPU_CHANNELS. Beyond them, only the transforms are fused.
GPU_WIDTH_MODES = 31

Layout = tuple[op.Modes, Group]  # of a spectrum


class Activation3d(nn.Module):
    """SELU(LN(W x + b)), or SELU(LN(x)) without `mix`. LN is over channels and space together."""

    spectral: SpectralLayer | None

    def __init__(
        self,
        channels: int,
        mix: bool = True,
        eps: float = 1e-3,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.channels, self.spectral = channels, None
        self.point = nn.Linear(channels, channels, device=device, dtype=dtype) if mix else None
        self.norm = nn.GroupNorm(1, channels, eps, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()
        if self.point is not None:
            nn.init.xavier_uniform_(self.point.weight)
            nn.init.zeros_(self.point.bias)

    def forward(self, x: Tensor | Summarised, following: "Activation3d | None" = None) -> Any:
        """Return a tensor, or with `following` possibly a Summarised for that layer to take."""
        values, norm, spectral = values_of(x), self.norm, self.spectral
        if is_unbatched(values, self.channels):
            return self.forward(values[None])[0]
        check_layer_input(values, self.channels, norm.weight)
        if spectral is not None:
            check_fit(values.shape[2:], spectral.modes)
        dtype, backend = layer_dtype(values), choose(values)
        if following is not None and backend == "cpu" and not native.gains_from_bfloat16():
            dtype = function_dtype(values)
        with without_autocast(values):
            if not self._fuses(values, backend):
                y = cast(self._unfused(cast(values, working_dtype(values))), dtype)
            else:
                ours, skip = _layout_of(spectral), self._has_skip()
                theirs = self._layout_for(following, ours, values, backend)
                mixer = None if spectral is None else spectral.shared_matrix()
                is_lone = backend == "cpu" and values is x and not theirs
                if is_lone and (spectral is None or mixer is not None):
                    return lone_block(values, mixer, ours[0], self.point, norm, skip, dtype)
                if not isinstance(x, Summarised):
                    x = op.summarise(values.contiguous(), *ours, backend)
                far = _far(spectral, x) if mixer is None else mixer
                inputs = x.values, fold_norm(x, self.point, far, norm, backend), skip
                if theirs:
                    return op.step_and_summarise(*inputs, *theirs, dtype, backend)
                y = op.step(*inputs, dtype, backend)
        return y.contiguous(memory_format=memory_format(is_channels_last(values)))

    def _unfused(self, x: Tensor) -> Tensor:
        is_cpu = choose(x) == "cpu"
        x = x if is_cpu and (self.point is None or is_channels_last(x)) else x.contiguous()
        far = None if self.spectral is None else self.spectral.apply_to(x, x.dtype)
        activate = unfused.activate if is_cpu else reference.activate
        y = activate(x, self.point, far, self.norm)
        return x + y if self._has_skip() else y

    def _has_skip(self) -> bool:
        return self.spectral is not None

    def _fuses(self, x: Tensor, backend: str) -> bool:
        if backend != "triton":
            can_fuse = backend == "cpu" and self.point is not None
            return can_fuse and not unfused.is_faster(x, self.spectral is not None)
        width_modes = 0 if self.spectral is None else self.spectral.modes[2]
        return self.channels <= GPU_CHANNELS and width_modes <= GPU_WIDTH_MODES

    def _layout_for(
        self, following: "Activation3d | None", ours: Layout, x: Tensor, backend: str
    ) -> Layout | None:
        """The layout of the summary to hand on, if `following` can take one."""
        # A wrapper may see only plain tensors: a reentrant checkpoint would lose the gradients.
        if not isinstance(following, Activation3d):
            return None
        # Nor may a hook: the gradient of a summarised map leaves out what its summary gets.
        if is_hooked(self) or is_hooked(following):
            return None
        theirs = _layout_of(following.spectral)
        agree = ours[0] is None or theirs[0] is None or ours[0] == theirs[0]
        return theirs if agree and following._fuses(x, backend) else None


def _layout_of(spectral: SpectralLayer | None) -> Layout:
    return (None, None) if spectral is None else (spectral.modes, spectral.group)


def _far(spectral: SpectralLayer | None, x: Summarised) -> Tensor | None:
    if spectral is None or x.spectrum is None:
        return None
    if spectral.norm == "forward":
        return spectral.mix(x.spectrum)
    scale = math.prod(list(x.values.shape[2:])) ** (1 - norm_power(spectral.norm))
    return spectral.mix(x.spectrum * scale) / scale


class HartleyBlock3d(Activation3d):
    """x + SELU(LN(W x + b + spectral(x))), around a HartleyMHA3d or a HartleyConv3d.

    `device` and `dtype` default to those of `spectral`.
    """

    def __init__(
        self,
        spectral: SpectralLayer,
        eps: float = 1e-3,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(spectral, SpectralLayer):
            raise TypeError(
                f"expected a layer, as in HartleyBlock3d(HartleyMHA3d(12)), not {spectral!r}"
            )
        if spectral.in_channels != spectral.out_channels:
            raise ValueError(
                f"a residual block keeps its width, but this layer goes from "
                f"{spectral.in_channels} to {spectral.out_channels} channels"
            )
        weight = spectral.to(device=device, dtype=dtype).any_weight()
        super().__init__(spectral.in_channels, True, eps, device=weight.device, dtype=weight.dtype)
        self.spectral = spectral
