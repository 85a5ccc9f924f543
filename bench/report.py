"""The table of every case in a benchmark run."""

from statistics import median

from tabulate import tabulate

from .runs import OWN_FLOAT32, Result, stock_seconds


def _megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.0f}"


def table(results: list[Result]) -> str:
    rows = []
    for result in results:
        stock = stock_seconds(result)
        rows.append(
            {
                "case": result["case"],
                "size": result["size"],
                "ms": f"{1e3 * result['seconds']:.2f}",
                "stock ms": f"{1e3 * stock:.2f}" if stock else "-",
                "best stock": result["best_stock"] or "-",
                "ratio": f"{stock / result['seconds']:.1f}x" if stock else "-",
                "of floor": f"{result['floor_seconds'] / result['seconds']:.0%}",
                "peak MB": _megabytes(result["peak_bytes"]),
                "stock MB": _megabytes(result["stock_peak_bytes"]),
            }
        )
    align = ["left", "left", "right", "right", "left", *["right"] * 4]
    return tabulate(rows, "keys", "github", colalign=align, disable_numparse=True)


def spread(results: list[Result]) -> str:
    """The median ratio, and the worst case."""
    ratios = sorted(
        (stock / each["seconds"], each["case"], each["size"])
        for each in results
        if (stock := stock_seconds(each)) and each["best_stock"] != OWN_FLOAT32
    )
    if not ratios:
        return "No stock form was timed."
    worst, case, size = ratios[0]
    return (
        f"Of {len(ratios)} cases, {sum(ratio < 1 for ratio, *_ in ratios)} are slower than stock. "
        f"Median: {median(ratio for ratio, *_ in ratios):.1f}x. "
        f"Worst: {worst:.2f}x, {case}, {size}."
    )
