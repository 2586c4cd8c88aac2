"""The visits of a screening run, from all that tables, headers and names say of its files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from monai_psscreen.data.filing.dicom_exams import PDF
from monai_psscreen.data.filing.dicom_ids import DicomIds
from monai_psscreen.data.filing.folders import may_be_photo
from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.data.filing.sides import side_of_name
from monai_psscreen.data.tables.reading import WORKBOOK_SUFFIXES
from monai_psscreen.referral.visits import LEFT, RIGHT, VisitId


@dataclass(frozen=True, kw_only=True)
class Roster:
    """Who is screened, and on which files.

    Args:
        filings: of every file, and of those that a table names and the folder lacks.
        other_exams: what each file is that is not screened.
        visits: the files of each visit. Empty without patient ids.
        without_patient: if there are visits, the files that may be photos and are in none of them.
        unassigned: those among them whose name or folder suggests a visit.
    """

    filings: dict[str, Filing] = field(default_factory=dict)
    other_exams: dict[str, str] = field(default_factory=dict)
    visits: dict[VisitId, list[str]] = field(default_factory=dict)
    without_patient: list[str] = field(default_factory=list)
    unassigned: dict[VisitId, list[str]] = field(default_factory=dict)

    def filing(self, name: str) -> Filing:
        return self.filings.get(name) or Filing()

    def has_strays(self) -> bool:
        """Whether some file without a patient may be anyone's."""
        return len(self.without_patient) > len({name for names in self.unassigned.values() for name in names})


def may_be_eye(name: str) -> bool:
    """Any file may be a damaged photo, or one in an unknown format, unless it is a note or a table."""
    return may_be_photo(name) and not name.lower().endswith((*WORKBOOK_SUFFIXES, ".tsv"))


def patients_from_dicom(headers: Mapping[str, DicomIds], *, visit: Literal["study", "date"]) -> dict[str, Filing]:
    """A file without a usable ``PatientID`` is absent, so the result may be empty."""
    filings = {}
    for name, ids in headers.items():
        key = (ids.study or ids.date) if visit == "study" else (ids.date or ids.study)
        if ids.patient:
            filings[name] = Filing(patient=ids.patient, issuer=ids.issuer, visit=key, date=ids.date)
    return filings


def make_roster(names: Sequence[str], headers: Mapping[str, DicomIds], patients: Mapping[str, Filing]) -> Roster:
    """Sort files into visits.

    Args:
        headers: of those that are DICOM.
        patients: from a table, from the names or from the headers.
    """
    filings = {
        name: _completed(name, patients.get(name, Filing()), headers.get(name, DicomIds()))
        for name in dict.fromkeys([*patients, *names])
    }
    other_exams = {name: PDF for name in names if name.lower().endswith(".pdf")}
    other_exams |= {name: ids.other_exam for name, ids in headers.items() if ids.other_exam}

    grouped = defaultdict(list)
    for name in patients:
        grouped[filings[name].patient, filings[name].issuer, filings[name].visit].append(name)
    visits = {VisitId(*key, max(filings[name].date for name in files)): files for key, files in grouped.items()}
    if not visits:
        return Roster(filings=filings, other_exams=other_exams)
    left_over = [name for name in names if name not in patients and name not in other_exams and may_be_eye(name)]
    return Roster(
        filings=filings,
        other_exams=other_exams,
        visits=visits,
        without_patient=left_over,
        unassigned=_likely_visits(left_over, visits, set(names)) if left_over else {},
    )


def _completed(name: str, given: Filing, header: DicomIds) -> Filing:
    """Add what the file's header and name say."""
    # A name is only read for want of a header, since a letter in it may be someone's initial.
    own_eye = header.eye or side_of_name(name, patient=given.patient)
    is_disputed = given.is_disputed or {given.eye, own_eye} == {LEFT, RIGHT}
    return replace(
        given,
        visit=given.visit or (header.date if given.patient else ""),
        date=given.date or header.date,
        time=max(header.time, given.time, key=len),
        eye="" if is_disputed else own_eye or given.eye,
        is_disputed=is_disputed,
    )


def _likely_visits(
    left_over: Sequence[str], visits: Mapping[VisitId, list[str]], present: set[str]
) -> dict[VisitId, list[str]]:
    """Give each file to the visits of the patient whose id its name starts with.

    It also goes to those in the nearest folder that holds any, if they are all one person's.
    """
    by_patient: dict[str, set[VisitId]] = defaultdict(set)
    within: dict[PurePosixPath, set[VisitId]] = defaultdict(set)
    below: dict[PurePosixPath, set[VisitId]] = defaultdict(set)
    for key, files in visits.items():
        by_patient[key.patient].add(key)
        for path in map(PurePosixPath, present.intersection(files)):
            within[path.parent].add(key)
            for folder in path.parents:
                below[folder].add(key)
    owners = {}
    for folder, keys in below.items():
        # Other patients' subfolders do not make a folder's own files less likely to be one person's.
        owners[folder] = next((each for each in (keys, within[folder]) if _is_one_person(each)), set())

    unassigned = defaultdict(list)
    for name in left_over:
        nearest = next((owners[folder] for folder in PurePosixPath(name).parents if folder in owners), set())
        first_word = re.split(r"[\W_]", PurePosixPath(name).name)[0]
        for key in nearest | by_patient.get(first_word, set()):
            unassigned[key].append(name)
    return dict(unassigned)


def _is_one_person(visits: set[VisitId]) -> bool:
    return len({(key.issuer, key.patient) for key in visits}) == 1
