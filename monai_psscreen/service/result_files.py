"""Writing the files of each new result. They follow from the record, so a restart writes the same ones."""

import logging
import time

from monai_psscreen.service.dicom_objects import encapsulated_pdf, read_sources, structured_report
from monai_psscreen.service.fhir import diagnostic_report
from monai_psscreen.service.pdf_page import patient_page
from monai_psscreen.service.problems import Problem
from monai_psscreen.service.record import PHOTOS, RESULTS, Record
from monai_psscreen.service.result import Result
from monai_psscreen.utils.files import atomic, write_json

logger = logging.getLogger(__name__)

RETRY_SECONDS = 10


def write_next_result(record: Record, *, send: bool) -> bool:
    """Returns whether there was one. With ``send``, its DICOM objects join the outbox."""
    rows = record.run("SELECT * FROM results WHERE write_after IS NOT NULL ORDER BY write_after, id LIMIT 1")
    if not rows:
        return False
    (row,) = rows
    if row["write_after"] > time.time():
        raise Problem(f"result {row['id']} failed")
    try:
        objects = _write(record, Result.model_validate_json(row["content"]))
    except Exception:  # It goes to the back of the queue, and holds up no other.
        record.run("UPDATE results SET write_after = ? WHERE id = ?", time.time() + RETRY_SECONDS, row["id"])
        raise
    with record.transaction():
        record.run("UPDATE results SET write_after = NULL WHERE id = ?", row["id"])
        if send:
            for file in objects:
                record.insert("outbox", file=file)
    if send and not objects:
        logger.warning("Result %d is not sent, because its photos belong to no DICOM study.", row["id"])
    return True


def _write(record: Record, result: Result) -> list[str]:
    """Returns the paths of the DICOM objects, within the folder of results."""
    within = f"{result.made:%Y-%m-%d}/{result.uid}"
    folder = record.folder / RESULTS / within
    sources = read_sources(result, record.folder / PHOTOS)
    first = next(iter(sources.values()), None)
    pdf = patient_page(result, record.folder, name=str(first.PatientName).replace("^", " ").strip() if first else "")
    with atomic(folder / "page.pdf") as partial:
        partial.write_bytes(pdf)
    objects = {}
    if first:
        objects = {"report.dcm": structured_report(result, sources), "page.dcm": encapsulated_pdf(result, first, pdf)}
    for name, dataset in objects.items():
        with atomic(folder / name) as partial:
            dataset.save_as(partial, enforce_file_format=True)
    # It comes last, so that whoever finds it finds the others too.
    write_json(folder / "fhir.json", diagnostic_report(result, pdf, study=first.StudyInstanceUID if first else ""))
    return [f"{within}/{name}" for name in objects]
