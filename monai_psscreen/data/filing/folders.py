"""Finding photos in folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from monai_psscreen.errors import InputError
from monai_psscreen.transforms.readers.dicom import is_dicom
from monai_psscreen.transforms.readers.reading import PHOTO_SUFFIXES
from monai_psscreen.utils.text import fold, fold_identifier

MAX_DEPTH = 100
_SYSTEM_FILES = {
    *(".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory", ".localized", "icon\r", "dicomdir"),
    *("__macosx", ".appledouble", ".spotlight-v100", ".fseventsd", ".trashes", "$recycle.bin", "@eadir"),
    *("system volume information", "lost+found", ".ipynb_checkpoints", ".git"),
}
# Cameras and people keep these beside the photos. Any other file may be an eye, in a format that is not supported.
_NOTES = (".txt", ".xml", ".xmp", ".json", ".csv", ".ini", ".log")
# A word that more photos than this have in their names tells none of them apart.
_RARE = 20


def walk(folder: Path) -> Iterator[str]:
    """Every file under a folder except the operating system's own, as sorted relative paths with forward slashes."""
    if not folder.is_dir():
        raise InputError(f"The photo folder {folder} does not exist, or is not a folder.")
    yield from _walk(folder, "", (folder.resolve(),))


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    if len(ancestors) > MAX_DEPTH:
        raise InputError(f"{ancestors[0]} has folders over the limit of {MAX_DEPTH} levels deep. Flatten them.")
    try:
        # Unlike an entry, a path answers False for a link to itself.
        entries = sorted(
            (each.name, (Path(each) if each.is_symlink() else each).is_dir()) for each in os.scandir(folder)
        )
    except OSError as error:
        raise InputError(f"Cannot look into {folder}: {error.strerror}.") from error
    for name, is_folder in entries:
        if name.lower() in _SYSTEM_FILES or name.startswith(("._", "~$", ".Trash-")):
            continue
        if not is_folder:
            yield prefix + name
            continue
        real = (folder / name).resolve()
        if real not in ancestors:  # A link may lead back up, and the walk would never end.
            yield from _walk(folder / name, f"{prefix}{name}/", (*ancestors, real))


def is_photo(path: Path) -> bool:
    """Judged by the extension; only DICOM files may lack one."""
    if path.name.lower().endswith(PHOTO_SUFFIXES):
        return True
    try:
        return is_dicom(path)
    except OSError:
        return False


def may_be_photo(name: str) -> bool:
    return not name.lower().endswith(_NOTES)


def without_suffix(name: str) -> str:
    suffix = next((suffix for suffix in PHOTO_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


class PhotoIndex:
    """Photos by the names that a table may give them: with or without folders and extension, in any letter case.

    Args:
        others: the folder's files that are no photos, or none in a supported format.
    """

    def __init__(self, folder: Path, names: list[str], others: Sequence[str] = ()) -> None:
        self.folder = folder
        self.names = names
        self.others = others
        self._prefix = fold(Path(os.path.normpath(folder.absolute())).as_posix())
        # Some exports call every photo image.jpg, so only the folders above tell them apart.
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        for name in names:
            whole, *shorter = _endings(without_suffix(fold(name)))
            self._by_path[whole].append(name)
            for ending in shorter:
                self._by_ending[ending].append(name)

    @classmethod
    def of_folder(cls, folder: Path, *, without: Sequence[Path] = ()) -> "PhotoIndex":
        """``without`` names subfolders that hold no photos of their own, such as one of masks."""
        files, top = list(walk(folder)), folder.resolve()
        inside = [
            path.resolve().relative_to(top) for path in without if path.is_dir() and top in path.resolve().parents
        ]
        prefixes = tuple(f"{path.as_posix()}/" for path in inside)
        return cls.of_files(folder, [name for name in files if not name.startswith(prefixes)])

    @classmethod
    def of_files(cls, folder: Path, files: Sequence[str]) -> "PhotoIndex":
        photos = {name: is_photo(folder / name) for name in files}
        return cls(folder, [name for name in files if photos[name]], [name for name in files if not photos[name]])

    def unsupported(self, cell: str) -> list[str]:
        """The files among ``others`` that a cell may mean."""
        index, files = self._unsupported
        found = (index.find(cell) or index.find(without_suffix(cell))) if files else []
        return sorted({file for spelling in found for file in files[spelling]})

    @cached_property
    def _unsupported(self) -> tuple["PhotoIndex", dict[str, list[str]]]:
        """Each is listed with and without its extension."""
        files = defaultdict(list)
        for name in filter(may_be_photo, self.others):
            for spelling in {name, name.removesuffix(PurePosixPath(name).suffix)}:
                files[spelling].append(name)
        return PhotoIndex(self.folder, list(files)), files

    def find(self, cell: str, *, beside: Path | None = None) -> list[str]:
        """The photos that a cell may mean. ``./a.jpg`` means only the one at the top of the folder.

        Args:
            beside: the table's folder, which a path may also be relative to.
        """
        typed = cell.replace("\\", "/")
        found = self._matches(typed, fold(typed)) or self._matches(typed, fold_identifier(typed))
        if not found and beside and "/" in typed:
            return self._matches(typed, fold(Path(os.path.normpath(beside.absolute() / typed)).as_posix()))
        return found

    def _matches(self, typed: str, wanted: str) -> list[str]:
        ending = f"{self._prefix}{wanted[1:]}" if wanted.startswith("./") else "/" + wanted.lstrip("/")
        stem = without_suffix(wanted.removeprefix("./").lstrip("/"))
        # A cell is longer than a photo's name if it includes the photo folder or those above it.
        similar = [name for shorter in _endings(stem) for name in self._by_path.get(shorter, [])]
        if not wanted.startswith("./"):
            similar += self._by_ending.get(stem, [])
        paths = {name: f"{self._prefix}/{fold(name)}" for name in similar}
        found = [name for name, path in paths.items() if path.endswith(ending) or without_suffix(path).endswith(ending)]
        if len(found) > 1:
            exact = unicodedata.normalize("NFC", typed.removeprefix("./"))
            return [name for name in found if exact in unicodedata.normalize("NFC", name)] or found
        return found


def _endings(path: str) -> list[str]:
    """``a/b/c``, ``b/c`` and ``c``."""
    parts = path.split("/")[-MAX_DEPTH:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def resembling(cells: Iterable[str], names: Iterable[str]) -> dict[str, list[str]]:
    """For each cell, the closest names that differ from it only by extras. For messages, never for use.

    A name resembles a cell if one has all the words and numbers of the other, apart from folders and extension.
    """
    words = {name: _words(name) for name in names}
    by_word = defaultdict(list)
    for name in words:
        for word in words[name]:
            by_word[word].append(name)
    closest = {}
    for cell in cells:
        typed = _words(cell)
        candidates = {name for word in typed if len(by_word[word]) <= _RARE for name in by_word[word]}
        nested = [name for name in sorted(candidates) if typed <= words[name] or words[name] <= typed]
        shared = {name: sum(map(len, typed & words[name])) for name in nested}
        closest[cell] = [name for name in nested if shared[name] == max(shared.values())]
    return closest


def _words(name: str) -> set[str]:
    stem = without_suffix(fold(name).replace("\\", "/").rpartition("/")[2])
    return {word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", stem)}
