"""Finding each photo's mask or box: in a file that shares its stem, or in a table."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from monai_psscreen.data.filing.folders import PhotoIndex, is_photo, may_be_photo, walk, without_suffix
from monai_psscreen.data.tables.reading import Table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.transforms.preparation import Region
from monai_psscreen.utils.inputs import require_file
from monai_psscreen.utils.text import fold, has_ambiguous_comma

logger = logging.getLogger(__name__)


class Sidecars:
    """Match by stem. Where stems repeat, the folders above must tell the files apart.

    Args:
        photos: the paths of all photos within their own folder.
        suffix: the sidecars' extension; by default any that a photo may have.
    """

    def __init__(self, folder: Path, photos: Iterable[str], *, suffix: str | None = None) -> None:
        if not folder.is_dir():
            raise InputError(f"The folder {folder} does not exist.")
        self.folder = folder
        files = {name: name.lower().endswith(suffix) if suffix else is_photo(folder / name) for name in walk(folder)}
        self.names = [name for name, wanted in files.items() if wanted]
        self._others = [name for name, wanted in files.items() if not wanted]
        self._suffix = suffix
        self._photos: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for photo in photos:
            for ending in self._endings(photo):
                self._photos[ending].append(photo)
        # Each file is kept under the longest ending that it shares with any photo.
        self._files: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in self.names:
            self._files[next(filter(self._photos.get, self._endings(name)), ())].append(name)

    def find(self, photo: str) -> Path | None:
        """Raises InputError where the match would be a guess."""
        ending = next(filter(self._files.get, self._endings(photo)), None)
        if ending is None:
            return None
        files, owners = self._files[ending], self._photos[ending]
        if len(files) > 1:
            raise InputError(f"{photo} matches {first_few(files)} in {self.folder}. Keep one")
        if len(owners) > 1:
            raise InputError(
                f"{self.folder / files[0]} may belong to {first_few(owners)}. Put it in a subfolder like its photo's"
            )
        return self.folder / files[0]

    def strays(self) -> list[str]:
        """The files whose stem no photo has."""
        return self._files[()]

    def unsupported(self) -> list[str]:
        """The files in another format that have the stem of a photo which no other file has."""
        taken = {self._endings(name)[-1] for name in self.names}
        stems = {name: (fold(PurePosixPath(name).stem),) for name in filter(may_be_photo, self._others)}
        return [name for name, stem in stems.items() if stem in self._photos and stem not in taken]

    def _endings(self, name: str) -> list[tuple[str, ...]]:
        """From the whole path, in which an empty name stands for the top, down to the stem alone."""
        parts = ("", *without_suffix(fold(name).removesuffix(self._suffix or "")).split("/"))
        return [parts[start:] for start in range(len(parts))]


def read_yolo(path: Path, wanted: int | None) -> Region | None:
    """The box of the wanted class, or of any; of several, the most confident.

    A line holds the class, the centre's x and y, the width and the height, and perhaps a confidence.
    """
    try:
        lines = require_file(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from error
    boxes = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        fields = _numbers(line.split())
        if len(fields) not in (5, 6) or not all(0 <= field <= 1 for field in fields[1:]) or 0 in fields[3:5]:
            raise InputError(
                f"{path}, line {number}: expected a class, then x, y, width and height from 0 to 1, got {line!r}"
            )
        if wanted is None or fields[0] == wanted:
            boxes.append(fields)
    if len(boxes) > 1 and any(len(fields) == 5 for fields in boxes):
        raise InputError(f"{path} holds {len(boxes)} boxes without confidences. Keep one, or name the class to use")
    if not boxes:
        return None
    _, x, y, width, height, *_ = max(boxes, key=lambda fields: fields[5:])
    return Region(x - width / 2, y - height / 2, x + width / 2, y + height / 2, relative=True)


def read_corners(cells: Sequence[str]) -> Region | None:
    """A box from a table's cells for left, top, right and bottom, in pixels. None if all are empty."""
    if not any(cells):
        return None
    for cell in cells:
        if has_ambiguous_comma(fold(cell)):
            raise InputError(f"{cell!r} may have grouped digits or decimals. Write whole pixels without a comma")
    corners = _numbers(cells)
    if not corners or corners[2] - corners[0] < 2 or corners[3] - corners[1] < 2:
        raise InputError(f"expected a box's left, top, right and bottom in pixels, got {', '.join(map(repr, cells))}")
    return Region(corners[0], corners[1], corners[2], corners[3])


def _numbers(cells: Sequence[str]) -> list[float]:
    """Empty unless every cell is a number."""
    try:
        numbers = [float(fold(cell).replace(",", ".")) for cell in cells]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def boxes_from_folder(photos: Sequence[str], folder: Path, wanted: int | None) -> dict[str, Region | None]:
    files = Sidecars(folder, photos, suffix=".txt")
    strays = files.strays()
    if strays == files.names:
        raise InputError(f"boxes: no text file in {folder} has the stem of a photo.")
    _warn_of_unused(folder, strays)
    paths = {name: files.find(name) for name in photos}
    return {name: read_yolo(path, wanted) for name, path in paths.items() if path}


def boxes_from_table(
    index: PhotoIndex, table: Table, *, image: str, columns: Sequence[str]
) -> dict[str, Region | None]:
    table.refuse_joined_rows()
    boxes: dict[str, Region | None] = {}
    unused = []
    for number, cells in table.rows:
        try:
            names, box = index.find(cells[image]), read_corners([cells[column] for column in columns])
            if len(names) > 1:
                raise InputError(f"{cells[image]!r} matches {first_few(names)}. Write its whole path")
            if not names:
                unused.append(f"row {number} ({cells[image]!r})")
            elif boxes.setdefault(names[0], box) != box:
                raise InputError(f"{cells[image]!r} has another box in an earlier row. Keep one")
        except InputError as error:
            raise InputError(f"{table.path}, row {number}: {error}.") from error
    if not boxes:
        raise InputError(f"{table.path} names none of the files in {index.folder}. Check the column {image}.")
    _warn_of_unused(table.path, unused)
    return boxes


def _warn_of_unused(source: Path, unused: Sequence[str]) -> None:
    if unused:
        logger.warning("%s: boxes that match no photo are not used: %s. Check their names.", source, first_few(unused))
