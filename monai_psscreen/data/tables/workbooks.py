"""The sheets of a workbook as rows of text, with their size checked before they are loaded."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.utils.text import fold

MAX_TABLE_BYTES = 500 * 2**20
MAX_SHEET_CELLS = 20_000_000
# This finds the address of an xlsx cell with content. One that is only formatted closes its own tag, and takes no room.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*+(?<!/)>(?!</)""")

Grid = list[tuple[int, list[str]]]
_Range = tuple[tuple[int, int], tuple[int, int]]


def read_sheets(path: Path, content: bytes, name: str | None) -> Iterator[tuple[str, Grid]]:
    """The named sheet, or every visible one."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        if archive and sum(part.file_size for part in archive.infolist()) > MAX_TABLE_BYTES:
            raise InputError(f"{path} unpacks to over the limit of {MAX_TABLE_BYTES >> 20} MB for a table. Split it.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if name is None:
            chosen = [sheet for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            chosen = [sheet for sheet in sheets if fold(sheet.name) == fold(name)]
        if not chosen:
            raise InputError(
                f"{path} has no sheet {name!r}. Its sheets are {first_few(workbook.sheet_names, most=20)}."
            )
        is_ods = archive is not None and "content.xml" in archive.namelist()  # Calamine reads no merged cells there.
        for sheet in chosen:
            if archive and "xl/workbook.xml" in archive.namelist():
                _check_extent(path, sheet.name, *_xlsx_extent(archive, sheet.name))
            loaded = workbook.get_sheet_by_name(sheet.name, load_merged_cells=not is_ods)
            yield sheet.name, _grid(path, loaded, merged=None if is_ods else loaded.merged_cell_ranges)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again as xlsx or CSV.") from error


def _xlsx_extent(archive: zipfile.ZipFile, name: str) -> tuple[int, int]:
    """The last filled row and column. Calamine would first allocate the whole rectangle, and abort if it cannot."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = {
        link for sheet in sheets if sheet.get("name") == name for key, link in sheet.items() if key.endswith("}id")
    }
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    files = {PurePosixPath(each.attrib["Target"]).name.lower() for each in relations if each.get("Id") in links}
    last_row = last_column = 0
    parts = [part for part in archive.namelist() if PurePosixPath(part).name.lower() in files]
    for part in parts:
        for cell in _FILLED_CELL.finditer(archive.read(part)):
            last_row, last_column = max(last_row, int(cell[2])), max(last_column, _column_number(cell[1]))
            if last_row * last_column > MAX_SHEET_CELLS:
                break
    return last_row, last_column


@cache
def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _check_extent(path: Path, sheet: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_SHEET_CELLS:
        raise InputError(
            f"{path}: the sheet {sheet} reaches row {rows}, column {columns}, over the limit of "
            f"{MAX_SHEET_CELLS // 10**6} million cells. Delete stray cells, or save it as CSV."
        )


def _grid(path: Path, sheet: CalamineSheet, *, merged: list[_Range] | None) -> Grid:
    last_row, last_column = sheet.end or (0, 0)
    _check_extent(path, sheet.name, last_row + 1, last_column + 1)
    blank = [""] * (last_column + 1)
    stored = sheet.to_python(skip_empty_area=False)
    rows = {index: list(map(_cell_text, row)) for index, row in enumerate(stored) if row != blank}
    # A merged cell shows its value across the whole range, but stores it in the first cell only.
    for (top, left), (bottom, right) in merged or []:
        if top not in rows:
            continue
        for index in range(top, min(bottom, last_row) + 1):
            for column in range(left, min(right, last_column) + 1):
                rows.setdefault(index, blank.copy())[column] = rows[top][left]
    return [(index + 1, cells) for index, cells in sorted(rows.items()) if any(cells)]


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
