"""Taking a file into the record, from either the inbox or the network."""

import hashlib
import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import BinaryIO, NamedTuple

from monai_psscreen.data.filing.dicom_ids import DicomIds, read_dicom_ids
from monai_psscreen.data.filing.folders import without_suffix
from monai_psscreen.data.filing.patients import Filing, patients_from_names
from monai_psscreen.data.filing.roster import patients_from_dicom
from monai_psscreen.data.filing.sides import side_of_name
from monai_psscreen.errors import InputError
from monai_psscreen.service.codes import MAKER
from monai_psscreen.service.options import Options
from monai_psscreen.service.record import INCOMING, PHOTOS, Record
from monai_psscreen.transforms.readers.dicom import is_dicom, read_tags
from monai_psscreen.utils.files import flush_to_disk

_OF_THE_CAMERA = ("Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber")
_KEYWORDS = ("SOPInstanceUID", *_OF_THE_CAMERA)


class Unidentified(Exception):
    """An object that was sent names no patient or no study, so no result could go back."""


class Arrival(NamedTuple):
    """What a file's header and name say. Without a header, ``ids`` is None and the ``tags`` are empty."""

    ids: DicomIds | None
    tags: dict[str, str]
    filing: Filing
    filed_by_name: bool
    is_other_exam: bool

    def dated(self, day: date) -> Filing:
        """A person returns for years, so a file that names neither visit nor date belongs to its own day."""
        when = self.filing.date or (self.ids.date if self.ids else "") or day.isoformat()
        return replace(self.filing, visit=self.filing.visit or when, date=when)


class Intake:
    def __init__(self, record: Record, options: Options) -> None:
        self._record, self._options = record, options
        self._incoming = record.folder / INCOMING
        shutil.rmtree(self._incoming, ignore_errors=True)  # Nothing in it was acknowledged.

    def describe(self, path: Path, source: str) -> Arrival:
        ids = read_dicom_ids(path.parent, [path.name]).get(path.name)
        tags = dict.fromkeys(_KEYWORDS, "")
        if ids:
            with suppress(Exception):  # A damaged header gives any kind of error.
                tags = read_tags(path, _KEYWORDS)
        is_other_exam = bool(ids and ids.other_exam) or source.lower().endswith(".pdf")
        pattern = self._options.patient_from_name
        if pattern and source:
            with suppress(InputError):  # Then the header decides, or the file is listed as having no patient.
                return Arrival(ids, tags, patients_from_names([source], pattern)[source], True, is_other_exam)
        filings = patients_from_dicom({source: ids or DicomIds()}, visit=self._options.dicom_visit)
        return Arrival(ids, tags, filings.get(source, Filing()), False, is_other_exam)

    def add(self, content: BinaryIO, *, day: date, source: str = "", sender: str = "inbox") -> None:
        """Returns once the file and its row are on disk. A file that is known, or our own result, changes nothing.

        Args:
            day: when the file was made.
            source: its path in the inbox; empty if it was sent.
            sender: stands for the camera if the header names none.
        """
        self._incoming.mkdir(exist_ok=True)
        path = self._incoming / uuid.uuid4().hex
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            arrival = self.describe(path, source)
            if arrival.tags["Manufacturer"] == MAKER:
                return
            if not source and not (arrival.ids and arrival.ids.patient and arrival.ids.study):
                raise Unidentified
            stored = _stored_name(path, source, arrival, day)
            if not self._is_known(stored):
                _move_durably(path, self._record.folder / PHOTOS / stored)
                self._enter(stored, arrival, arrival.dated(day), source, sender)
        finally:
            path.unlink(missing_ok=True)

    def _is_known(self, stored: str) -> bool:
        return bool(self._record.run("SELECT 1 FROM photos WHERE file = ?", stored))

    def _enter(self, stored: str, arrival: Arrival, filing: Filing, source: str, sender: str) -> None:
        record, now = self._record, time.time()
        camera = " ".join(filter(None, (arrival.tags[keyword] for keyword in _OF_THE_CAMERA))) or sender
        with record.transaction():
            if self._is_known(stored):  # Two senders brought it at the same time.
                return
            visit = record.value(
                "INSERT INTO visits (patient, issuer, visit, date, camera, quiet_since) VALUES (?, ?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET quiet_since = excluded.quiet_since, "
                "camera = iif(camera = '', excluded.camera, camera) RETURNING id",
                *(filing.patient, filing.issuer, filing.visit if filing.patient else stored, filing.date),
                *("" if arrival.is_other_exam else camera, now),
            )
            number = record.value("SELECT coalesce(max(id), 0) + 1 FROM photos")
            name = source or f"photo_{number}.dcm"
            while record.run("SELECT 1 FROM photos WHERE name = ?", name):  # Cameras use their file names again.
                stem = without_suffix(name)
                name = f"{stem}~{number}{name.removeprefix(stem)}"
            record.insert(
                "photos",
                visit=visit,
                file=stored,
                name=name,
                source=source,
                study=arrival.ids.study if arrival.ids else "",
                instance=arrival.tags["SOPInstanceUID"],
                filing=json.dumps(asdict(filing)),
                filed_by_name=arrival.filed_by_name,
                other_exam=arrival.is_other_exam,
                arrived=now,
            )


def _stored_name(path: Path, source: str, arrival: Arrival, day: date) -> str:
    """The same for the same content under the same patient and eye, by whichever way it came."""
    with path.open("rb") as file:
        start = file.read(144)
        has_file_header = start[128:136] == b"DICM\x02\0\0\0"  # Each sender writes its own.
        file.seek(144 + int.from_bytes(start[140:], "little") if has_file_header else 0)
        digest = hashlib.file_digest(file, "sha256")
    filing = arrival.filing
    if filing.patient:
        eye = (arrival.ids and arrival.ids.eye) or filing.eye or side_of_name(source, patient=filing.patient)
        digest.update(ascii((filing.patient, filing.visit, eye)).encode())
    else:
        digest.update(ascii((source, day.isoformat())).encode())
    suffix = ".dcm" if is_dicom(path) else source.removeprefix(without_suffix(source))
    return f"{digest.hexdigest()[:2]}/{digest.hexdigest()[:32]}{suffix.lower()}"


def _move_durably(path: Path, target: Path) -> None:
    flush_to_disk(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    path.replace(target)
    if os.name == "posix":  # There, a new name survives a power cut only once its folder is flushed.
        for folder in target.parents[:2]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
