"""Finding a dataset's files, wherever its packaging has put them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from monai_psscreen.data.filing.folders import walk
from monai_psscreen.data.labels.datasets_file import DatasetSpec, LabelSpec
from monai_psscreen.data.labels.sources import Source
from monai_psscreen.data.tables.reading import WORKBOOK_SUFFIXES, Row, Table, read_grid
from monai_psscreen.errors import InputError

# Declaring the grades says that 1 is a grade, even in a sample that holds no higher one.
GRADES = {str(grade): str(grade) for grade in range(5)}
# Masks, and copies of the photos with outlines drawn on them, have the photos' own names.
ANNOTATIONS = re.compile(r"annotation|illustration|mask(?!ed)", re.IGNORECASE)


class Download:
    """The folder that a public dataset was unpacked to."""

    def __init__(self, spec: DatasetSpec, split_tables: Path | None = None) -> None:
        self.spec = spec
        self.root = Path(spec.root or spec.images or "")
        self.split_tables = split_tables

    @cached_property
    def _files(self) -> list[PurePosixPath]:
        return [PurePosixPath(name) for name in walk(self.root)]

    @cached_property
    def _folders(self) -> set[PurePosixPath]:
        return {folder for parent in {file.parent for file in self._files} for folder in (parent, *parent.parents)}

    @cached_property
    def _paths(self) -> list[PurePosixPath]:
        return sorted([*self._files, *self._folders], key=lambda path: (len(path.parts), path))

    def find_all(self, *patterns: str) -> Iterator[Path]:
        """The files and folders that each lower-case pattern matches, shallowest first. It may be ``parent/name``."""
        for pattern in patterns:
            for path in self._paths:
                ending = (self.root.name, *path.parts)[-1 - pattern.count("/") :]
                if fnmatchcase("/".join(ending).lower(), pattern):
                    yield self.root / path

    def find(self, *patterns: str, under: Path | None = None) -> Path | None:
        return next((path for path in self.find_all(*patterns) if under is None or under in path.parents), None)

    def beside(self, table: Path, *patterns: str) -> Path:
        """The photo folder nearest to a table; or else the table's own folder, which is searched recursively."""
        for scope in table.parents[:2]:
            found = self.find(*patterns, under=scope)
            if found and scope.is_relative_to(self.root):
                return found
        # Another part's photos may have the same names, so rather name the folder that is missing.
        folders = [path.name.lower() for path in table.parent.iterdir() if path.is_dir()]
        has_parts = any(re.search("train|valid|test", name) for name in folders)
        return table.parent / patterns[0] if has_parts else table.parent

    def source(
        self,
        images: Path,
        labels: Mapping[str, Any],
        *,
        rows: Table | None = None,
        only: Sequence[str] = (),
        **keys: Any,
    ) -> Source:
        """A source with the layout's keys. Labels that the user adds are kept, and so is their ``exclude:``.

        Args:
            only: where no table names the photos, the lower-case names of the subfolders that hold them.
        """
        layout_labels = {task: LabelSpec.model_validate(label) for task, label in labels.items()}
        update = {"images": images, "labels": layout_labels | self.spec.labels, "split": None, "table": None, **keys}
        return Source(self.spec.model_copy(update=update), rows, self._other_folders(images, only))

    def _other_folders(self, images: Path, only: Sequence[str]) -> tuple[Path, ...]:
        """The outermost folders within ``images`` that hold none of the dataset's photos."""
        others: set[Path] = set()
        for folder in sorted(self.root / folder for folder in self._folders):
            is_other = folder.name.lower() not in only if only else ANNOTATIONS.search(folder.name)
            if is_other and images in folder.parents and others.isdisjoint(folder.parents):
                others.add(folder)
        return tuple(sorted(others))

    def part(self, table: Path | None, folders: Sequence[str], labels: Mapping[str, Any], **keys: Any) -> list[Source]:
        """The source of a table and the photo folder beside it; none if the table was not downloaded."""
        return [self.source(self.beside(table, *folders), labels, table=table, **keys)] if table else []


def headerless(path: Path) -> Table:
    """A file whose rows hold a name and a label, as the columns ``image`` and ``label``."""
    rows = []
    for number, cells in read_grid(path):
        fields = cells if path.suffix.lower() in WORKBOOK_SUFFIXES else " ".join(cells).split()
        if len(fields) < 2:
            raise InputError(f"{path}, row {number}: expected a name and a label, got {' '.join(cells)!r}.")
        rows.append(Row(number, {"image": fields[0], "label": fields[1]}))
    return Table(path, rows)
