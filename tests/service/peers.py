"""A camera and a PACS on loopback, and reading what the service leaves."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
from pydicom import uid
from pynetdicom import AE, evt

from tests.photo_formats import dicom_dataset

RESULT_CLASSES = (uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage)


def needs(*programs):
    """Skip without them, except in CI, which installs them."""
    missing = [name for name in programs if not shutil.which(name)]
    if missing:
        reason = f"needs {', '.join(missing)} on the PATH; .ci/run names the Debian packages"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def photo(pixels, patient, eye, *, day="20260115", visit="", **tags):
    """A photo as a camera sends it. Each patient has one study for each day and ``visit``."""
    dataset = dicom_dataset(pixels)
    study = uid.generate_uid(entropy_srcs=[patient, day, visit])
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "PatientID": patient,
            "PatientName": "Müllerová^Zoë",
            "StudyInstanceUID": study,
            "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[study, eye]),
            "StudyDate": day,
            "Modality": "OP",
            "ImageLaterality": eye,
            "Manufacturer": "Acme",
        }
    )
    dataset.update(tags)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def send(port, *datasets, title="CAMERA", called="PSSCREEN", tls=None):
    """The status of each; None if the association is rejected."""
    entity = AE(title)
    for kind in {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}:
        entity.add_requested_context(*kind)
    association = entity.associate("127.0.0.1", port, ae_title=called, tls_args=tls and (tls, "127.0.0.1"))
    if not association.is_established:
        return None
    statuses = [association.send_c_store(each).get("Status") for each in datasets if association.is_established]
    association.release()
    return statuses


@contextmanager
def pacs(port, *, status=lambda dataset: 0, tls=None):
    """Yields the objects that it has stored."""
    stored = []

    def store(event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        if not status(dataset):
            stored.append(dataset)
        return status(dataset)

    entity = AE("PACS")
    for kind in RESULT_CLASSES:
        entity.add_supported_context(kind)
    entity.start_server(("127.0.0.1", port), block=False, ssl_context=tls, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield stored
    finally:
        entity.shutdown()


def wait_for(condition, seconds=180):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.1)


def query(state, statement):
    with closing(sqlite3.connect(state / "record.sqlite", timeout=60)) as connection:
        return connection.execute(statement).fetchall()


def history(state):
    """Each patient's decisions, in the order of their results."""
    decisions = {}
    statement = (
        "SELECT patient, results.decision FROM results JOIN visits ON results.visit = visits.id ORDER BY results.id"
    )
    for patient, decision in query(state, statement):
        decisions.setdefault(patient, []).append(decision)
    return decisions


def result_folder(state, patient):
    """That of the patient's latest result."""
    ((latest,),) = query(
        state, f"SELECT uid FROM results JOIN visits ON result = results.id WHERE patient = '{patient}'"
    )
    return next(state.glob(f"results/*/{latest}"))


def listed(state):
    """The cases of today's list, by id."""
    data = (state / "report.html").read_text("utf-8").split('id="data">')[1].partition("</script>")[0]
    return {case["id"]: case for case in json.loads(data)["cases"]}


def dciodvfy_errors(path):
    lines = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace").stderr.splitlines()
    assert {"ComprehensiveSR", "EncapsulatedPDF"} & set(lines), lines  # It names the IOD that it has checked against.
    return [line for line in lines if "Error" in line]
