"""The table that ends a benchmark run."""

from typing import Any

from tabulate import tabulate


def _megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.0f}"


def table(results: list[dict[str, Any]]) -> str:
    rows = []
    for result in results:
        stock = result["stock_seconds"].get(result["best_stock"])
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
