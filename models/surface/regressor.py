"""A SiT with all that turns a hemisphere into a number, and its model file."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import model_file
from ..console import progress
from ..errors import InputError, about, collecting, reading, refuse
from ..options import PathLike
from .cohort import Cohort, Entry
from .cortex import Reader
from .sit import SiT

TRAINED, PRETRAINED = "surface model", "pre-trained surface encoder"
NORMALISATION = "z-score by the training set's statistics inside the mask, and 0 outside it"
ORIENTATION = "left; a right hemisphere has x negated"


@dataclass(frozen=True)
class Description:
    """The patch table is among the tensors, as `embed.patches`."""

    architecture: dict[str, Any]
    order: int  # of fastops.icosphere, to which the patch table refers
    channels: list[str]
    means: list[float]
    deviations: list[float]
    target: dict[str, Any] | None  # its name, and its mean, deviation and median in training
    confounds: list[str]
    training: dict[str, Any]
    orientation: str = ORIENTATION
    normalisation: str = NORMALISATION

    def build(self, patches: Tensor) -> SiT:
        vertices, confounds = 10 * 4**self.order + 2, len(self.confounds)
        return SiT(
            len(self.channels),
            patches=patches,
            vertices=vertices,
            confounds=confounds,
            **self.architecture,
        )

    def standardised(self, maps: Tensor) -> Tensor:
        means, deviations = torch.tensor([self.means, self.deviations])[..., None]
        return ((maps - means) / deviations).nan_to_num(0)


@dataclass(frozen=True)
class Regressor:
    network: SiT
    description: Description

    @classmethod
    def load(cls, path: PathLike, kinds: Sequence[str] = (TRAINED,)) -> "Regressor":
        facts = model_file.read_description(Path(path), *kinds)
        tensors = model_file.read_tensors(Path(path))
        with reading(path):
            description = Description(**facts)
            if description.architecture["depth"] > len(tensors) or description.order > 7:
                raise InputError("its description is damaged")
            network = model_file.restore(
                lambda: description.build(tensors["embed.patches"]), tensors
            )
        return cls(network, description)

    def save(self, path: Path) -> None:
        kind = TRAINED if self.description.target else PRETRAINED
        model_file.write(path, kind, asdict(self.description), self.network.state_dict())

    @torch.no_grad()
    def __call__(self, maps: Tensor, confounds: Tensor | None) -> list[float]:
        """Standardised maps to predictions in the target's own units."""
        target = self.description.target
        assert target is not None
        scores = self.network(maps, confounds=confounds)[:, 0].double()
        return list((scores * target["deviation"] + target["mean"]).tolist())

    def inputs(
        self, cohort: Cohort, entries: list[Entry], reader: Reader, notes: list[str]
    ) -> Iterator[tuple[Entry, Tensor, Tensor | None]]:
        """Each entry's maps and confounds as a batch of one. Refusals are raised after the last."""
        description, device, problems = self.description, self.network.token.device, list[str]()
        confounds = confound_table(cohort, entries, description.confounds).to(device)
        for entry, values in progress(list(zip(entries, confounds, strict=True)), "predicting"):
            with collecting(problems), about(entry):
                cortex = reader.read(entry, description.channels)
                notes += [f"note: {entry}: {note}" for note in cortex.notes]
                maps = description.standardised(reader.on_icosphere(entry, cortex))
                yield entry, maps[None].to(device), or_none(values[None])
        refuse(problems)


def confound_table(cohort: Cohort, entries: list[Entry], columns: list[str]) -> Tensor:
    """(entries, columns), where there may be no columns."""
    values = [cohort.numbers(column, entries) for column in columns]
    return torch.tensor(values).reshape(len(columns), len(entries)).T


def or_none(confounds: Tensor) -> Tensor | None:
    return confounds if confounds.shape[1] else None
