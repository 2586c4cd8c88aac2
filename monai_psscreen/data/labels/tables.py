"""CSV, TSV, xlsx and xls files as rows of text. The wanted columns show which separator and header row are meant."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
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
        numbers = sorted({*self.joined, *self.rows_hiding(is_lost)})
        if numbers:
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
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = _from_header_on(path, read_sheets(path, _read_bytes(path), sheet), columns)
        if len(sheets) > 1:
            raise InputError(f"{path}: the sheets {first_few(list(sheets))} all fit. Choose one with sheet:.")
        (grid,) = sheets.values()
        separators = _SEPARATORS  # A workbook that was made from a text file keeps the cells that stray quotes joined.
    else:
        text = _read_text(path, encoding)
        fitting = _from_header_on(path, ((each, _first_rows(path, text, each)) for each in _SEPARATORS), columns)
        separators = max(fitting, key=lambda each: len(fitting[each][0][1]))
        header_number, _ = fitting[separators][0]
        grid = [(number, cells) for number, cells in _text_rows(path, text, separators) if number >= header_number]
    rows = list(_named_rows(path, grid, [*columns, *optional]))
    broken = [(number, cells) for number, cells in grid[1:] if any(map(_has_break, cells))]
    spanning = [
        (number, cell) for number, cells in broken for cell in cells if _has_break(cell) and set(cell) & set(separators)
    ]
    joined = [number for number, cells in broken if _is_several_rows(cells, separators[0], len(grid[0][1]))]
    return Table(path, rows, spanning, joined)


def _from_header_on(path: Path, grids: Iterable[tuple[str, Grid]], columns: Sequence[str]) -> dict[str, Grid]:
    """Those of the grids that have a row with all the columns, without the rows above it. There is at least one."""
    wanted = {fold(column) for column in columns}
    fitting, other_rows = {}, []
    for name, grid in grids:
        for index, (_, cells) in enumerate(grid[:_HEADER_ROWS]):
            if wanted.issubset(map(fold, cells)):
                fitting[name] = grid[index:]
                break
            other_rows.append([cell for cell in cells if cell])
    if not fitting:
        closest = max(other_rows, key=lambda row: (len(wanted.intersection(map(fold, row))), len(row)), default=[])
        missing = [repr(column) for column in dict.fromkeys(columns) if fold(column) not in map(fold, closest)]
        raise InputError(
            f"{path} has no column {first_few(missing)}. Its closest row holds: "
            f"{first_few(closest, most=30) or 'nothing'}. Correct the column's name or the table."
        )
    return fitting


def _has_break(cell: str) -> bool:
    return "\n" in cell or "\r" in cell


def _is_several_rows(cells: list[str], separator: str, width: int) -> bool:
    lines = [line for line in separator.join(cells).splitlines() if line.strip()]
    return len(lines) > 1 and all(line.count(separator) == width - 1 for line in lines)


def read_grid(path: Path) -> Grid:
    """The rows of a workbook's first sheet, or of a comma-separated file, without looking for a header."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return next(read_sheets(path, _read_bytes(path), None))[1]
    return list(_text_rows(path, _read_text(path, None), ","))


def _named_rows(path: Path, grid: Grid, columns: Sequence[str]) -> Iterator[Row]:
    header = [fold(cell) for cell in grid[0][1]]
    for column in columns:
        if header.count(fold(column)) > 1:
            raise InputError(f"{path}, row {grid[0][0]}: two columns are called {column!r}. Rename one.")
    positions = {column: header.index(fold(column)) for column in columns if fold(column) in header}
    names = {header[index] for index in positions.values()}
    for number, cells in grid[1:]:
        if fold(cells[min(positions[columns[0]], len(cells) - 1)]) in header and names <= set(map(fold, cells)):
            if all(fold(cells[index]) == header[index] for index in positions.values() if index < len(cells)):
                continue  # A header repeats where it is merged over two rows, or where two exports were joined.
            raise InputError(f"{path}, row {number}: a second header has the columns in another order. Align them.")
        overflows = len(cells) > len(header) and not header[-1] and cells[len(header) - 1]
        if overflows or any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under {len(header)} headings ({first_few(cells, most=12)}). "
                "Put quotes around any cell that contains the separator."
            )
        padded = cells + [""] * (len(header) - len(cells))
        yield Row(number, {column: padded[index].strip() for column, index in positions.items()})


def _read_bytes(path: Path) -> bytes:
    try:
        if require_file(path).stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB for a table. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}.") from error


def _read_text(path: Path, encoding: str | None) -> str:
    try:
        return _read_bytes(path).decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        setting = ", or name its encoding, as in encoding: cp1252 or encoding: utf-16" if encoding else ""
        raise InputError(
            f"{path} cannot be read as {encoding or 'utf-8'} ({error}). Save it as CSV UTF-8{setting}."
        ) from error


def _text_rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The filled rows with their numbers. A cell keeps its line breaks, which are the evidence of stray quotes."""
    number = 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, [cell if _has_break(cell) else cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is misplaced or never closed ({error}).") from error


def _first_rows(path: Path, text: str, separator: str) -> Grid:
    """The rows that may be the header. With the wrong separator, even proper quotes seem misplaced and end them."""
    rows: Grid = []
    with suppress(InputError):
        for row in islice(_text_rows(path, text, separator), _HEADER_ROWS):
            rows.append(row)
    return rows
