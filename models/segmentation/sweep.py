"""`fastops seg sweep`: the paper's experiment on the user's data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from ..charts import figure
from ..console import progress, say, show
from ..errors import InputError, about, collecting, refuse
from ..options import PathLike, check_options
from ..outputs import check_free, write_csv
from ..splits import hold_out
from ..training.run import Run
from . import recipe
from .box import downsampled, in_ras_order
from .cases import Case
from .check import check
from .evaluate import Row, score_regions, summarise
from .segmenter import Segmenter, Size
from .train import read_labelled, train_on

TEST_SHARE = 0.2
FACTORS = 1, 2, 3, 4
SMALLEST_DEFAULT_SIDE = 16
_WAYS: dict[str, Size] = {"zero_shot": "full", "upsampled": "training"}


def sweep(
    data: PathLike,
    /,
    *,
    out: PathLike,
    models: Sequence[recipe.Model] = ("hartleymha", "hnoseg", "vnetds"),
    factors: Sequence[float] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[recipe.Options],
) -> list[Row]:
    """Train each network at several resolutions, and score it at full size on held-out cases.

    Each is scored run at full size (zero-shot), and run at its training size and upsampled.

    Args:
        data: A BraTS, Decathlon or nnU-Net folder, or a CSV manifest. Without labelled test
            cases, a fifth of the subjects is held out.
        out: The folder for sweep.csv, sweep.png and the runs.
        models: The networks to compare.
        factors: Downsampling factors. Default: those of 1, 2, 3, 4 that leave 16 voxels a side.
        resume: Keep the finished runs, and go on with the others.
        overwrite: Replace an earlier sweep.
    """
    out = Path(out)
    check_options(recipe.Options, options)
    check_free([out / "sweep.csv", out / "sweep.png"], overwrite or resume)
    survey = check(data, regions=options.get("regions"), labels=options.get("labels"))
    cases = hold_out([each.case for each in survey.facts if each.case.label], "test", TEST_SHARE)
    tested = [case for case in cases if case.split == "test"]
    if not tested or len(tested) == len(cases):
        raise InputError("a sweep needs labelled subjects to train on, and others to test on")
    full, _ = survey.box([case for case in cases if case.split != "test"])
    factors = factors or [f for f in FACTORS if f == 1 or min(full) / f >= SMALLEST_DEFAULT_SIDE]

    # All are planned first, so that none is refused hours from now.
    runs, problems = [], list[str]()
    for model in dict.fromkeys(models):
        for factor in sorted(set(factors)):
            check_options(recipe.OneRunOptions, {"model": model, "downsample": factor})
            given = {name: value for name, value in options.items() if recipe.applies(name, model)}
            given |= {"model": model, "downsample": factor}
            with collecting(problems), about(f"{model} at factor {factor:g}"):
                runs.append(Run(out / f"{model}-{factor:g}", given, resume, overwrite))
                planned = recipe.defaults(runs[-1].options) | runs[-1].options
                recipe.architecture(planned, full, downsampled(full, factor))
    refuse(problems)

    rows = []
    for run in runs:
        train_on(cases, survey, run)
        if run.processes.is_main_process:
            rows.append(_score(run, tested))
            write_csv(out / "sweep.csv", rows)
            _draw(out / "sweep.png", rows, len(tested))
        run.processes.free_memory()
        run.processes.wait_for_everyone()
    say(f"Means over {len(tested)} held-out cases and all regions:")
    show(rows)
    return rows


def _score(run: Run, cases: list[Case]) -> Row:
    segmenter, rows = Segmenter.load(run.model), list[Row]()
    segmenter.network.to(run.processes.device)
    description = segmenter.description
    for case in progress(cases, "scoring"):
        scan, truth = read_labelled(case, description)
        for way, size in _WAYS.items():
            if size in description.distinct_sizes:  # or else the full size's scores stand
                with about(case):
                    mask = segmenter.segment(scan, size)
                scores = score_regions(truth, mask, scan.grid.spacing, description.regions)
            rows += [{"case": case.name, "way": way, "region": k, **v} for k, v in scores.items()]
    write_csv(run.folder / "test.csv", rows)
    means = {way: summarise([row for row in rows if row["way"] == way])[-1] for way in _WAYS}
    return {
        "model": description.model,
        "factor": float(run.options["downsample"]),
        "trained_at": in_ras_order(description.shapes["training"]),
        **{f"{k}_{way}": means[way][f"mean_{k}"] for k in ("dice", "hd95") for way in _WAYS},
        "predict_uses": next(way for way, size in _WAYS.items() if size == description.size),
    }


def _draw(path: Path, rows: list[Row], cases: int) -> None:
    with figure(path, 7.5, 4.2) as drawn:
        axes: Any = drawn.subplots()
        for number, model in enumerate(dict.fromkeys(row["model"] for row in rows)):
            own = [row for row in rows if row["model"] == model]
            for way, style in zip(_WAYS, ("o-", "s--"), strict=True):
                points = [row["factor"] for row in own], [row[f"dice_{way}"] for row in own]
                axes.plot(
                    *points, style, color=f"C{number}", label=f"{model}, {way.replace('_', '-')}"
                )
        axes.set(
            xlabel="downsampling factor in training",
            ylabel=f"mean Dice at full size, {cases} held-out cases",
            xticks=sorted({row["factor"] for row in rows}),
        )
        drawn.legend(loc="outside right upper")
