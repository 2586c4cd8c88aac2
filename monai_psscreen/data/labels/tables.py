"""CSV, TSV, xlsx and xls files as rows of text. The wanted columns show which separator and header row are meant."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.labels.workbooks import MAX_TABLE_BYTES, Grid, read_sheets
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.utils.inputs import require_file
from monai_psscreen.utils.text import fold

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADER_ROWS = 100
_SEPARATORS = ",;\t|"


class Row(NamedTuple):
    """The row's number as a spreadsheet shows it, and its cells under the column names that were asked for."""

    number: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    """A table's rows. In a text file, two stray quotes make one cell of all that lies between them.

    Args:
        spanning: the cells that hold both a line break and the separator, with their rows' numbers.
        joined: the rows which, without their quotes, would be several whole rows.
    """

    path: Path
    rows: list[Row]
    spanning: Sequence[tuple[int, str]] = ()
    joined: Sequence[int] = ()

    def rows_hiding(self, is_lost: Callable[[str], bool]) -> list[int]:
        """The rows in which a cell has swallowed something that should have been a cell of its own."""
        fields = [(number, field) for number, cell in self.spanning for field in re.split(f"[{_SEPARATORS}\r\n]", cell)]
        return sorted({number for number, field in fields if field.strip() and is_lost(field.strip())})

    def refuse_joined_rows(self, is_lost: Callable[[str], bool] = lambda _: False) -> None:
        if numbers := sorted({*self.joined, *self.rows_hiding(is_lost)}):
            raise InputError(
                f"{self.path}, row {first_few(numbers)}: a stray quote has swallowed the rows after it. "
                "Remove the quote; or, if the cell is meant so, its line breaks."
            )


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read the given columns, skipping titles above the header and empty rows.

    Args:
        encoding: the user's setting; None where there is no such setting, and text must be UTF-8.
    """
    candidates = _sheets(path, sheet) if path.suffix.lower() in WORKBOOK_SUFFIXES else _separations(path, encoding)
    wanted = {fold(column) for column in columns}
    matches: list[tuple[str, Grid, InputError | None]] = []
    closest: tuple[int, int, list[str]] = (0, 0, [])
    for name, grid, fault in candidates:
        for index, (_, cells) in enumerate(grid[:_HEADER_ROWS]):
            found = wanted.intersection(map(fold, cells))
            if found == wanted:
                matches.append((name, grid[index:], fault))
                break
            closest = max(closest, (len(found), sum(map(bool, cells)), cells), key=lambda entry: entry[:2])
    if not matches:
        header = [cell for cell in closest[2] if cell]
        missing = [column for column in dict.fromkeys(columns) if fold(column) not in map(fold, header)]
        raise InputError(
            f"{path} has no column {first_few([repr(column) for column in missing])}. "
            f"Its closest row holds: {first_few(header, most=30) or 'nothing'}. Correct the column's name or the table."
        )
    if len(matches) > 1 and path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(
            f"{path}: the sheets {first_few([match[0] for match in matches])} all fit. Choose one with sheet:."
        )
    separator, grid, fault = max(matches, key=lambda match: len(match[1][0][1]))
    if fault:
        raise fault
    rows = list(_named_rows(path, grid, [*columns, *optional]))
    # A workbook that was made from such a text file has the same cells.
    separators = _SEPARATORS if path.suffix.lower() in WORKBOOK_SUFFIXES else separator
    broken = [(number, cells) for number, cells in grid[1:] if any(map(_has_break, cells))]
    spanning = [
        (number, cell) for number, cells in broken for cell in cells if _has_break(cell) and set(cell) & set(separators)
    ]
    joined = [number for number, cells in broken if _is_several_rows(cells, separators[0], len(grid[0][1]))]
    return Table(path, rows, spanning, joined)


def _has_break(cell: str) -> bool:
    return "\n" in cell or "\r" in cell


def _is_several_rows(cells: list[str], separator: str, width: int) -> bool:
    lines = [line for line in separator.join(cells).splitlines() if line.strip()]
    return len(lines) > 1 and all(line.count(separator) == width - 1 for line in lines)


def read_grid(path: Path) -> Grid:
    """The rows of a workbook's first sheet, or of a comma-separated file, without looking for a header."""
    candidates = _sheets(path, None) if path.suffix.lower() in WORKBOOK_SUFFIXES else _separations(path, None)
    _, grid, fault = next(candidates)
    if fault:
        raise fault
    return grid


def _named_rows(path: Path, grid: Grid, columns: Sequence[str]) -> Iterator[Row]:
    header = [fold(cell) for cell in grid[0][1]]
    for column in columns:
        if header.count(fold(column)) > 1:
            raise InputError(f"{path}, row {grid[0][0]}: two columns are called {column!r}. Rename one.")
    positions = {column: header.index(fold(column)) for column in columns if fold(column) in header}
    names = {header[at] for at in positions.values()}
    for number, cells in grid[1:]:
        if fold(cells[min(positions[columns[0]], len(cells) - 1)]) in header and names <= set(map(fold, cells)):
            if all(fold(cells[at]) == header[at] for at in positions.values() if at < len(cells)):
                continue  # the header again: merged over two rows, or where two exports were joined
            raise InputError(f"{path}, row {number}: a second header has the columns in another order. Align them.")
        spilt = len(cells) > len(header) and not header[-1] and cells[len(header) - 1]
        if spilt or any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under {len(header)} headings ({first_few(cells, most=12)}). "
                "Put quotes around any cell that contains the separator."
            )
        yield Row(number, {column: cells[at].strip() if at < len(cells) else "" for column, at in positions.items()})


def _read_bytes(path: Path) -> bytes:
    try:
        if require_file(path).stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB for a table. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}.") from error


def _separations(path: Path, encoding: str | None) -> Iterator[tuple[str, Grid, InputError | None]]:
    try:
        text = _read_bytes(path).decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        setting = ", or name its encoding, as in encoding: cp1252 or encoding: utf-16" if encoding else ""
        raise InputError(
            f"{path} cannot be read as {encoding or 'utf-8'} ({error}). Save it as CSV UTF-8{setting}."
        ) from error
    for separator in _SEPARATORS:
        grid: Grid = []
        fault = None
        number = 0
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for number, cells in enumerate(reader, 1):
                if any(map(str.strip, cells)):  # line breaks stay, as evidence of stray quotes
                    grid.append((number, [cell if _has_break(cell) else cell.strip() for cell in cells]))
        except csv.Error as error:
            fault = InputError(f"{path}, row {number + 1}: a quote is misplaced or never closed ({error}).")
        yield separator, grid, fault


def _sheets(path: Path, name: str | None) -> Iterator[tuple[str, Grid, None]]:
    return ((sheet, grid, None) for sheet, grid in read_sheets(path, _read_bytes(path), name))
