"""The patch embedding as a layer."""

import math

import torch
from torch import Tensor, nn

from ..checks import check_positive
from ..indices import check_range
from ..parameters import Device
from ..sphere.patches import ico_patches
from ..sphere.table import Barycentric, check_table
from .checks import check_patches, check_surface
from .op import patch_embed


class IcoPatchEmbed(nn.Module):
    """(batch, channels, vertices) to (batch, patches, dim), by one matrix for all patches.

    `patches` defaults to `ico_patches()`. `vertices` is the size of the mesh that they index: by
    default their largest index plus one, which is right for patches that cover the mesh.
    """

    patches: Tensor

    def __init__(
        self,
        channels: int,
        dim: int,
        patches: Tensor | None = None,
        bias: bool = True,
        *,
        vertices: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if patches is None:
            with torch.device("cpu"):  # the default device may be "meta", which holds no values
                patches = ico_patches()
        check_patches(patches)
        vertices = int(patches.max()) + 1 if vertices is None else vertices
        check_positive(channels=channels, dim=dim, vertices=vertices)
        check_range("patches", patches, vertices)
        self.channels, self.dim, self.vertices = channels, dim, vertices
        self.weight = nn.Parameter(
            torch.empty(dim, patches.shape[1] * channels, device=device, dtype=dtype)
        )
        self.bias = nn.Parameter(self.weight.new_empty(dim)) if bias else None
        # A copy, or loading a state would write into the caller's table.
        own = torch.empty(patches.shape, dtype=torch.int64, device=self.weight.device)
        self.register_buffer("patches", own.copy_(patches))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight.shape[1])  # as nn.Linear
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self, x: Tensor, tables: Barycentric | None = None, choice: Tensor | None = None
    ) -> Tensor:
        check_surface(x)
        if x.shape[1] != self.channels:
            raise ValueError(
                f"expected (batch, {self.channels}, vertices) but got {tuple(x.shape)}; "
                "transpose the input or build the layer for its channel count"
            )
        if tables is not None:
            check_table(tables, x.shape[2])
        found = x.shape[2] if tables is None else tables.indices.shape[-2]
        if found != self.vertices:
            raise ValueError(
                f"the patches are on a mesh of {self.vertices} vertices, but "
                f"{'x has' if tables is None else 'the tables lead to'} {found}; "
                "pass tables that resample the data onto the patches' mesh"
            )
        return patch_embed(x, self.patches, self.weight, self.bias, tables=tables, choice=choice)

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, {self.dim}, patches={tuple(self.patches.shape)}, "
            f"bias={self.bias is not None}, vertices={self.vertices}"
        )
