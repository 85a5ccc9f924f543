"""A run's results as data: one JSON file a run."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"
OWN_FLOAT32 = "own float32"  # the peer of a case in bfloat16 that has no stock form
Result = dict[str, Any]


def save(results: list[Result], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"run-{datetime.now(UTC):%Y%m%d-%H%M%S}.json"
    path.write_text(json.dumps(results, indent=1))
    return path


def newest(folder: Path) -> Path:
    if not (saved := sorted(folder.glob("run-*.json"))):
        raise ValueError(
            f"{folder} holds no saved run; make one with `pytest bench/ --benchmark-only`"
        )
    return saved[-1]


def by_machine(results: list[Result]) -> dict[str, list[Result]]:
    names = dict.fromkeys(each["machine"] for each in results)
    return {name: [each for each in results if each["machine"] == name] for name in names}


def stock_seconds(result: Result) -> float | None:
    """The time of the fastest stock form, if any was timed."""
    return result["stock_seconds"].get(result["best_stock"])
