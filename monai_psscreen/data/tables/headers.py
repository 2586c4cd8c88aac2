"""Finding a table's header from the columns that are wanted of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.tables.workbooks import Grid
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.utils.text import fold

SEARCHED_ROWS = 100
_MAX_HEIGHT = 4


class Header(NamedTuple):
    """The number of the header's last row, and each column's folded heading."""

    number: int
    headings: list[str]


def find_headers(path: Path, tops: Mapping[str, Grid], columns: Sequence[str]) -> dict[str, Header]:
    """The header of each grid that has all the columns, in as few rows as any does. There is at least one.

    Args:
        tops: the first rows of each sheet, or of a text as each separator divides it.
    """
    wanted = set(map(fold, columns))
    folded = {name: [(number, list(map(fold, cells))) for number, cells in top] for name, top in tops.items()}
    for height in range(1, _MAX_HEIGHT + 1):
        headers = {name: _find_header(top, height, wanted) for name, top in folded.items()}
        fitting = {name: header for name, header in headers.items() if header}
        if fitting:
            return fitting
    raise InputError(f"{path} {_why_no_header(tops, columns)}")


def _find_header(top: Grid, height: int, wanted: set[str]) -> Header | None:
    for start in range(len(top) - height + 1):
        numbers, rows = zip(*top[start : start + height], strict=True)
        if wanted.difference(*rows):
            continue
        # A column's heading is its lowest filled cell. So a row of data, which fills the cells under the headings,
        # is never taken for a part of the header.
        headings = [""] * max(map(len, rows))
        for cells in rows:
            for position, cell in enumerate(cells):
                if cell and not (cell.startswith("unnamed: ") and headings[position]):  # pandas fills gaps so.
                    headings[position] = cell
        if wanted.issubset(headings):
            return Header(numbers[-1], headings)
    return None


def _why_no_header(tops: Mapping[str, Grid], columns: Sequence[str]) -> str:
    wanted = set(map(fold, columns))
    rows = [(top, number, list(filter(None, cells))) for top in tops.values() for number, cells in top]
    top, number, closest = max(
        rows, key=lambda row: (len(wanted.intersection(map(fold, row[2]))), len(row[2])), default=([], 0, [])
    )
    missing = [column for column in dict.fromkeys(columns) if fold(column) not in map(fold, closest)]
    message = (
        f"has no column {first_few(list(map(repr, missing)))}. Its closest row holds: "
        f"{first_few(closest, most=30) or 'nothing'}. Correct the column's name or the table."
    )
    for other, cells in top:
        if fold(missing[0]) in map(fold, cells):
            return (
                f"{message} That is row {number}, and {missing[0]!r} stands in row {other}. If headings stand in "
                "different rows, name the lowest heading of each column, or move them into one row."
            )
    return message
