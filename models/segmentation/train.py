"""`fastops seg train`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Unpack

import numpy as np
from torch import Tensor, nn

from fastops.pearson.op import pearson_loss

from ..console import say
from ..errors import InputError, about
from ..options import PathLike, check_options
from ..outputs import write_csv
from ..splits import for_training, hold_out
from ..training.loop import Scores, Task, fit, seeded
from ..training.run import Run
from . import augment, recipe
from .box import Placement, downsampled, in_ras_order
from .cases import Case
from .check import Survey, check
from .evaluate import score_regions
from .overlays import save_picture, views
from .scan import Scan, open_channels, read_scan
from .scores import dice, region
from .segmenter import Description, Segmenter, Size
from .volumes import open_volume

PICTURED_CASES = 4


def train(
    data: PathLike,
    /,
    *,
    out: PathLike,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[recipe.OneRunOptions],
) -> Path:
    """Train a network, and keep the one that validates best as model.safetensors.

    Args:
        data: A BraTS, Decathlon or nnU-Net folder, or a CSV manifest.
        out: The run's folder.
        resume: Go on from the last finished epoch, with the options that the run began with.
        overwrite: Replace an earlier run.
    """
    check_options(recipe.OneRunOptions, options)
    run = Run(Path(out), options, resume, overwrite)
    survey = check(data, regions=run.options.get("regions"), labels=run.options.get("labels"))
    train_on([each.case for each in survey.facts], survey, run)
    return run.model


def train_on(cases: list[Case], survey: Survey, run: Run) -> None:
    defaults = recipe.defaults(run.options)
    cases = hold_out(cases, "validation", (defaults | run.options)["validation"])
    training, validation = for_training(cases)
    known = {each.case.name: each for each in survey.facts}
    if not any(any(known[case.name].labels) for case in training):
        raise InputError(
            "no training case has a mask with anything in it; masks come from labelsTr, from "
            "files that end in _seg, or from a manifest's label column"
        )
    run.settle(defaults, sorted((c.name, c.split, known[c.name].checksum) for c in cases))
    description = _describe(run, survey, training + validation)
    with seeded(run.options["seed"]):
        segmenter = Segmenter(description.build(), description)
    shape, sizes = tuple(description.shapes["training"]), description.distinct_sizes
    parameters = sum(each.numel() for each in segmenter.network.parameters())
    say(
        f"Training {description.model} ({parameters:,} parameters) at {in_ras_order(shape)} "
        f"on {len(training)} cases, validating on {len(validation)}."
    )

    def validate(items: Sequence[int]) -> list[dict[str, float]]:
        return [_dice_by_size(segmenter, validation[item], sizes) for item in items]

    def best_size(scores: Scores) -> Size:
        return max(sizes, key=lambda size: scores[f"dice_{size}_size"])

    def keep(row: Scores) -> None:
        kept = replace(description, size=best_size(row), training=run.record(row))
        Segmenter(segmenter.network, kept).save(run.model)

    with run.cache() as cache:
        files = [cache / f"{number}.safetensors" for number in range(len(training))]
        _prepare(run, description, training, files)
        moves = (run.options[name] for name in ("augment", "rotate", "shift", "zoom"))
        task = Task(
            network=segmenter.network,
            training_items=len(training),
            sample=augment.Samples(files, shape, description.field_of_view, *moves),
            loss=_loss,
            validation_items=len(validation),
            validate=validate,
            merit=lambda scores: scores[f"dice_{best_size(scores)}_size"],
            keep=keep,
            split=[{"case": c.name, "subject": c.subject, "split": c.split} for c in cases],
        )
        best = fit(task, run)
    if run.processes.is_main_process:
        _report(run, validation)
    say(f"Best: epoch {best['epoch']}, validation Dice {task.merit(best):.4f}, in {run.model}")
    if task.merit(best) < 0.1:
        say("The network has hardly learned. Give it more --epochs, and look at validation.png.")


def _describe(run: Run, survey: Survey, cases: list[Case]) -> Description:
    full, field_of_view = survey.box(cases)
    shape = downsampled(full, run.options["downsample"])
    return Description(
        model=run.options["model"],
        architecture=recipe.architecture(run.options, full, shape),
        channels=survey.channels,
        labels=survey.labels.values,
        regions=survey.labels.regions,
        field_of_view=field_of_view,
        shapes={"full": list(full), "training": list(shape)},
        size="full",
        training={},
    )


def _loss(network: nn.Module, image: Tensor, classes: Tensor) -> Tensor:
    return pearson_loss(network(image), classes)


def read_labelled(case: Case, description: Description) -> tuple[Scan, np.ndarray]:
    assert case.label is not None
    with about(case):
        scan = read_scan(open_channels(case, description.channels))
        return scan, open_volume(case.label).read_labels()[0]


def _prepare(run: Run, description: Description, cases: list[Case], files: list[Path]) -> None:
    def store(item: int) -> None:
        scan, mask = read_labelled(cases[item], description)
        classes = np.zeros(mask.shape, np.uint8)
        for number, value in enumerate(description.labels[1:], 1):
            classes[mask == value] = number
        placement = Placement.of(scan, description.field_of_view)
        augment.store(files[item], scan, classes, placement, tuple(description.shapes["training"]))

    run.prepare(store, len(cases), "preparing")


def _dice_by_size(segmenter: Segmenter, case: Case, sizes: list[Size]) -> dict[str, float]:
    scan, truth = read_labelled(case, segmenter.description)
    regions, scores = segmenter.description.regions.values(), {}
    for size in sizes:
        mask = segmenter.segment(scan, size)
        scores[f"dice_{size}_size"] = fmean(
            dice(region(truth, r), region(mask, r)) for r in regions
        )
    return scores


def _report(run: Run, validation: list[Case]) -> None:
    """The kept model's scores on each validation case, and the truth beside its first few masks."""
    segmenter, rows, pictures = Segmenter.load(run.model), [], list[np.ndarray]()
    segmenter.network.to(run.processes.device)
    for case in validation:
        scan, truth = read_labelled(case, segmenter.description)
        mask = segmenter.segment(scan)
        scores = score_regions(truth, mask, scan.grid.spacing, segmenter.description.regions)
        rows += [{"case": case.name, "region": name, **row} for name, row in scores.items()]
        if len(pictures) < PICTURED_CASES:
            pictures.append(np.hstack([views(scan, truth), views(scan, mask, aim=truth)]))
    write_csv(run.folder / "validation.csv", rows)
    save_picture(run.folder / "validation.png", np.vstack(pictures))
