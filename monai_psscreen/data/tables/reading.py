"""CSV, TSV, xlsx and xls files as rows of text. The wanted columns show which separator and header row are meant."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.tables.headers import SEARCHED_ROWS, Header, find_headers
from monai_psscreen.data.tables.workbooks import MAX_TABLE_BYTES, Grid, read_sheets
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.utils.inputs import require_file
from monai_psscreen.utils.text import fold

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_LINES = 2**20  # A spreadsheet has as many rows.
MAX_LINE_LENGTH = 200_000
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
        headings: those of all its columns, folded.
    """

    path: Path
    rows: list[Row]
    spanning: Sequence[tuple[int, str]] = ()
    joined: Sequence[int] = ()
    headings: Sequence[str] = ()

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
        sheets = dict(read_sheets(path, _read_bytes(path), sheet))
        headers = find_headers(path, {name: grid[:SEARCHED_ROWS] for name, grid in sheets.items()}, columns)
        if len(headers) > 1:
            raise InputError(f"{path}: the sheets {first_few(list(headers))} all fit. Choose one with sheet:.")
        ((name, header),) = headers.items()
        grid = iter(sheets[name])
        separators = _SEPARATORS  # A workbook that was made from a text file keeps the cells that stray quotes joined.
    else:
        _check_text(path, encoding)
        tops = {separator: _first_rows(path, encoding, separator) for separator in _SEPARATORS}
        headers = find_headers(path, tops, columns)
        separators = max(headers, key=lambda separator: len(headers[separator].headings))
        header, grid = headers[separators], _text_rows(path, encoding, separators)

    # A text file is read row by row, so that only the wanted cells take up memory.
    positions = _positions(path, header, [*columns, *optional])
    rows, spanning, joined = [], [], []
    for number, cells in grid:
        if number <= header.number:
            continue
        row = _named_row(path, number, cells, header.headings, positions)
        if row:
            rows.append(row)
        if _has_break("".join(cells)):
            spanning += [(number, cell) for cell in cells if _has_break(cell) and set(cell) & set(separators)]
            if _is_several_rows(cells, separators[0], len(header.headings)):
                joined.append(number)
    return Table(path, rows, spanning, joined, header.headings)


def _has_break(cell: str) -> bool:
    return "\n" in cell or "\r" in cell


def _is_several_rows(cells: list[str], separator: str, width: int) -> bool:
    lines = [line for line in separator.join(cells).splitlines() if line.strip()]
    return len(lines) > 1 and all(line.count(separator) == width - 1 for line in lines)


def read_grid(path: Path) -> Grid:
    """The rows of a workbook's first sheet, or of a comma-separated file, without looking for a header."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return next(read_sheets(path, _read_bytes(path), None))[1]
    _check_text(path, None)
    return [(number, [cell.strip() for cell in cells]) for number, cells in _text_rows(path, None, ",")]


def _positions(path: Path, header: Header, columns: Sequence[str]) -> dict[str, int]:
    for column in columns:
        if header.headings.count(fold(column)) > 1:
            raise InputError(f"{path}, row {header.number}: two columns are called {column!r}. Rename one.")
    return {column: header.headings.index(fold(column)) for column in columns if fold(column) in header.headings}


def _named_row(path: Path, number: int, cells: list[str], header: list[str], positions: dict[str, int]) -> Row | None:
    """None where the header repeats, as it does if it is merged over two rows, or if two exports were joined."""
    first = min(next(iter(positions.values())), len(cells) - 1)
    if fold(cells[first]) in header and {header[index] for index in positions.values()} <= set(map(fold, cells)):
        if all(fold(cells[index]) == header[index] for index in positions.values() if index < len(cells)):
            return None
        raise InputError(f"{path}, row {number}: a second header has the columns in another order. Align them.")
    if len(cells) > len(header):
        surplus = cells[len(header) :] if header[-1] else cells[len(header) - 1 :]
        if "".join(surplus).strip():
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under {len(header)} headings ({first_few(cells, most=12)}). "
                "Put quotes around any cell that contains the separator."
            )
    padded = cells + [""] * (len(header) - len(cells))
    return Row(number, {column: padded[index].strip() for column, index in positions.items()})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if require_file(path).stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB for a table. Split it.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}.") from error


def _read_bytes(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    """With their line breaks. One that is over the limit is cut just after it."""
    try:
        with _reading(path), path.open(encoding=encoding or "utf-8", newline="") as file:
            lines = iter(partial(file.readline, MAX_LINE_LENGTH + 1), "")
            yield next(lines, "").removeprefix("\ufeff")
            yield from lines
    except (UnicodeError, LookupError) as error:
        setting = ", or name its encoding, as in encoding: cp1252 or encoding: utf-16" if encoding else ""
        reason = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"{path} cannot be read as {encoding or 'utf-8'} ({reason}). Save it as CSV UTF-8{setting}."
        ) from error


def _check_text(path: Path, encoding: str | None) -> None:
    """Refuse a wrong encoding and a text that is past a limit, before any row is parsed or kept."""
    for number, line in enumerate(_lines(path, encoding), 1):
        if number > MAX_LINES:
            raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines for a table. Split it.")
        if len(line) >= MAX_LINE_LENGTH:
            raise InputError(
                f"{path}, line {number} is over the limit of {MAX_LINE_LENGTH:,} characters. Remove some columns."
            )


def _text_rows(path: Path, encoding: str | None, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The filled rows with their numbers. A cell keeps its line breaks, which are the evidence of stray quotes."""
    number = 0
    reader = csv.reader(_lines(path, encoding), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is misplaced or never closed ({error}).") from error


def _first_rows(path: Path, encoding: str | None, separator: str) -> Grid:
    """The rows that may be the header. With the wrong separator, even proper quotes seem misplaced and end them."""
    rows: Grid = []
    with suppress(InputError):
        for row in islice(_text_rows(path, encoding, separator), SEARCHED_ROWS):
            rows.append(row)
    return rows
