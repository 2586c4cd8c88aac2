"""Which patient each screened file belongs to."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from monai_psscreen._inputs import NamePattern
from monai_psscreen._text import fold, fold_identifier, is_no_answer
from monai_psscreen.data.labels.dicom_ids import read_dicom_ids
from monai_psscreen.data.labels.folders import PhotoIndex, may_be_photo
from monai_psscreen.data.labels.tables import read_table
from monai_psscreen.errors import InputError, first_few

_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+")


def patients_from_names(names: Sequence[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """Search each file's name, or its whole relative path if the pattern holds a slash."""
    if not pattern.groups:
        raise InputError(
            rf"patient_from_name: put brackets around the patient's id, as in '(\d+)_'; got {pattern.pattern}"
        )
    names = list(filter(may_be_photo, names))  # a file that cannot be read may be an eye, and so calls for a retake
    search = NamePattern(pattern, "patient_from_name").search
    group = next((name for name in ("patient", "id") if name in pattern.groupindex), 1)
    matches = {name: search(name if "/" in pattern.pattern else PurePosixPath(name).name) for name in names}
    patients = {name: match[group] for name, match in matches.items() if match and not is_no_answer(match[group] or "")}
    if not patients:
        raise InputError(f"patient_from_name: {pattern.pattern} matches none of the files ({first_few(names)}).")
    return _one_spelling(patients)


def patients_from_dicom(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """Each file's ``PatientID``. A file without a usable one is absent, so the result may be empty."""
    return _one_spelling({name: ids.patient for name, ids in read_dicom_ids(folder, names).items() if ids.patient})


def eyes_from_dicom(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """``left``, ``right`` or ``both``, for each file whose header says."""
    return {name: ids.eye for name, ids in read_dicom_ids(folder, names).items() if ids.eye}


def patients_from_table(
    index: PhotoIndex, path: Path, *, images: list[str], patient: str, sheet: str | None, encoding: str
) -> dict[str, str]:
    """A photo that the folder lacks is included too, under the table's name for it or else under its row."""
    table = read_table(path, [*images, patient], sheet=sheet, encoding=encoding)
    table.refuse_joined_rows()
    patients: dict[str, str] = {}
    for number, cells in table.rows:
        where, own = f"{path}, row {number}", cells[patient]
        names = [_named_file(index, cells[column], where) for column in images if cells[column]]
        if not names and is_no_answer(own):
            continue
        if not own:
            raise InputError(f"{where}: {patient} is empty. Fill it, or remove the row.")
        if reason := why_no_id(own):
            raise InputError(f"{where}: {patient} is {own!r}, but {reason}.")
        if not names or len(set(names)) < len(names):
            names.append(f"the {'other eye' if names else 'photo'} of {path.name}, row {number}")
        for name in names:
            if fold_identifier(patients.setdefault(name, own)) != fold_identifier(own):
                raise InputError(f"{where}: {name!r} belongs to {patients[name]!r} in an earlier row.")
    table.refuse_joined_rows(lambda field: any(name not in patients for name in index.find(field)))
    if not patients.keys() & set(index.names):
        raise InputError(f"{path} names none of the files in {index.folder}. Check the column {first_few(images)}.")
    return _one_spelling(patients)


def why_no_id(cell: str) -> str:
    """Why a cell may stand for several people, and what to do; empty for an ordinary id."""
    if _ROUNDED.fullmatch(fold(cell)):
        return "a spreadsheet has rounded that id. Export the ids again, with the column formatted as text"
    if len(cell.splitlines()) > 1:
        return "an id has no line break. Look for a stray quote"
    return "that is no one's id. Give each person an id of their own" if is_no_answer(cell) else ""


def _named_file(index: PhotoIndex, cell: str, where: str) -> str:
    name, *others = index.find(cell) or index.unsupported(cell) or [cell]
    if others:
        raise InputError(f"{where}: {cell!r} matches {first_few([name, *others])}. Write its whole path.")
    return name


def _one_spelling(patients: dict[str, str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    return {name: spellings.setdefault(fold_identifier(patient), patient) for name, patient in patients.items()}
