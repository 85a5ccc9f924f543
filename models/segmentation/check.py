"""`fastops seg check`, which training also runs first."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from ..console import attempt_each, say, span
from ..errors import InputError, about, refuse
from ..options import PathLike
from ..splits import leaks
from .box import SMALLEST_SIDE, Shape, in_ras_order
from .cases import Case, find_cases
from .labels import Labels, LabelsOption, RegionsOption, declared, one_region_each
from .scan import open_channels, read_scan
from .volumes import MOST_LABELS, MOST_VOXELS, open_volume


@dataclass(frozen=True)
class Facts:
    case: Case
    channels: tuple[str, ...]
    shape: Shape
    spacing: tuple[float, ...]
    labels: list[int]
    checksum: int  # of the voxels, by which a resumed run knows its data
    notes: list[str]


@dataclass(frozen=True)
class Survey:
    """A data set in which every file has been read."""

    facts: list[Facts]
    channels: list[str]
    labels: Labels

    def box(self, cases: list[Case]) -> tuple[Shape, list[float]]:
        """The voxels and the millimetres of a box that holds each case, at the usual voxel size."""
        names = {case.name for case in cases}
        facts = [each for each in self.facts if each.case.name in names]
        spacing = np.quantile([each.spacing for each in facts], 0.5, axis=0, method="lower")
        extent = np.max([np.multiply(each.shape, each.spacing) for each in facts], axis=0)
        shape = np.maximum(np.ceil(extent / spacing - 0.01), SMALLEST_SIDE)
        if shape.prod() > MOST_VOXELS:
            raise InputError(
                f"one box for all cases would have {in_ras_order(shape)} voxels; crop the largest "
                "scans, or mend the voxel size in their headers"
            )
        return tuple(map(int, shape)), (shape * spacing).tolist()


def check(
    data: PathLike, /, *, regions: RegionsOption = None, labels: LabelsOption = None
) -> Survey:
    """Read every file of a data set, and list all that would stop training or prediction.

    Args:
        data: A BraTS, Decathlon or nnU-Net folder, a CSV manifest, or a folder of scans.
    """
    found = find_cases(Path(data))
    problems, named = found.problems + leaks(found.cases), declared(regions, labels, found.labels)
    needs_masks = any(case.label for case in found.cases)

    def inspect(case: Case) -> Facts:
        with about(case):
            return _inspect(case, named, needs_masks and case.split != "test")

    facts = list(attempt_each(inspect, found.cases, "checking", problems))
    say(*(f"note: {each.case}: {note}" for each in facts for note in each.notes))
    channels = sorted({name for each in facts for name in each.channels})
    usual = Counter(frozenset(each.channels) for each in facts).most_common(1)
    problems += [
        f"{each.case}: beside {each.case.files[0]} it has the channels {', '.join(each.channels)}, "
        f"where others have {', '.join(sorted(usual[0][0]))}"
        for each in facts
        if set(each.channels) != usual[0][0]
    ]
    counts = Counter(value for each in facts for value in each.labels if value)
    survey = Survey(facts, channels, named or one_region_each(counts, "the masks"))
    if len(survey.labels.values) > MOST_LABELS:
        problems.append(f"the masks have {len(survey.labels.values)} values, over {MOST_LABELS}")
    refuse(problems)
    sizes, spacings = [each.shape for each in facts], [each.spacing for each in facts]
    say(
        f"{len(facts)} cases of {len({each.case.subject for each in facts})} subjects; "
        f"channels: {', '.join(channels)}",
        f"{_span(sizes)} voxels of {_span(spacings)} mm",
        "labels: " + (", ".join(f"{v} in {n} cases" for v, n in sorted(counts.items())) or "none"),
    )
    return survey


def _inspect(case: Case, named: Labels | None, needs_mask: bool) -> Facts:
    channels = open_channels(case)
    scan, values = read_scan(channels), list[int]()
    checksum = sum(crc32(channel) for channel in scan.image.numpy())
    if case.label:
        volume = open_volume(case.label)
        volume.check_on_grid_of(scan.grid)
        mask, values = volume.read_labels()
        checksum += crc32(np.ascontiguousarray(mask))
        if named:
            named.check(values, case.label)
        if not any(values):
            scan.notes.append(f"{case.label} is empty")
        if lost := np.count_nonzero(mask) - np.count_nonzero(mask[scan.window]):
            scan.notes.append(f"{lost} labelled voxels lie in empty slices, where 0 is predicted")
    elif needs_mask:
        raise InputError(f"{case.files[0]} has no mask, though other cases have one")
    grid = scan.grid
    return Facts(case, tuple(channels), grid.shape, grid.spacing, values, checksum, scan.notes)


def _span(triples: list[tuple[float, ...]] | list[Shape]) -> str:
    return span(in_ras_order(np.min(triples, axis=0)), in_ras_order(np.max(triples, axis=0)))
