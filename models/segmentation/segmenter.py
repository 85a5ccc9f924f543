"""A trained network with all that turns a scan into a mask, and its model file."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from .. import model_file
from ..errors import InputError, reading
from ..options import PathLike
from .box import Placement, in_ras_order
from .fno import FNO
from .hartley import HartleyMHA, HNOSeg
from .scan import NORMALISATION, Scan
from .utnet import UTNet
from .vnet import VNetDS
from .volumes import MOST_VOXELS, ORIENTATION, label_type

KIND = "segmentation model"
NETWORKS: dict[str, Any] = {
    "hartleymha": HartleyMHA,
    "hnoseg": HNOSeg,
    "fno": FNO,
    "vnetds": VNetDS,
    "utnet": UTNet,
}
Size = Literal["full", "training"]


@dataclass(frozen=True)
class Description:
    """Triples are in the order of `orientation`, which is that of the network's axes."""

    model: str
    architecture: dict[str, Any]
    channels: list[str]
    labels: list[int]  # the value of each of the network's classes
    regions: dict[str, list[int]]
    field_of_view: list[float]  # mm
    shapes: dict[str, list[int]]  # of that box at the data's full size and at the training size
    size: Size  # the one of the two that did better on validation
    training: dict[str, Any]
    orientation: str = ORIENTATION
    normalisation: str = NORMALISATION

    @property
    def distinct_sizes(self) -> list[Size]:
        return ["full"] if self.shapes["full"] == self.shapes["training"] else ["full", "training"]

    def build(self) -> nn.Module:
        return NETWORKS[self.model](len(self.channels), len(self.labels), **self.architecture)


@dataclass(frozen=True)
class Segmenter:
    network: nn.Module
    description: Description

    @classmethod
    def load(cls, path: PathLike) -> "Segmenter":
        facts = model_file.read_description(Path(path), KIND)
        tensors = model_file.read_tensors(Path(path))
        with reading(path):
            description = Description(**facts)
            if (
                description.architecture.get("blocks", 0) > len(tensors)
                or max(map(math.prod, description.shapes.values())) > MOST_VOXELS
                or (description.orientation, description.normalisation)
                != (ORIENTATION, NORMALISATION)
            ):
                raise InputError("its description is damaged")
            return cls(model_file.restore(description.build, tensors), description)

    def save(self, path: Path) -> None:
        model_file.write(path, KIND, asdict(self.description), self.network.state_dict())

    @torch.no_grad()
    def segment(self, scan: Scan, size: Size | None = None) -> np.ndarray:
        """Label values on the scan's grid. What the user should know joins `scan.notes`."""
        description, device = self.description, next(self.network.parameters()).device
        placement = Placement.of(scan, description.field_of_view)
        if placement.box != placement.nominal:
            scan.notes.append(
                f"its {in_ras_order(placement.contents)} voxels overhang the model's box of "
                f"{in_ras_order(placement.nominal)}, so the box was enlarged"
            )
        grid = placement.grid(description.shapes[size or description.size])
        logits = self.network(placement.into(scan.image.to(device), grid)[None])[0]
        classes = _best(placement.out_of(logits)).cpu().numpy()
        mask = np.zeros(scan.grid.shape, label_type(description.labels))
        mask[scan.window] = np.array(description.labels, mask.dtype).take(classes)
        if not mask.any():
            scan.notes.append("the predicted mask is empty")
        return mask


def _best(logits: Tensor) -> Tensor:
    """argmax over the first axis, a few times faster than torch's on a CPU."""
    highest = logits.amax(0)
    classes = torch.zeros_like(highest, dtype=torch.uint8)
    for number in range(1, len(logits)):
        torch.maximum(classes, (logits[number] == highest).view(torch.uint8) * number, out=classes)
    return classes
