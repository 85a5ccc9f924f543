"""The figures that the two papers print, beside those measured here."""

from typing import NamedTuple

from tabulate import tabulate

from .runs import Result, stock_seconds


class Paper(NamedTuple):
    title: str
    notes: tuple[str, ...]


class Printed(NamedTuple):
    paper: Paper
    name: str
    parameters: str
    seconds: str = "-"
    gigabytes: str = "-"
    note: str = ""


HARTLEY = Paper(
    "HartleyMHA, Table 2: inference on 4x240x240x155, in Keras on a Tesla P100",
    (
        "Time: the paper's hardware and framework differ; compare stock with fastops, in float32.",
        "Memory: here, what a pass adds to weights and input; the paper gives no method.",
        "On other input, channels and modes follow the scan, and the parameters with them.",
    ),
)
SIT = Paper(
    "Surface Vision Transformer, Table 1: architectures, trained on an RTX 3090",
    (
        "The paper prints no time or memory; ours are for a forward pass on batch x channels.",
        "The head here has 8 outputs, not 1, which adds under 3k parameters.",
    ),
)
CONVOLVED = "on a CPU most of its convolutions are Winograd's in fastops, and oneDNN's in stock"
RELEASED = "the count at 4 channels is that of the authors' code; the paper's is unexplained"
PRINTED = {  # by the name of the benchmark's case
    "VNetDS": Printed(HARTLEY, "V-Net-DS", "5.7M", "0.33", "9.0", CONVOLVED),
    "UTNet": Printed(HARTLEY, "UTNet", "7.1M", "0.41", "4.9", f"a reconstruction; {CONVOLVED}"),
    "FNO": Printed(
        HARTLEY, "FNO", "144.5M", "0.61", "4.8", "both columns compute only the kept frequencies"
    ),
    "HNOSeg": Printed(HARTLEY, "HNOSeg", "24.8k", "0.71", "8.9", RELEASED),
    "HartleyMHA": Printed(HARTLEY, "HartleyMHA", "47.7k", "0.57", "4.8", RELEASED),
    "sit_tiny": Printed(SIT, "SiT-tiny", "5.5M"),
    "sit_small": Printed(SIT, "SiT-small", "21.6M"),
}
Row = tuple[Printed, Result]


def rows(results: list[Result]) -> list[Row]:
    """One machine's results that the papers have a row for, in the papers' order."""
    measured = {each["case"]: each for each in results if each["in_papers"]}
    return [(printed, measured[case]) for case, printed in PRINTED.items() if case in measured]


def tables(all_rows: list[Row]) -> str:
    parts = []
    for paper in dict.fromkeys(printed.paper for printed, _ in all_rows):
        own = [row for row in all_rows if row[0].paper == paper]
        cells = [_cells(*row) for row in own]
        align = ["left", "left", *["right"] * (len(cells[0]) - 2)]
        notes = [*paper.notes, *(f"{each.name}: {each.note}." for each, _ in own if each.note)]
        parts += [
            paper.title,
            tabulate(cells, "keys", "github", colalign=align, disable_numparse=True),
            "\n".join(f"- {note}" for note in notes),
        ]
    return "\n\n".join(parts)


def _cells(printed: Printed, result: Result) -> dict[str, str]:
    return {
        "network": printed.name,
        "input here": result["size"],
        "paper params": printed.parameters,
        "params here": f"{result['parameters']:,}",
        "paper s": printed.seconds,
        "stock s": _figure(stock_seconds(result)),
        "fastops s": _figure(result["seconds"]),
        "paper GB": printed.gigabytes,
        "stock GB": _figure(result["stock_peak_bytes"], 1e9),
        "fastops GB": _figure(result["peak_bytes"], 1e9),
    }


def _figure(value: float | None, unit: float = 1) -> str:
    return "-" if value is None else f"{value / unit:.2f}"
