"""Finding a dataset's files, wherever its packaging has put them."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from monai_psscreen.data.labels.datasets_file import DatasetSpec, LabelSpec
from monai_psscreen.data.labels.folders import walk
from monai_psscreen.data.labels.sources import Source
from monai_psscreen.data.labels.tables import WORKBOOK_SUFFIXES, Row, Table, read_grid
from monai_psscreen.errors import InputError

# Declaring the grades says that 1 is a grade, even in a sample that holds no higher one.
GRADES = {str(grade): str(grade) for grade in range(5)}


class Download:
    """The folder that a public dataset was unpacked to."""

    def __init__(self, spec: DatasetSpec, split_tables: Path | None = None) -> None:
        self.spec = spec
        self.root = Path(spec.root or spec.images or "")
        self.split_tables = split_tables

    @cached_property
    def _paths(self) -> list[PurePosixPath]:
        files = [PurePosixPath(name) for name in walk(self.root)]
        folders = {folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)}
        return sorted({*files, *folders}, key=lambda path: (len(path.parts), path))

    def find(self, *patterns: str, under: Path | None = None) -> Path | None:
        """The shallowest file or folder with the first lower-case pattern that any name matches."""
        for pattern in patterns:
            for path in self._paths:
                if fnmatchcase((path.name or self.root.name).lower(), pattern):
                    found = self.root / path
                    if under is None or under in found.parents:
                        return found
        return None

    def beside(self, table: Path, *patterns: str) -> Path:
        """The photo folder nearest to a table; or else the table's own folder, which is searched recursively."""
        scopes = [folder for folder in table.parents[:2] if folder.is_relative_to(self.root)]
        if found := next(filter(None, (self.find(*patterns, under=scope) for scope in scopes)), None):
            return found
        # Another part's photos may have the same names, so rather name the folder that is missing.
        parts = [
            path
            for path in table.parent.iterdir()
            if path.is_dir() and re.search("train|valid|test", path.name.lower())
        ]
        return table.parent / patterns[0] if parts else table.parent

    def source(self, images: Path, labels: Mapping[str, Any], *, rows: Table | None = None, **keys: Any) -> Source:
        """A source with the layout's keys. Labels that the user adds are kept, and so is their ``exclude:``."""
        own = {task: LabelSpec.model_validate(label) for task, label in labels.items()}
        update = {"images": images, "labels": own | self.spec.labels, "split": None, "table": None, **keys}
        return Source(self.spec.model_copy(update=update), rows)


def headerless(path: Path) -> Table:
    """A file whose rows hold a name and a label, as the columns ``image`` and ``label``."""
    rows = []
    for number, cells in read_grid(path):
        fields = cells if path.suffix.lower() in WORKBOOK_SUFFIXES else " ".join(cells).split()
        if len(fields) < 2:
            raise InputError(f"{path}, row {number}: expected a name and a label, got {' '.join(cells)!r}.")
        rows.append(Row(number, {"image": fields[0], "label": fields[1]}))
    return Table(path, rows)
