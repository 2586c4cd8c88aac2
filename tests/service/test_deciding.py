"""From the inbox to the results, one step at a time."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid

from monai_psscreen import InputError, Screener, cli
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service import inbox, scorer
from monai_psscreen.service.record import Record
from monai_psscreen.store import StoredModel
from tests.helpers import read_csv
from tests.service.peers import history, listed, photo, query, result_folder, save

BLACK = np.zeros((200, 200, 3), np.uint8)


def put_visit(folder, patient, left, right, **tags):
    for eye, pixels in (("L", left), ("R", right)):
        if pixels is not None:
            save(photo(pixels, patient, eye, **tags), folder / patient / f"{tags.get('day', '')}{eye}.dcm")


def test_it_decides_as_screening_does_and_lists_the_day(start, model, monkeypatch):
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0)
    clinic, (left, right, third) = start(), model.clear[:3]
    for patient, other in {"P1": right, "P2": model.ill, "P3": None, "P4": BLACK, "P5": right, "P6": right}.items():
        put_visit(clinic.inbox, patient, left, other)
    (clinic.inbox / "P5/third.dcm").touch()
    save(photo(model.ill, "P6", "R", ImageType=["ORIGINAL", "PRIMARY", "", "FA"]), clinic.inbox / "P6/angiogram.dcm")
    save(photo(left, "TEMP", "L"), clinic.inbox / "T1/L.dcm")
    save(photo(third, "TEMP", "R", PatientName="Holm^Otto"), clinic.inbox / "T2/R.dcm")
    for name in ("notes.txt", "P1/letter.pdf"):
        (clinic.inbox / name).write_text("no photo")
    before = {path: path.read_bytes() for path in clinic.inbox.rglob("*.*")}
    assert clinic.settle() == []

    expected = {"P1": NO_REFERRAL, "P2": REFER, "P3": RETAKE, "P4": RETAKE, "P5": RETAKE, "P6": NO_REFERRAL}
    screened = model.screener.refer(clinic.inbox).set_index("patient")
    assert screened["decision"].to_dict() == expected
    assert history(clinic.state) == {patient: [each] for patient, each in (expected | {"TEMP": RETAKE}).items()}
    rows = {row["patient"]: row for row in read_csv(clinic.state / "patients.csv")}
    assert {patient: rows[patient]["reasons"] for patient in expected} == screened["reasons"].to_dict()
    cases = listed(clinic.state)
    assert {patient: cases[patient]["decision"] for patient in expected} == expected
    assert cases["P5/third.dcm"]["group"] == "no patient"
    assert all(each["large"] and each["thumbnail"] for each in cases["P2"]["photos"])
    assert "angiogram.dcm" in (clinic.state / "report.html").read_text("utf-8").partition("<nav")[0]
    assert {path: path.read_bytes() for path in clinic.inbox.rglob("*.*")} == before


def test_a_late_photo_supersedes_and_a_copy_changes_nothing(start, model, monkeypatch):
    scored, score = [], model.screener.score
    monkeypatch.setattr(model.screener, "score", lambda named: scored.extend(named) or score(named))
    clinic = start()
    put_visit(clinic.inbox, "P1", *model.clear[:2])
    clinic.settle()
    first = result_folder(clinic.state, "P1")

    shutil.copytree(clinic.inbox / "P1", clinic.inbox / "again")
    shutil.copytree(first, clinic.inbox / "our own result", ignore=shutil.ignore_patterns("*.pdf"))
    clinic = start()
    clinic.settle()
    assert len(scored) == 2

    # As a PACS may hand it on: the same instance with other pixels, and a letter into the same study.
    converted = dcmread(clinic.inbox / "P1/L.dcm")
    converted.PixelData = (model.clear[0] ^ 1).tobytes()
    save(converted, clinic.inbox / "converted.dcm")
    save(photo(BLACK, "P1", "", SOPClassUID=uid.EncapsulatedPDFStorage), clinic.inbox / "letter.dcm")
    clinic.settle()
    assert history(clinic.state) == {"P1": [NO_REFERRAL]}

    save(photo(model.ill, "P1", "R"), clinic.inbox / "P1/R.dcm")
    assert clinic.settle() == []
    assert history(clinic.state) == {"P1": [NO_REFERRAL, REFER]}
    assert (len(scored), listed(clinic.state)["P1"]["decision"]) == (5, REFER)
    for name in ("report.dcm", "page.dcm"):
        old, new = dcmread(first / name), dcmread(result_folder(clinic.state, "P1") / name)
        (series,) = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID != new.SOPInstanceUID


def test_a_visit_waits_until_it_is_quiet_and_its_files_are_whole(start, model, monkeypatch, tmp_path):
    clinic = start(quiet_seconds=3600)
    put_visit(clinic.inbox, "P1", *model.clear[:2])
    clinic.settle()
    assert (history(clinic.state), query(clinic.state, "SELECT count(*) FROM scores")) == ({}, [(2,)])

    whole = save(photo(model.clear[2], "P1", "R"), tmp_path / "whole.dcm").read_bytes()
    (clinic.inbox / "growing.dcm").write_bytes(whole[: len(whole) // 2])
    (clinic.inbox / "other.dcm.part").write_bytes(whole)
    clinic = start()
    clinic.settle()
    assert (history(clinic.state), query(clinic.state, "SELECT count(*) FROM photos")) == ({}, [(2,)])

    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0)
    clinic = start()
    clinic.settle()
    (clinic.inbox / "growing.dcm").write_bytes(whole)
    clinic.settle()
    assert history(clinic.state) == {"P1": [RETAKE, NO_REFERRAL]}


def test_failed_retakes_refer_across_days_and_models(start, model, tmp_path):
    clinic = start()
    for day in (1, 2):
        put_visit(clinic.inbox, "P1", model.clear[0], BLACK + day, day=f"2026010{day}")
        clinic.settle()
    other = StoredModel(shutil.copytree(model.root, tmp_path / "other"))
    network = other.load_network()
    next(network.parameters()).data += 1e-7
    other.save(network, other.info)

    clinic = start(Screener.from_bundle(other.bundle_root))
    put_visit(clinic.inbox, "P1", model.clear[0], BLACK + 3, day="20260103")
    assert clinic.settle() == []
    assert history(clinic.state) == {"P1": [RETAKE, RETAKE, REFER]}
    assert f"Model {model.screener.model.info.id} decided 2 more" in (clinic.state / "report.html").read_text("utf-8")


def test_plain_photos_are_filed_by_name_and_day(start, model):
    clinic = start(patient_from_name=r"(\d+)_")
    names = {"7_left.png": model.clear[0], "7_right.png": model.clear[1], "who.png": model.ill}
    for name, pixels in (names | {"8_left.png": model.clear[0], "old/8_right.png": model.clear[1]}).items():
        (clinic.inbox / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(clinic.inbox / name)
    os.utime(clinic.inbox / "old/8_right.png", (1e9, 1e9))
    assert clinic.settle() == []
    assert history(clinic.state) == {"7": [NO_REFERRAL], "8": [RETAKE, RETAKE]}
    assert listed(clinic.state)["who.png"]["decision"] == REFER
    assert {path.name for path in result_folder(clinic.state, "7").iterdir()} == {"page.pdf", "fhir.json"}


def test_a_photo_that_breaks_scoring_is_a_retake_and_holds_up_no_other(start, model, monkeypatch):
    def score(named, sound=model.screener.score):
        if any(dcmread(path).PatientID == "P1" for _, path in named):
            raise RuntimeError("Müllerová")
        return sound(named)

    monkeypatch.setattr(model.screener, "score", score)
    monkeypatch.setattr(scorer, "MAX_ATTEMPTS", 2)
    clinic = start()
    put_visit(clinic.inbox, "P1", *model.clear[:2])
    put_visit(clinic.inbox, "P2", *model.clear[:2])
    problems = clinic.settle()
    assert "RuntimeError" in str(problems)
    assert "Müllerová" not in str(problems)
    for _ in range(6):
        start().settle()
    assert history(clinic.state) == {"P1": [RETAKE], "P2": [NO_REFERRAL]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--inbox or --allow"),
        (["--port", "11112"], "--allow: name the AE titles"),
        (["--allow", "A_TITLE_THAT_IS_TOO_LONG"], "1 to 16"),
        (["--allow", "A", "--send-to", "127.0.0.1:104"], "TITLE@HOST:PORT"),
        (["--allow", "A", "--tls-ca", "ca.pem"], "needed to receive"),
        (["--inbox", "."], "within the inbox"),
        (["--inbox", "missing"], "not a folder"),
    ],
)
def test_options_that_cannot_work_are_refused(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["serve", "--state", "state", *words]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "state").exists()


def test_a_folder_of_others_and_a_newer_record_are_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"holds report\.html, but no record"):
        Record(tmp_path, create=True)
    with closing(sqlite3.connect(tmp_path / "record.sqlite")) as connection:
        connection.executescript("CREATE TABLE later (id); PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format version 2"):
        Record(tmp_path, create=True)
