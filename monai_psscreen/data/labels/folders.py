"""Finding photos in folders."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from monai_psscreen.errors import InputError
from monai_psscreen.transforms.readers.dicom import is_dicom
from monai_psscreen.transforms.readers.reading import PHOTO_SUFFIXES
from monai_psscreen.utils.text import fold, fold_identifier

_SYSTEM_FILES = {
    *(".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory", ".localized", "icon\r", "dicomdir"),
    *("__macosx", ".appledouble", ".spotlight-v100", ".fseventsd", ".trashes", "$recycle.bin", "@eadir"),
    *("system volume information", "lost+found", ".ipynb_checkpoints", ".git"),
}
# Cameras and people keep these beside the photos. Any other file may be an eye, in a format that is not supported.
_NOTES = (".txt", ".xml", ".xmp", ".json", ".csv", ".ini", ".log")


def walk(folder: Path) -> Iterator[str]:
    """Every file under a folder except the operating system's own, as sorted relative paths with forward slashes."""
    if not folder.is_dir():
        raise InputError(f"The photo folder {folder} does not exist, or is not a folder.")
    yield from _walk(folder, "", (folder.resolve(),))


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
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
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_folder_and_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            *_, parent, stem = f"{self._prefix}/{without_suffix(fold(name))}".split("/")
            self._by_stem[stem].append(name)
            # Some exports call every photo left.jpg, in one folder per patient.
            self._by_folder_and_stem[f"{parent}/{stem}"].append(name)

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
        parts = without_suffix(wanted.removeprefix("./")).split("/")
        similar = (self._by_folder_and_stem if len(parts) > 1 else self._by_stem).get("/".join(parts[-2:]), [])
        paths = {name: f"{self._prefix}/{fold(name)}" for name in similar}
        found = [name for name, path in paths.items() if path.endswith(ending) or without_suffix(path).endswith(ending)]
        if len(found) > 1:
            exact = unicodedata.normalize("NFC", typed.removeprefix("./"))
            return [name for name in found if exact in unicodedata.normalize("NFC", name)] or found
        return found

    def resembling(self, cell: str) -> list[str]:
        """Photos that differ from a cell only in folder, extension or leading zeros. For messages, never for use."""
        stem = without_suffix(fold(cell).replace("\\", "/").rpartition("/")[2])
        return [name for zeros in range(12) for name in self._by_stem.get("0" * zeros + stem, [])]
