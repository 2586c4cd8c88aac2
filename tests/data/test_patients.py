import re
from operator import attrgetter

import numpy as np
import pytest
from pydicom import uid

from monai_psscreen import InputError
from monai_psscreen.data.filing.dates import from_typed
from monai_psscreen.data.filing.dicom_ids import read_dicom_ids
from monai_psscreen.data.filing.folders import PhotoIndex
from monai_psscreen.data.filing.patients import DETAILS, patients_from_names, patients_from_table
from monai_psscreen.data.filing.sides import side_of_name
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
    assert {name: ids[:2] for name, ids in read_dicom_ids(tmp_path, names).items()} == {
        "a": ("ab1", "left"),
        "b.dcm": ("AB1", "right"),
        "c.dcm": ("", "right"),
        "cut.dcm": ("ab1", "left"),
        "report.dcm": ("ab1", ""),
    }


def test_a_file_that_ends_within_its_id_is_not_another_patients(tmp_path):
    put_dicom(tmp_path / "a", PatientID="P123")
    content = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(content[: content.index(b"P123") + 2])
    assert read_dicom_ids(tmp_path, ["a"])["a"].patient == ""


def test_one_name_may_be_spelt_in_several_ways(tmp_path):
    for number, name in enumerate(["Berg^Anna", "BERG^ANNA^Maria^^", "Berg Anna", ""]):
        put_dicom(tmp_path / str(number), PatientID="A7", PatientName=name)
    assert {ids.patient for ids in read_dicom_ids(tmp_path, list("0123")).values()} == {"A7"}


@pytest.mark.parametrize(
    ("tags", "is_photo"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "COLOR"]}, True),
        ({"ImageType": ["DERIVED", "PRIMARY", "", "COLOR"]}, True),
        ({"Modality": "OPT"}, True),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}, True),
        ({"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}, True),
        ({"SOPClassUID": uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage}, True),
        ({"SOPClassUID": "1.2.3.4"}, True),
        *(({"ImageType": ["ORIGINAL", "PRIMARY", "", kind]}, False) for kind in ("REDFREE", "INFRARED", "FAF", "FA")),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, False),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImageType": ["DERIVED", "SECONDARY"]}, False),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OPT"}, False),
        ({"SOPClassUID": uid.EncapsulatedPDFStorage, "Modality": "OP"}, False),
        ({"SOPClassUID": uid.OphthalmicTomographyImageStorage}, False),
        ({"SOPClassUID": uid.OphthalmicThicknessMapStorage}, False),
        ({"SOPClassUID": uid.RawDataStorage}, False),
    ],
)
def test_which_objects_beside_a_photo_are_photos(tmp_path, tags, is_photo):
    put_dicom(tmp_path / "photo", PatientID="A7")
    put_dicom(tmp_path / "other", PatientID="A7", **tags)
    assert (not read_dicom_ids(tmp_path, ["photo", "other"])["other"].other_exam) == is_photo


@pytest.mark.parametrize(
    ("side", "names"),
    [
        ("left", ["12_left.jpg", "12_l1.jpg", "a_L.png", "L.dcm", "12OS.jpg", "12/OS/1.jpg", "P12LeftEye.tif"]),
        ("right", ["12 Right (2).jpg", "12-od-1.jpg", "Smith_L_right.jpg", "12_R_20260131.jpg", "R2"]),
        ("left", ["6_LeftMacula.jpg", "6_DiscLeftEye.jpg", "L7_L01.jpg", "7/OS/macula/1.jpg", "7/left_images/1.jpg"]),
        ("", ["R01.jpg", "L/Lopez/1.jpg", "Left Bank/7/1.jpg", "Leftwich_1.jpg", "BrightField.jpg"]),
        ("", ["Wright_1.jpg", "R001_1.jpg", "left_right.jpg", "photos.jpg", "cleft.jpg", "L7_1.jpg", "rod/1.jpg"]),
    ],
)
def test_the_side_that_a_name_states(side, names):
    assert {name: side_of_name(name, patient="L7") for name in names} == dict.fromkeys(names, side)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("2026-01-31", ["2026-1-31", "20260131", "31.01.2026", "1/31/2026", "31 Jan 2026", "2026-01-31 00:00:00"]),
        ("2026-01-31T14:05", ["2026-01-31T14:05", "20260131_1405", "January 31, 2026 2:05 PM"]),
    ],
)
def test_dates(expected, spellings):
    assert {from_typed(spelling) for spelling in spellings} == {expected}


@pytest.mark.parametrize(
    "headers",
    [
        *([{"PatientID": patient}] * 2 for patient in ("ANONYMOUS", "Anonymized", "anon_id", "000000", "N/A", "XXXX")),
        [{"PatientID": "A7", "PatientBirthDate": date} for date in ("19500101", "19620304")],
        [{"PatientID": "TEMP", "PatientName": name} for name in ("Berg^Anna", "Berg^Otto")],
        [{"PatientID": "A7"}] * 101,
    ],
)
def test_an_id_that_several_people_share_merges_nobody(tmp_path, headers, caplog):
    for number, tags in enumerate([{"PatientID": "ANON12"}, *headers]):
        put_dicom(tmp_path / str(number), **tags)
    found = read_dicom_ids(tmp_path, [str(number) for number in range(len(headers) + 1)])
    assert {name: ids.patient for name, ids in found.items() if ids.patient} == {"0": "ANON12"}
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
    def from_table(text, images=("image",), fields=("patient",), **columns):
        put_photos(tmp_path / "photos", ["a.png", "b.png", "c.png"])
        (tmp_path / "t.csv").write_bytes(text.encode())
        filings = patients_from_table(
            PhotoIndex.of_folder(tmp_path / "photos"),
            tmp_path / "t.csv",
            images=list(images),
            patient="patient",
            details={detail: detail for detail in DETAILS} | columns,
            sheet=None,
            encoding="utf-8",
        )
        return {name: attrgetter(*fields)(filing) for name, filing in filings.items()}

    return from_table


def test_an_eye_that_a_row_lacks_counts_as_a_missing_photo(from_table):
    assert from_table("patient,L,R\nP1,a,\nP2,,\nP3,b,b.png\n", ["L", "R"], ["patient", "eye"]) == {
        "a.png": ("P1", "left"),
        "the photo of t.csv, row 3": ("P2", ""),
        "b.png": ("P3", "left"),
        "the other eye of t.csv, row 4": ("P3", "right"),
    }


def test_two_columns_are_two_eyes(from_table):
    assert from_table("patient,one,two\nP1,a,b\nP2,c,c_left\n", ["one", "two"], ["eye"]) == {
        "a.png": "first",
        "b.png": "second",
        "c.png": "right",
        "c_left": "left",
    }


def test_optional_columns_are_used_when_present_and_others_can_be_named(from_table):
    table = "image,patient,Visit,Date,Eye,side\na,P1,V1,2026-01-31 09:30,OD,L\nb,P1,v1,,left,R\nc,P1,,31.1.2026,,\n"
    assert from_table(table, fields=["visit", "time", "eye"]) == {
        "a.png": ("V1", "2026-01-31T09:30", "right"),
        "b.png": ("V1", "", "left"),
        "c.png": ("2026-01-31", "2026-01-31", ""),
    }
    assert from_table(table, fields=["visit", "eye"], visit=None, eye="side")["a.png"] == ("2026-01-31", "left")
    with pytest.raises(InputError, match="no column 'exam'"):
        from_table(table, visit="exam")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,P1,,03/04/2026,", r"date is '03/04/2026', but that may be 2026-03-04 or 2026-04-03\. Write it as"),
        ("b,P1,,31/01/26,", "date is '31/01/26', but that is no date"),
        ("b,P1,,,1", "eye is '1', but that is no side"),
        ("b,P1,1.2E+15,,", "a spreadsheet has rounded"),
        ("a,P1,2,,", "'a.png' is from the visit '1' in an earlier row"),
    ],
)
def test_details_are_never_guessed(from_table, row, message):
    with pytest.raises(InputError, match=rf"t\.csv, row 3: .*{message}"):
        from_table(f"image,patient,visit,date,eye\na,P1,1,,\n{row}\n")


def test_groups_of_a_name_give_the_details():
    pattern = re.compile(r"(?P<date>\d{8})_(\d+)_(?P<eye>O[DS])")
    (filing,) = patients_from_names(["20260131_7_OD.jpg"], pattern).values()
    assert (filing.patient, filing.visit, filing.date, filing.eye) == ("7", "2026-01-31", "2026-01-31", "right")
    with pytest.raises(InputError, match=r"in '03042026_7_OD.jpg': date is '03042026'"):
        patients_from_names(["03042026_7_OD.jpg"], pattern)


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
    monkeypatch.setattr("monai_psscreen.utils.inputs._SPARE_SECONDS", 0.05)
    pattern, name = r"^(?P<id>(\w|\w\w|\w\w\w)+)\.png", "a" * 90 + " copy.png"
    with pytest.raises(InputError, match=r"patient_from_name: .* takes too long on 'aaa"):
        patients_from_names([name], re.compile(pattern))
    with pytest.raises(InputError, match=r"from_name: .* takes too long"):
        read(None, f"from_name: '{pattern}', labels: {{amd: id}}", photos=[name])
