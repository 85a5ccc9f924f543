"""What the commands print. Of several processes, only the first speaks."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from tabulate import tabulate
from tqdm import tqdm

from .errors import InputError, refuse

MOST_THREADS = 8  # each holds a scan in memory


def _is_first() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(*lines: str) -> None:
    if _is_first() and lines:
        tqdm.write("\n".join(lines))


def show(rows: Sequence[Mapping[str, object]]) -> None:
    cells = [{k: f"{v:.4g}" if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    say(tabulate(cells, "keys", disable_numparse=True))


def span(lowest: object, highest: object) -> str:
    return str(lowest) if lowest == highest else f"{lowest} to {highest}"


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """A bar on a terminal, and nothing in a log file."""
    return tqdm(items, label, total, leave=False, disable=None if _is_first() else True)


def attempt_each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str, problems: list[str]
) -> Iterator[Result]:
    """Results in order, from a pool of threads. A refused item adds to `problems` instead."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return function(item)
        except InputError as error:
            return InputError(str(error))  # without the frames, which hold the item's arrays

    with ThreadPoolExecutor(min(MOST_THREADS, torch.get_num_threads())) as pool:
        for result in progress(pool.map(attempt, items), label, len(items)):
            if isinstance(result, InputError):
                problems.append(str(result))
            else:
                yield result


def do_each[Item](function: Callable[[Item], None], items: Sequence[Item], label: str) -> None:
    """As `attempt_each`, and then raise all the refusals."""
    problems: list[str] = []
    list(attempt_each(function, items, label, problems))
    refuse(problems)
