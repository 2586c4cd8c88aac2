import re

import numpy as np
import pytest

from monai_psscreen import InputError
from monai_psscreen.data.labels.folders import PhotoIndex
from monai_psscreen.data.labels.patients import (
    eyes_from_dicom,
    patients_from_dicom,
    patients_from_names,
    patients_from_table,
)
from tests.helpers import put_photos
from tests.photo_formats import dicom_dataset


def put_dicom(path, **tags):
    dataset = dicom_dataset(np.zeros((4, 4, 3), np.uint8))
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def test_dicom_gives_patients_and_eyes(tmp_path):
    put_dicom(tmp_path / "a", PatientID="ab1", ImageLaterality="L")
    put_dicom(tmp_path / "b.dcm", PatientID="AB1 ", Laterality="R")
    put_dicom(tmp_path / "c.dcm", PatientID="", ImageLaterality="R")
    put_dicom(tmp_path / "report.dcm", PatientID="ab1", Modality="SR")
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "a").read_bytes()[:-20])
    put_photos(tmp_path, ["d.png"])
    names = [*(path.name for path in sorted(tmp_path.iterdir())), "gone.dcm"]
    assert patients_from_dicom(tmp_path, names) == {"a": "ab1", "b.dcm": "ab1", "cut.dcm": "ab1"}
    assert eyes_from_dicom(tmp_path, names) == {"a": "left", "b.dcm": "right", "c.dcm": "right", "cut.dcm": "left"}


@pytest.mark.parametrize(
    "headers",
    [
        *([{"PatientID": patient}] * 2 for patient in ("ANONYMOUS", "Anonymized", "anon_id", "000000", "N/A", "XXXX")),
        [{"PatientID": "A7", "PatientBirthDate": date} for date in ("19500101", "19620304")],
        [{"PatientID": "A7"}] * 101,
    ],
)
def test_an_id_that_several_people_share_merges_nobody(tmp_path, headers, caplog):
    for number, tags in enumerate([{"PatientID": "ANON12"}, *headers]):
        put_dicom(tmp_path / str(number), **tags)
    assert patients_from_dicom(tmp_path, [str(number) for number in range(len(headers) + 1)]) == {"0": "ANON12"}
    assert f"{headers[0]['PatientID']!r} is not used" in caplog.text


def test_a_dataset_is_split_by_dicom_ids_only_when_it_asks(read, tmp_path):
    for number in range(40):
        put_dicom(tmp_path / f"photos/{number % 2}/{number}", PatientID=f"P{number // 2}", Laterality="LR"[number % 2])
    plain = read(None, "labels: {amd: folder}", photos=[])
    assert {record.patient for record in plain.records} == {None}
    assert "Set patient: dicom" in plain.problems[0].message
    records = read(None, "labels: {amd: folder}, patient: dicom, subgroups: laterality", photos=[]).records
    assert len({(record.patient, record.split) for record in records}) == 20
    assert len({record.split for record in records}) > 1
    assert {(record.labels["amd"], record.subgroups["laterality"]) for record in records} == {
        ((0,), "left"),
        ((1,), "right"),
    }
    with pytest.raises(InputError, match=r"no usable DICOM PatientID.*1/a\.png"):
        read(None, "labels: {amd: folder}, patient: dicom", photos=["1/a.png"])


@pytest.fixture
def from_table(tmp_path):
    def from_table(text, images=("image",)):
        put_photos(tmp_path / "photos", ["a.png", "b.png", "c.png"])
        (tmp_path / "t.csv").write_bytes(text.encode())
        index = PhotoIndex.of_folder(tmp_path / "photos")
        return patients_from_table(
            index, tmp_path / "t.csv", images=list(images), patient="patient", sheet=None, encoding="utf-8"
        )

    return from_table


def test_an_eye_that_a_row_lacks_counts_as_a_missing_photo(from_table):
    assert from_table("patient,L,R\nP1,a,\nP2,,\nP3,b,b.png\n", ["L", "R"]) == {
        "a.png": "P1",
        "the photo of t.csv, row 3": "P2",
        "b.png": "P3",
        "the other eye of t.csv, row 4": "P3",
    }


@pytest.mark.parametrize("patient", ["N/A", "#N/A", "#REF!", "-", "?", "unknown", "NULL", "1.23457E+11", "1,2E+15"])
def test_ids_that_would_merge_people(from_table, read, patient):
    table = f"image;patient;G\na;12E45;0\nb;{patient};1"
    with pytest.raises(InputError, match=f"row 3: patient is {re.escape(repr(patient))}"):
        from_table(table)
    problems = read(table, "labels: {glaucoma: G}, patient: patient").problems
    assert [problem.images for problem in problems if problem.kind == "doubtful_patient"] == [("b.png",)]


@pytest.mark.parametrize(
    "rows",
    [
        '"b,P1,\nc",P2,',
        'b,"P1,\r\nc,P2",',
        'b,P1,"\ngone,P2,"',
        'b,P1,"\r,P2,"',
        'b,P1,"late, again\nc,P2,"',
    ],
)
def test_swallowed_rows(from_table, rows):
    with pytest.raises(InputError, match=r"row 3: .*stray quote"):
        from_table(f"image,patient,note\na,P1,\n{rows}\n")


def test_a_note_may_span_lines(from_table):
    assert from_table('image,patient,note\na,P1,"late,\nsee b"\nb,P1,"as a, but\nblurred"') == {
        "a.png": "P1",
        "b.png": "P1",
    }


def test_a_backtracking_pattern_is_stopped(read, monkeypatch):
    monkeypatch.setattr("monai_psscreen._inputs._SPARE_SECONDS", 0.05)
    pattern, name = r"^(?P<id>(\w|\w\w|\w\w\w)+)\.png", "a" * 90 + " copy.png"
    with pytest.raises(InputError, match=r"patient_from_name: .* takes too long on 'aaa"):
        patients_from_names([name], re.compile(pattern))
    with pytest.raises(InputError, match=r"from_name: .* takes too long"):
        read(None, f"from_name: '{pattern}', labels: {{amd: id}}", photos=[name])
