"""`fastops surf resample`: files of maps, moved from one sphere to another."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

import fastops

from ..console import do_each, say
from ..errors import InputError, about, collecting, refuse
from ..outputs import check_free
from .contents import Maps, Sphere, with_unlabelled
from .files import as_mask, read_maps, read_sphere
from .gifti import check_gifti_name, is_gifti, write_maps, write_sphere
from .hemispheres import Hemisphere, parse_hemisphere

DEFAULT_ORDER = 6
RADIUS = 100  # FreeSurfer's and Workbench's
KEPT_BYTES = 2**30  # of inputs, between checking and resampling; larger ones are read again


def resample(
    *files: Path | str,
    sphere: Path | str,
    out: Path | str,
    to: Path | str | None = None,
    mask: Path | str | None = None,
    hemisphere: str | None = None,
    save_sphere: Path | str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Move maps from one sphere to another, as Connectome Workbench's BARYCENTRIC does.

    Args:
        files: Maps or labels: GIFTI, CIFTI, or FreeSurfer curv, annot or MGH.
        sphere: The sphere that the files are on.
        out: The GIFTI file to write, or a folder for several. Files of equal names keep the
            folders that tell them apart.
        to: The sphere to move them to. By default, the icosphere of 40,962 vertices.
        mask: Positive on the cortex of --sphere. Values outside it are never used.
        hemisphere: left or right. Needed for CIFTI if no sphere or mask shows its side.
        save_sphere: Also write the sphere that the results are on, as this *.surf.gii.
        overwrite: Replace existing files.

    Returns:
        The resampled files, in the order given.
    """
    paths = [Path(file) for file in files]
    if not paths:
        raise InputError("name at least one file to resample")
    source = read_sphere(sphere, None if hemisphere is None else parse_hemisphere(hemisphere))
    target = _icosphere() if to is None else read_sphere(to, source.hemisphere)
    side = source.hemisphere or target.hemisphere

    def read_on_source(path: Path | str, side: Hemisphere | None) -> Maps:
        maps = read_maps(path, side)
        if maps.values.shape[1] != len(source.vertices):
            raise InputError(
                f"{path}: it has {maps.values.shape[1]:,} vertices, "
                f"but the sphere {sphere} has {len(source.vertices):,}"
            )
        return maps

    cortex = np.ones(len(source.vertices), bool)
    if mask is not None:
        region = read_on_source(mask, side)
        with about(mask):
            cortex, side = as_mask(region), region.hemisphere
    resampler = _Resampler(source, target, cortex)

    problems, names, kept = list[str](), [], {}
    for path in paths:
        with collecting(problems):
            maps = read_on_source(path, side)
            with about(path):
                resampler.table(maps)
            names.append(_output_name(path, maps))
            if maps.values.nbytes * len(paths) <= KEPT_BYTES:
                kept[path] = maps
    refuse(problems)

    results = _output_paths(paths, names, Path(out))
    extra = [] if save_sphere is None else [Path(save_sphere)]
    _check_outputs([*paths, "--save-sphere"], results + extra)
    inputs = [Path(each) for each in (*paths, sphere, to, mask) if each is not None]
    check_free(results + extra, overwrite, inputs)

    def convert(item: int) -> None:
        maps = kept.get(paths[item]) or read_on_source(paths[item], side)
        write_maps(results[item], resampler(maps))

    do_each(convert, range(len(paths)), "resampling")
    for path in extra:
        write_sphere(path, target)
    count = "1 file" if len(results) == 1 else f"{len(results):,} files"
    say(f"Resampled {count} to {len(target.vertices):,} vertices: {out}")
    return results


class _Resampler:
    """Builds one table for each set of valid vertices; only CIFTI files can differ in that."""

    def __init__(self, source: Sphere, target: Sphere, cortex: np.ndarray) -> None:
        self.source, self.target, self.cortex = source, target, cortex
        self.tables: dict[bytes, fastops.Barycentric] = {}

    def table(self, maps: Maps) -> fastops.Barycentric:
        valid = self.cortex if maps.present is None else self.cortex & maps.present
        if not valid.any():
            raise InputError("it has no values inside the mask")
        key = valid.tobytes()
        if key not in self.tables:
            self.tables[key] = fastops.barycentric(
                self.source.vertices, self.source.faces, self.target.vertices, mask=valid
            )
        return self.tables[key]

    def __call__(self, maps: Maps) -> Maps:
        table = self.table(maps)
        if maps.labels is None:
            return replace(maps, values=fastops.resample(maps.values, table).numpy(), present=None)
        extended, unlabelled = with_unlabelled(maps.labels)
        values = fastops.resample_labels(maps.values, table, unlabelled).numpy()
        labels = extended if (values == unlabelled).any() else maps.labels
        return replace(maps, values=values, present=None, labels=labels)


def _icosphere() -> Sphere:
    vertices, faces = fastops.icosphere(DEFAULT_ORDER)
    return Sphere(RADIUS * vertices.numpy(), faces.numpy())


def _output_name(path: Path, maps: Maps) -> str:
    stem = re.sub(r"\.(gz|mg[hz]|annot|(d[a-z]+\.)?nii)$", "", path.name, flags=re.I)
    if is_gifti(path):
        return stem
    return f"{stem}.{'func' if maps.labels is None else 'label'}.gii"


def _output_paths(paths: list[Path], names: list[str], out: Path) -> list[Path]:
    if len(paths) == 1 and out.suffix and not out.is_dir():
        return [out]
    if not out.is_dir() and (out.exists() or is_gifti(out)):
        raise InputError(f"--out must be a folder for these files, but {out} names a file")
    if len(set(names)) == len(names):
        return [out / name for name in names]
    # Links are not followed: the folders that the user typed are the ones that name subjects.
    folders = [Path(os.path.abspath(path)).parent for path in paths]
    shared = os.path.commonpath(folders)
    return [
        out / each.relative_to(shared) / name for each, name in zip(folders, names, strict=True)
    ]


def _check_outputs(origins: list[Path | str], outputs: list[Path]) -> None:
    problems = []
    first: dict[Path, int] = {}
    for index, path in enumerate(outputs):
        check_gifti_name(path)
        if (earlier := first.setdefault(path.resolve(), index)) != index:
            problems.append(
                f"{origins[earlier]} and {origins[index]} would both be written to {path}"
            )
    refuse(problems)
