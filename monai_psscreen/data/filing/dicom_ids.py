"""The patient, the study and the eye that DICOM files name in their own headers."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.filing.dates import from_dicom
from monai_psscreen.data.filing.dicom_exams import DERIVED, other_exam
from monai_psscreen.errors import first_few
from monai_psscreen.transforms.readers.dicom import is_dicom, read_tags
from monai_psscreen.utils.text import fold, is_no_answer
from monai_psscreen.utils.threads import map_in_threads

logger = logging.getLogger(__name__)

# More than any one person's photos in a screening programme.
MAX_FILES_OF_A_PATIENT = 100
_ANONYMISED = re.compile(
    r"(anon|anonym(ous|i[sz]ed)?|de-?identified|removed|redacted|no|default|dummy|unknown|patient)"
    r"[ _-]?(id|patient)?|x+"
)
_OLDEST_BIRTH = "1901-01-01"  # Dates up to this one stand in for a birth that is unknown or hidden.
_EYES = {"l": "left", "r": "right", "b": "both"}
_KEYWORDS = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "PatientAge"),
    *("StudyInstanceUID", "StudyDate", "AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime"),
    *("ContentDate", "ContentTime", "ImageLaterality", "Laterality"),
    *("SOPClassUID", "Modality", "ImageType", "PhotometricInterpretation"),
)

Tags = Mapping[str, str]


class DicomIds(NamedTuple):
    """The ids in a DICOM header. Each is empty where the header has no usable one.

    Args:
        date: of the study, in ISO form.
        time: when this photo was taken, in ISO form.
        other_exam: what the object is, if it is no colour fundus photo.
        age: in whole years, on the day of the study.
    """

    patient: str = ""
    eye: str = ""
    issuer: str = ""
    study: str = ""
    date: str = ""
    time: str = ""
    other_exam: str = ""
    sex: str = ""
    age: str = ""


def read_dicom_ids(folder: Path, names: Sequence[str]) -> dict[str, DicomIds]:
    """The ids of each of the files that is DICOM."""
    headers = zip(names, map_in_threads(_read_tags, (folder / name for name in names)), strict=True)
    tags = {name: header for name, header in headers if header}
    ids = _with_sole_copies({name: _ids(header) for name, header in tags.items()})

    people = defaultdict(list)
    for name, file in ids.items():
        if file.patient:
            people[file.issuer, file.patient].append(name)
    is_numbered = any(patient.isdecimal() and patient.strip("0") for _, patient in people)
    for (_, patient), files in people.items():
        photos = [tags[name] for name in files if not ids[name].other_exam]
        reason = _why_unusable(fold(patient), photos, is_numbered=is_numbered)
        if reason:
            logger.warning("The PatientID %r is not used, because %s: %s.", patient, reason, first_few(files))
            ids |= {name: ids[name]._replace(patient="", issuer="") for name in files}
    return ids


def _read_tags(path: Path) -> Tags:
    try:
        return read_tags(path, _KEYWORDS) if is_dicom(path) else {}
    except Exception:  # The file is damaged, which is reported when its pixels are read.
        return {}


def _ids(tags: Tags) -> DicomIds:
    time = (
        from_dicom(tags["AcquisitionDateTime"][:8], tags["AcquisitionDateTime"][8:])
        or from_dicom(tags["AcquisitionDate"], tags["AcquisitionTime"])
        or from_dicom(tags["ContentDate"], tags["ContentTime"])
    )
    date = from_dicom(tags["StudyDate"]) or time.partition("T")[0]
    return DicomIds(
        patient=tags["PatientID"],
        eye=_EYES.get(fold(tags["ImageLaterality"] or tags["Laterality"]), ""),
        issuer=tags["IssuerOfPatientID"],
        study=tags["StudyInstanceUID"],
        date=date,
        time=time,
        other_exam=other_exam(tags),
        sex=tags["PatientSex"].upper(),
        age=_age(tags, date),
    )


def _age(tags: Tags, date: str) -> str:
    """The stated age comes first, because anonymisers replace the date of birth."""
    stated = re.fullmatch(r"(\d{1,3}) ?([dwmy]?)", fold(tags["PatientAge"]))
    if stated:
        return str(int(stated[1]) // {"d": 365, "w": 52, "m": 12}.get(stated[2], 1))
    born = from_dicom(tags["PatientBirthDate"])
    if not _OLDEST_BIRTH < born < date:
        return ""
    return str(int(date[:4]) - int(born[:4]) - (date[4:] < born[4:]))


def _with_sole_copies(ids: Mapping[str, DicomIds]) -> dict[str, DicomIds]:
    """A derived picture counts as the photo if its study and its patient's day hold no other."""
    originals = [file for file in ids.values() if not file.other_exam]
    studies = {file.study for file in originals} - {""}
    days = {(file.issuer, file.patient, file.date) for file in originals}
    settled = dict(ids)
    for name, file in ids.items():
        has_original = file.study in studies or (file.issuer, file.patient, file.date) in days
        if file.other_exam == DERIVED and not has_original:
            settled[name] = file._replace(other_exam="")
    return settled


def _why_unusable(patient: str, photos: Sequence[Tags], *, is_numbered: bool) -> str:
    """Anonymisers and hurried staff give many people one id, who would then share one decision.

    Args:
        is_numbered: whether other patients have numbers as ids, among which 0 is an ordinary one.
    """
    only_zeros = not patient.strip("0") and not is_numbered
    if only_zeros or is_no_answer(patient) or _ANONYMISED.fullmatch(patient):
        return "it stands for no one"
    if len(photos) > MAX_FILES_OF_A_PATIENT:
        return f"over {MAX_FILES_OF_A_PATIENT} photos share it"
    for keyword, spelt in (("PatientBirthDate", fold), ("PatientSex", fold), ("PatientName", _family_and_given_name)):
        if len({spelt(tags[keyword]) for tags in photos} - {""}) > 1:
            return f"its files differ in {keyword}"
    return ""


def _family_and_given_name(name: str) -> str:
    """Devices differ in whether they keep middle names, titles and a second script."""
    first_script = next((script for script in name.split("=") if script.strip("^ ")), "")
    return " ".join(re.findall(r"\w+", fold(" ".join(first_script.split("^")[:2]))))
