"""Writing tables whose cells stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from monai_psscreen.utils.files import write_text

_FORMULA_STARTS = ("=", "+", "-", "@")
_BYTE_ORDER_MARK = "\ufeff"


def as_path(name: str) -> str:
    """A relative path that means the same file and cannot start a formula."""
    return f"./{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """The inverse of ``as_text``."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(as_text, header))
    writer.writerows(map(as_text, row) for row in rows)
    text = table.getvalue()
    # Excel garbles UTF-8 that lacks a byte-order mark. ASCII needs none, and some programs would trip over it.
    write_text(path, text if text.isascii() else _BYTE_ORDER_MARK + text)


def write_columns(path: Path, columns: Mapping[str, Sequence[object]]) -> None:
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
