"""The box of each screened file."""

from collections.abc import Sequence
from pathlib import Path

from monai_psscreen.data.companions import Companions, read_corners, read_yolo
from monai_psscreen.data.folders import PhotoIndex
from monai_psscreen.data.tables import Table
from monai_psscreen.errors import InputError, _some
from monai_psscreen.transforms.preparation import Region


def boxes_from_folder(photos: Sequence[str], folder: Path, wanted: int | None) -> dict[str, Region | None]:
    files = Companions(folder, photos, suffix=".txt")
    if files.strays() == files.names:
        raise InputError(f"boxes: no text file in {folder} has the stem of a photo.")
    return {name: read_yolo(path, wanted) for name in photos if (path := files.find(name))}


def boxes_from_table(
    index: PhotoIndex, table: Table, *, image: str, columns: Sequence[str]
) -> dict[str, Region | None]:
    boxes: dict[str, Region | None] = {}
    for number, cells in table.rows:
        try:
            names, box = index.find(cells[image]), read_corners([cells[column] for column in columns])
            if len(names) > 1:
                raise InputError(f"{cells[image]!r} matches {_some(names)}. Write its whole path")
            if names and boxes.setdefault(names[0], box) != box:
                raise InputError(f"{cells[image]!r} has another box in an earlier row. Keep one")
        except InputError as error:
            raise InputError(f"{table.path}, row {number}: {error}.") from error
    if not boxes:
        raise InputError(f"{table.path} names none of the files in {index.folder}. Check the column {image}.")
    return boxes
