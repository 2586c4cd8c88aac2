"""Which patient each screened file belongs to."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from monai_psscreen._text import fold_identifier
from monai_psscreen.data.labels.folders import PhotoIndex
from monai_psscreen.data.labels.tables import read_table
from monai_psscreen.errors import InputError, first_few

# Cameras write these beside the photos. Any other file that cannot be read may be an eye, and so calls for a retake.
_SIDECARS = (".txt", ".xml", ".xmp", ".json", ".csv", ".ini", ".log")


def patients_from_names(names: Sequence[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """Search each file's name, or its whole relative path if the pattern holds a slash."""
    if not pattern.groups:
        raise InputError(
            rf"patient_from_name: put brackets around the patient's id, as in '(\d+)_'; got {pattern.pattern}"
        )
    names = [name for name in names if not name.lower().endswith(_SIDECARS)]
    group = next((name for name in ("patient", "id") if name in pattern.groupindex), 1)
    matches = {name: pattern.search(name if "/" in pattern.pattern else PurePosixPath(name).name) for name in names}
    patients = {name: match[group] for name, match in matches.items() if match and match[group]}
    if not patients:
        raise InputError(f"patient_from_name: {pattern.pattern} matches none of the files ({first_few(names)}).")
    return _one_spelling(patients)


def patients_from_table(
    index: PhotoIndex, path: Path, *, images: list[str], patient: str, sheet: str | None, encoding: str
) -> dict[str, str]:
    """A photo that the table names and the folder lacks is included too, under the table's name for it."""
    patients: dict[str, str] = {}
    for number, cells in read_table(path, [*images, patient], sheet=sheet, encoding=encoding).rows:
        for cell in filter(None, (cells[column] for column in images)):
            name, *others = index.find(cell) or [cell]
            if others:
                raise InputError(
                    f"{path}, row {number}: {cell!r} matches {first_few([name, *others])}. Write its whole path."
                )
            if not cells[patient]:
                raise InputError(f"{path}, row {number}: {patient} is empty. Fill it, or remove the row.")
            if fold_identifier(patients.setdefault(name, cells[patient])) != fold_identifier(cells[patient]):
                raise InputError(f"{path}, row {number}: {cell!r} belongs to {patients[name]!r} in an earlier row.")
    if not patients.keys() & set(index.names):
        raise InputError(f"{path} names none of the files in {index.folder}. Check the column {first_few(images)}.")
    return _one_spelling(patients)


def _one_spelling(patients: dict[str, str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    return {name: spellings.setdefault(fold_identifier(patient), patient) for name, patient in patients.items()}
