"""Reading a patch table from a CSV file."""

import csv
import os
from pathlib import Path

import torch
from torch import Tensor

from ..indices import check_range
from .icosphere import MAX_ORDER

Row = tuple[int, list[str]]  # the line number and the cells


def read_patch_table(path: str | os.PathLike[str], vertices: int | None = None) -> Tensor:
    """`(patches, vertices in a patch)` int64, from a header row and one column a patch.

    Numbered columns are returned in the order of their numbers. Given the mesh's count of
    `vertices`, the entries are checked against it.
    """
    try:
        table = _parse(_rows(Path(path).read_text(encoding="utf-8-sig")))
        if vertices is not None:
            check_range("the entries", table, vertices)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    return table


def _rows(text: str) -> list[Row]:
    # Commas come last: beside either of the others they are part of a number or a name.
    last = text.strip().rpartition("\n")[2]
    delimiter = next((each for each in ";\t" if each in last), ",")
    reader = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if len(rows) < 2:
        raise ValueError("expected a header row, then rows of vertex numbers, one column a patch")
    return rows


def _parse(rows: list[Row]) -> Tensor:
    (first, header), *body = rows
    for line, cells in body:
        if len(cells) != len(header):
            raise ValueError(
                f"line {line} has {len(cells)} cells but the header, line {first}, has "
                f"{len(header)}; keep only one header row and rows with a cell for every patch"
            )
    names, columns = [], []
    for k, name in enumerate(header):
        if name or any(cells[k] for _, cells in body):
            names.append(name)
            columns.append([_vertex(cells[k], line, k + 1) for line, cells in body])
    while len(names) > 1 and _is_row_numbers(names, columns[0]):
        del names[0], columns[0]
    table = torch.tensor(columns, device="cpu")[_column_order(names, first)]
    if table.min() == 1 and int(table.max()) in (10 * 4**n + 2 for n in range(MAX_ORDER + 1)):
        raise ValueError("the vertices are counted from 1; subtract 1 from every entry")
    return table


def _number(cell: str) -> int | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return int(value) if value.is_integer() and 0 <= value < 2**31 else None


def _vertex(cell: str, line: int, column: int) -> int:
    if (number := _number(cell)) is None:
        raise ValueError(
            f"line {line}, column {column} holds {cell!r}; below the header every cell must be a "
            "vertex number (whole, from 0, no thousands separator), set apart by "
            "commas, semicolons or tabs"
        )
    return number


def _is_row_numbers(names: list[str], column: list[int]) -> bool:
    """Whether the first column is the index that pandas or R writes."""
    unnamed = not names[0] or names[0].startswith("Unnamed:")
    odd_one_out = _number(names[0]) is None and _number(names[-1]) is not None
    counts = column[0] <= 1 and column == list(range(column[0], column[0] + len(column)))
    return counts and (unnamed or odd_one_out)


def _column_order(names: list[str], line: int) -> list[int]:
    numbers = [number for name in names if (number := _number(name)) is not None]
    if not numbers and all(names):
        return list(range(len(names)))
    if sorted(numbers) not in (list(range(len(names))), list(range(1, len(names) + 1))):
        raise ValueError(
            f"line {line} must be a header that numbers the patches 0 to {len(names) - 1}, but "
            f"starts {', '.join(names[:4])}; add the header row, or remove any extra column"
        )
    return sorted(range(len(names)), key=numbers.__getitem__)
