"""The patient and the eye that DICOM files name in their own headers."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monai_psscreen._text import fold, is_no_answer
from monai_psscreen._threads import map_in_threads
from monai_psscreen.errors import first_few
from monai_psscreen.transforms.dicom import is_dicom, read_header

logger = logging.getLogger(__name__)

# More than any one person's photos in a screening programme.
MAX_FILES_OF_A_PATIENT = 100
_ANONYMISED = re.compile(
    r"(anon|anonym(ous|i[sz]ed)?|de-?identified|removed|redacted|no|default|dummy|unknown|patient)"
    r"[ _-]?(id|patient)?|x+"
)
_EYES = {"l": "left", "r": "right", "b": "both"}
_DOCUMENTS = ("sr", "doc", "ko", "pr")  # reports and notes, which travel with the photos
_PERSONAL = ("IssuerOfPatientID", "PatientBirthDate", "PatientSex")


class DicomIds(NamedTuple):
    """Either is empty where the header has no usable one."""

    patient: str
    eye: str


def read_dicom_ids(folder: Path, names: Sequence[str]) -> dict[str, DicomIds]:
    """For each of the files that is DICOM and may be a photo."""
    headers = zip(names, map_in_threads(_read_tags, (folder / name for name in names)), strict=True)
    tags = {name: own for name, own in headers if own and fold(own["Modality"]) not in _DOCUMENTS}
    files = defaultdict(list)
    for name, own in tags.items():
        files[fold(own["PatientID"])].append(name)
    unusable = set()
    for patient, own_names in files.items():
        if patient and (reason := _why_unusable(patient, [tags[name] for name in own_names], list(files))):
            unusable.add(patient)
            shown = tags[own_names[0]]["PatientID"]
            logger.warning("The PatientID %r is not used, because %s: %s.", shown, reason, first_few(own_names))
    return {
        name: DicomIds(
            "" if fold(own["PatientID"]) in unusable else own["PatientID"],
            _EYES.get(fold(own["ImageLaterality"] or own["Laterality"]), ""),
        )
        for name, own in tags.items()
    }


def _read_tags(path: Path) -> dict[str, str]:
    try:
        if not is_dicom(path):
            return {}
        header = read_header(path)
        keywords = ("PatientID", "ImageLaterality", "Laterality", "Modality", *_PERSONAL)
        return {keyword: str(header.get(keyword) or "").strip() for keyword in keywords}
    except Exception:  # a damaged file, which is reported when its pixels are read
        return {}


def _why_unusable(patient: str, headers: list[dict[str, str]], everyone: list[str]) -> str:
    """Anonymisers give many people one id, who would then share one decision."""
    only_zeros = not patient.strip("0") and not any(other.isdecimal() and other.strip("0") for other in everyone)
    if only_zeros or is_no_answer(patient) or _ANONYMISED.fullmatch(patient):
        return "it stands for no one"
    if len(headers) > MAX_FILES_OF_A_PATIENT:
        return f"over {MAX_FILES_OF_A_PATIENT} files share it"
    differing = [keyword for keyword in _PERSONAL if len({fold(header[keyword]) for header in headers} - {""}) > 1]
    return f"its files differ in {differing[0]}" if differing else ""
