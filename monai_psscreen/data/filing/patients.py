"""What a patient table or a pattern of names says of each screened file: whose it is, from which visit, which eye."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from monai_psscreen.data.filing.dates import from_typed
from monai_psscreen.data.filing.folders import PhotoIndex, may_be_photo
from monai_psscreen.data.filing.sides import side_of_cell, side_of_name, side_within
from monai_psscreen.data.tables.reading import read_table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.referral.visits import FIRST, OTHER_EYE, SECOND
from monai_psscreen.utils.inputs import NamePattern
from monai_psscreen.utils.text import fold, fold_identifier, is_no_answer

# The optional columns of a table, and the optional groups of a pattern.
DETAILS = VISIT, DATE, EYE = "visit", "date", "eye"
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+")


@dataclass(frozen=True, kw_only=True, slots=True)
class Filing:
    """Where a file belongs. Whatever is unknown is empty.

    Args:
        date: of the visit, in ISO form.
        time: when the photo was taken, in ISO form.
        is_disputed: whether its table row, header and name disagree on the eye, which is then unknown.
    """

    patient: str = ""
    issuer: str = ""
    visit: str = ""
    date: str = ""
    time: str = ""
    eye: str = ""
    is_disputed: bool = False


def patients_from_names(names: Sequence[str], pattern: re.Pattern[str]) -> dict[str, Filing]:
    """Search each file's name, or its whole relative path if the pattern holds a slash."""
    of_details = {number for name, number in pattern.groupindex.items() if name in DETAILS}
    groups = [pattern.groupindex[name] for name in ("patient", "id") if name in pattern.groupindex]
    groups += [number for number in range(1, pattern.groups + 1) if number not in of_details]
    if not groups:
        raise InputError(
            rf"patient_from_name: put brackets around the patient's id, as in '(\d+)_'; got {pattern.pattern}"
        )
    names = list(filter(may_be_photo, names))  # An unreadable file may be an eye, and so calls for a retake.
    search = NamePattern(pattern, "patient_from_name").search
    filings = {}
    for name in names:
        match = search(name if "/" in pattern.pattern else PurePosixPath(name).name)
        if match and not is_no_answer(match[groups[0]] or ""):
            details = {detail: match.groupdict().get(detail) or "" for detail in DETAILS}
            filings[name] = _filing(match[groups[0]], details, f"patient_from_name, in {name!r}")
    if not filings:
        raise InputError(f"patient_from_name: {pattern.pattern} matches none of the files ({first_few(names)}).")
    return _one_spelling(filings)


def patients_from_table(
    index: PhotoIndex,
    path: Path,
    *,
    images: list[str],
    patient: str,
    details: Mapping[str, str | None],
    sheet: str | None,
    encoding: str,
) -> dict[str, Filing]:
    """A photo that the folder lacks is included too, under the table's name for it or else under its row.

    Args:
        details: the column for each of ``DETAILS``, if any. One of its own name may be absent from the table.
    """
    columns = {detail: column for detail, column in details.items() if column}
    if len(images) > 1 and columns.get(EYE) == EYE and any(map(side_within, images)):
        del columns[EYE]  # The headings give each photo's eye, so this column is about something else.
    required = [column for detail, column in columns.items() if column != detail]
    table = read_table(
        path, [*images, patient, *required], optional=list(columns.values()), sheet=sheet, encoding=encoding
    )
    table.refuse_joined_rows()
    filings: dict[str, Filing] = {}
    for number, cells in table.rows:
        where, patient_id = f"{path}, row {number}", cells[patient]
        names = {column: _named_file(index, cells[column], where) for column in images if cells[column]}
        if not names and is_no_answer(patient_id):
            continue
        if not patient_id:
            raise InputError(f"{where}: {patient} is empty. Fill it, or remove the row.")
        reason = why_no_id(patient_id)
        if reason:
            raise InputError(f"{where}: {patient} is {patient_id!r}, but {reason}.")
        row = _filing(patient_id, {detail: cells.get(column, "") for detail, column in columns.items()}, where, columns)
        eyes = _eyes_of_columns(images, names, patient_id)
        if not names:
            filings[f"the photo of {path.name}, row {number}"] = row
        for position, (column, name) in enumerate(names.items()):
            filing = replace(row, eye=row.eye or eyes.get(column, ""))
            if name in list(names.values())[:position]:
                filings[f"the other eye of {path.name}, row {number}"] = filing
            else:
                filings[name] = _agreed(filings.get(name, filing), filing, f"{where}: {name!r}")
    table.refuse_joined_rows(lambda field: any(name not in filings for name in index.find(field)))
    if not filings.keys() & set(index.names):
        raise InputError(f"{path} names none of the files in {index.folder}. Check the column {first_few(images)}.")
    return _one_spelling(filings)


def why_no_id(cell: str) -> str:
    """Why a cell may stand for several people, and what to do; empty for an ordinary id."""
    if _ROUNDED.fullmatch(fold(cell)):
        return "a spreadsheet has rounded that id. Export the ids again, with the column formatted as text"
    if len(cell.splitlines()) > 1:
        return "an id has no line break. Look for a stray quote"
    return "that is no one's id. Give each person an id of their own" if is_no_answer(cell) else ""


def _filing(patient: str, details: Mapping[str, str], where: str, columns: Mapping[str, str] | None = None) -> Filing:
    """``columns`` are those that the details came from, if they are from a table."""

    def refusal(detail: str, fault: str) -> InputError:
        ignore = f"; or, to ignore the column, rename it or set {detail}_column to null" if columns else ""
        return InputError(
            f"{where}: {(columns or {}).get(detail, detail)} is {details[detail]!r}, but {fault}{ignore}."
        )

    visit, date, eye = ("" if is_no_answer(details.get(detail, "")) else details[detail] for detail in DETAILS)
    if _ROUNDED.fullmatch(fold(visit)):
        raise refusal(VISIT, why_no_id(visit))
    side = side_of_cell(eye) or side_within(eye)
    if eye and not side and fold(eye) not in ("both", "ou"):
        raise refusal(EYE, "that is no side. Write left or right, L or R, or OS or OD")
    try:
        time = from_typed(date) if date else ""
    except ValueError as error:
        raise refusal(DATE, str(error)) from error
    day = time.partition("T")[0]
    return Filing(patient=patient, visit=visit or day, date=day, time=time, eye=side)


def _eyes_of_columns(columns: Sequence[str], names: Mapping[str, str], patient: str) -> dict[str, str]:
    """The eye of each image column in one row. Two columns are two eyes, unless their headings say otherwise."""
    eyes = {column: side_within(column) for column in columns}
    if len(columns) != 2 or all(eyes.values()):
        return eyes
    first, second = (eyes[column] or side_of_name(names.get(column, ""), patient=patient) for column in columns)
    if not first and not second:
        first, second = FIRST, SECOND
    return {columns[0]: first or OTHER_EYE[second], columns[1]: second or OTHER_EYE[first]}


def _agreed(earlier: Filing, filing: Filing, what: str) -> Filing:
    """The filing of a photo that two rows may name."""
    if fold_identifier(earlier.patient) != fold_identifier(filing.patient):
        raise InputError(f"{what} belongs to {earlier.patient!r} in an earlier row.")
    if fold_identifier(earlier.visit) != fold_identifier(filing.visit):
        raise InputError(f"{what} is from the visit {earlier.visit!r} in an earlier row. Correct one of the two.")
    if earlier.is_disputed or (earlier.eye and filing.eye and earlier.eye != filing.eye):
        return replace(earlier, eye="", is_disputed=True)
    return replace(earlier, eye=earlier.eye or filing.eye)


def _named_file(index: PhotoIndex, cell: str, where: str) -> str:
    name, *others = index.find(cell) or index.unsupported(cell) or [cell]
    if others:
        raise InputError(f"{where}: {cell!r} matches {first_few([name, *others])}. Write its whole path.")
    return name


def _one_spelling(filings: dict[str, Filing]) -> dict[str, Filing]:
    """People type one id in several ways. Its first spelling stands for the others."""
    patients: dict[str, str] = {}
    visits: dict[str, str] = {}
    return {
        name: replace(
            filing,
            patient=patients.setdefault(fold_identifier(filing.patient), filing.patient),
            visit=visits.setdefault(fold_identifier(filing.visit), filing.visit),
        )
        for name, filing in filings.items()
    }
