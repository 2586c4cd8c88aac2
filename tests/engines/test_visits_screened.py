"""Visits, from real files through the real inference config."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from monai_psscreen import Screener
from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.data.filing.roster import make_roster
from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.predictions import Predictions
from tests.helpers import evaluate, fundus, read_csv, read_json, screen
from tests.photo_formats import dicom

BLACK = np.zeros((200, 200, 3), np.uint8)


@pytest.fixture(scope="module")
def clinic(trained, tmp_path_factory):
    """A model that refers the eye ``ill``, and none of the eyes ``clear``."""
    root = tmp_path_factory.mktemp("visits") / "model"
    shutil.copytree(trained, root, ignore=shutil.ignore_patterns("cache"))
    eyes = [fundus(seed) for seed in range(8)]
    table = Screener.from_bundle(root).predict(eyes)
    ranked = table[table["message"] == ""]["amd_probability"].sort_values()
    *clear, ill = (eyes[index] for index in ranked.index)
    model = StoredModel(root)
    policy = {"thresholds": {"amd": float(ranked.to_numpy()[-2:].mean())}, "referral_margin": 0.0}
    model.update(model.info.model_copy(update=policy))

    def visits(folder, **options):
        """The rows of patients.csv. The other results lie beside the folder, in ``out``."""
        screen(root, folder, folder.parent / "out", referral="amd", **options)
        return read_csv(folder.parent / "out/patients.csv")

    return SimpleNamespace(root=root, clear=clear, ill=ill, visits=visits)


def put(path, pixels, patient=None, eye="", **tags):
    """A DICOM file if a patient is given, and otherwise a plain picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if patient is None:
        Image.fromarray(pixels).save(path)
    else:
        dicom(pixels, path.parent, name=path.name, PatientID=patient, ImageLaterality=eye, **tags)
    return path


def decisions(rows, key="patient"):
    assert len({row[key] for row in rows}) == len(rows)
    return {row[key]: row["decision"] for row in rows}


@pytest.mark.parametrize("one_eye", [False, True])
def test_a_lost_dicom_eye_clears_nobody(clinic, tmp_path, one_eye):
    folder, (left, right) = tmp_path / "photos", clinic.clear[:2]
    for patient in ("P0", "P1", "P2", "P3", "P4", "P5"):
        put(folder / patient / "L.dcm", left, patient, "L")
    whole = put(folder / "P0/R.dcm", right, "P0", "R").read_bytes()
    (folder / "P1/R.dcm").touch()
    (folder / "P2/R.dcm").write_bytes(whole[:300])
    put(folder / "P3/R.dcm", clinic.ill, "", "R")
    put(folder / "P4/L2.dcm", right, "P4", "L")
    put(folder / "P5/export/2.jpg", right)
    put(folder / "T1/L.dcm", left, "TEMP", "L", PatientName="Berg^Anna")
    put(folder / "T2/R.dcm", right, "TEMP", "R", PatientName="Holm^Otto")

    rows = clinic.visits(folder, one_eye=one_eye)
    assert decisions(rows) == {"P0": NO_REFERRAL} | dict.fromkeys(["P1", "P2", "P3", "P4", "P5"], RETAKE)
    assert "P3/R.dcm: amd (it has no patient id" in rows[3]["reasons"]
    assert rows[4]["reasons"].startswith("no photo of the right eye")
    summary = read_json(tmp_path / "out/summary.json")
    strays = ["P1/R.dcm", "P2/R.dcm", "P3/R.dcm", "P5/export/2.jpg", "T1/L.dcm", "T2/R.dcm"]
    assert summary["photos_without_patient"] == strays
    assert "6 photo(s) belong to no patient" in summary["warnings"][-1]


def test_an_empty_cell_or_one_picture_for_both_eyes_clears_nobody(clinic, tmp_path):
    folder = tmp_path / "photos"
    for name in ("a_L.jpg", "c_L.jpg", "c_R.jpg", "e_L.jpg"):
        put(folder / name, clinic.clear[0])
    put(folder / "e_L2.png", clinic.clear[1])
    stray = put(folder / "a_R.png", clinic.ill)
    large = put(folder / "d_L.jpg", np.asarray(Image.fromarray(clinic.clear[0]).resize((1600, 1500))))
    put(folder / "d_R.bmp", np.asarray(Image.open(large)))
    (tmp_path / "t.csv").write_text("patient,L,R\nA,a_L.jpg,\nC,c_L.jpg,c_R.jpg\nD,d_L,d_R\nE,e_L,e_L2\n")
    options = {"patient_table": tmp_path / "t.csv", "image_column": ["L", "R"]}

    rows = clinic.visits(folder, **options)
    assert decisions(rows) == dict.fromkeys("ACDE", RETAKE)
    assert ["the same picture" in row["reasons"] for row in rows] == [False, True, True, False]
    assert "disagree on which eye" in rows[3]["reasons"]
    assert decisions(clinic.visits(folder, one_eye=True, **options)) == dict.fromkeys("ACDE", RETAKE)
    stray.unlink()
    assert decisions(clinic.visits(folder, one_eye=True, **options)) == {"A": NO_REFERRAL} | dict.fromkeys(
        "CDE", RETAKE
    )


@pytest.mark.parametrize("image_size", [48, 160])
def test_no_copy_of_a_photo_passes_for_the_other_eye(clinic, tmp_path, image_size):
    model = StoredModel(shutil.copytree(clinic.root, tmp_path / "model"))
    model.update(model.info.model_copy(update={"image_size": (image_size, image_size), "reference": None}))
    model.update(model.info.model_copy(update={"thresholds": {"amd": 1 - 1e-9}}))
    folder, (left, other) = tmp_path / "photos", clinic.clear[:2]
    enlarged = np.asarray(Image.fromarray(left).resize((2304, 2112)))
    files = {"1_a.png": left, "1_b.png": other, "2_a.png": left, "2_b.jpg": left, "3_L.png": left, "3_R.jpg": enlarged}
    files |= {"4_L1.png": left, "4_L2.png": other, "export/4_a.jpg": left, "export/4_b.jpg": other}
    for name, pixels in files.items():
        put(folder / name, pixels)
    visits = Screener.from_bundle(model.bundle_root).refer(folder, patient_from_name=r"(\d)_", referral="amd")
    assert decisions(visits.to_dict("records")) == {"1": NO_REFERRAL} | dict.fromkeys("234", RETAKE)
    assert ["the same picture" in reasons for reasons in visits["reasons"]] == [False, True, True, False]


def test_two_fields_of_one_eye_are_not_two_eyes(clinic, tmp_path):
    for name, pixels in zip("abcdef", clinic.clear * 2, strict=False):
        put(tmp_path / f"photos/{name}.png", pixels)
    (tmp_path / "t.csv").write_text("patient,eye,macula,disc\nA,left,a,b\nB,left,c,d\nB,right,e,f\n")
    rows = clinic.visits(tmp_path / "photos", patient_table=tmp_path / "t.csv", image_column=["macula", "disc"])
    assert decisions(rows) == {"A": RETAKE, "B": NO_REFERRAL}


def test_other_exams_change_no_decision(clinic, tmp_path):
    folder = tmp_path / "photos"
    derived = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImageType": ["DERIVED", "SECONDARY"]}
    others = {
        "oct": {"SOPClassUID": uid.OphthalmicTomographyImageStorage, "Modality": "OPT", "NumberOfFrames": 8},
        "raw": {"SOPClassUID": uid.RawDataStorage},
        "infrared": {"ImageType": ["ORIGINAL", "PRIMARY", "", "INFRARED"]},
        "derived": derived,
    }
    for patient in (*others, "damaged", "pdf"):
        for eye, pixels in zip("LR", clinic.clear, strict=False):
            put(folder / patient / f"{eye}.dcm", pixels, patient, eye)
    for patient, tags in others.items():
        put(folder / patient / "other.dcm", clinic.ill if patient == "derived" else BLACK, patient, "R", **tags)
    (folder / "pdf/letter.pdf").write_bytes(b"%PDF-1.4")
    cut = put(folder / "damaged/R2.dcm", clinic.ill, "damaged", "R")
    cut.write_bytes(cut.read_bytes()[:-999])
    put(folder / "only_oct/other.dcm", BLACK, "only_oct", "R", **others["oct"])
    put(folder / "wrapped/R.dcm", clinic.ill, "wrapped", "R", **derived)

    assert decisions(clinic.visits(folder, report=True, heatmaps=0)) == {
        **dict.fromkeys([*others, "pdf"], NO_REFERRAL),
        **dict.fromkeys(["damaged", "only_oct"], RETAKE),
        "wrapped": REFER,
    }
    rows = [row for row in read_csv(tmp_path / "out/predictions.csv") if row["status"] == "not screened"]
    assert [(row["decision"], row["amd_probability"]) for row in rows] == [("", "")] * 6
    assert read_json(tmp_path / "out/summary.json")["warnings"][-1].endswith("Have them read: derived/other.dcm.")


def test_a_dicom_visit_is_one_study_of_one_issuers_exact_id(clinic, tmp_path):
    folder, (left, right) = tmp_path / "photos", clinic.clear[:2]
    files = [
        ("1001", "north", "1.1", "20190131", "L", left),
        ("1001", "north", "1.1", "20190131", "R", clinic.ill),
        ("1001", "north", "1.2", "20260131", "L", left),
        ("1001", "north", "1.2", "20260131", "R", right),
        ("1001", "south", "1.2", "20260131", "L", left),
        ("aB3x", "", "", "20190131", "L", left),
        ("aB3x", "", "", "20260131", "R", right),
        ("Ab3X", "", "", "20260131", "L", left),
        ("split", "", "2.1", "20260131", "L", left),
        ("split", "", "2.2", "20260131", "R", right),
    ]
    for number, (patient, issuer, study, date, eye, pixels) in enumerate(files):
        put(
            folder / str(number), pixels, patient, eye, IssuerOfPatientID=issuer, StudyInstanceUID=study, StudyDate=date
        )
    rows = clinic.visits(folder)
    assert list(rows[0]) == ["patient", "decision", "reasons", "photos", "visit", "date", "urgency", "model", "issuer"]
    assert [tuple(row[key] for key in ("patient", "issuer", "visit", "date", "decision")) for row in rows] == [
        ("1001", "north", "1.1", "2019-01-31", REFER),
        ("1001", "north", "1.2", "2026-01-31", NO_REFERRAL),
        ("1001", "south", "1.2", "2026-01-31", RETAKE),
        ("aB3x", "", "2019-01-31", "2019-01-31", RETAKE),
        ("aB3x", "", "2026-01-31", "2026-01-31", RETAKE),
        ("Ab3X", "", "2026-01-31", "2026-01-31", RETAKE),
        ("split", "", "2.1", "2026-01-31", RETAKE),
        ("split", "", "2.2", "2026-01-31", RETAKE),
    ]
    assert "set dicom_visit to date" in rows[-1]["reasons"]
    assert Screener.from_bundle(clinic.root).refer(folder, referral="amd").astype(str).to_dict("records") == rows
    assert [row["decision"] for row in clinic.visits(folder, one_eye=True)[-3:]] == [NO_REFERRAL, RETAKE, RETAKE]
    assert clinic.visits(folder, dicom_visit="date")[-1]["decision"] == NO_REFERRAL


def test_retakes_replace_poor_photos_and_do_not_go_on_for_ever(clinic, tmp_path):
    folder = tmp_path / "photos"
    put(folder / "1_20260101_r1.png", BLACK)
    put(folder / "1_20260101_r2.png", clinic.clear[1])
    for day in (1, 2, 3):
        put(folder / f"2_2026020{day}_r1.png", clinic.clear[1] // (20 + day))
    for visit in ("1_20260101", "2_20260201", "2_20260202", "2_20260203"):
        put(folder / f"{visit}_l1.png", clinic.clear[0])
    rows = clinic.visits(folder, patient_from_name=r"(\d)_(?P<date>\d+)_")
    assert [row["decision"] for row in rows] == [NO_REFERRAL, RETAKE, RETAKE, REFER]
    assert rows[0]["reasons"] == "1_20260101_r1.png: blank, replaced by 1_20260101_r2.png"
    assert (rows[3]["urgency"], rows[3]["reasons"][:43]) == ("routine", "the right eye stayed unreadable in 3 photos")


def test_every_output_names_the_model(clinic, sites, tmp_path):
    put(tmp_path / "photos/a.dcm", clinic.ill, "P", "L")
    ids = {
        clinic.visits(tmp_path / "photos")[0]["model"],
        read_csv(tmp_path / "out/predictions.csv")[0]["model"],
        read_json(tmp_path / "out/summary.json")["model_id"],
        evaluate(clinic.root, tmp_path / "eval", datasets=sites.datasets)["model_id"],
    }
    assert ids == {StoredModel(clinic.root).info.id}


def predictions_for(model, findings, **fields):
    """Each patient has one photo, with these classes."""
    results = []
    for name, classes in findings.items():
        logits = 40 * model.tasks.encode(dict.fromkeys(model.tasks, 0) | classes).astype(np.float32)
        results.append(PhotoResult(name=name, logits=logits, **fields))
    roster = make_roster(list(findings), {}, {name: Filing(patient=name) for name in findings})
    return Predictions(results, model, Decisions(), roster=roster)


def test_severe_dr_comes_before_the_other_referrals(trained):
    findings = {"a": {"glaucoma": 1}} | {str(grade): {"diabetic_retinopathy": grade} for grade in (0, 2, 3, 4)}
    visits = predictions_for(StoredModel(trained), findings).visits
    assert [(visit.patient, visit.urgency) for visit in visits] == [
        ("3", "urgent"),
        ("4", "urgent"),
        ("a", "routine"),
        ("0", ""),
        ("2", "routine"),
    ]


@pytest.mark.parametrize("fields", [{"measurements": {"disc_confidence": 0.01}}, {"lacks_disc": True}])
def test_without_a_disc_its_tasks_have_no_result_and_cannot_refer(trained, fields):
    findings = {"a": {"glaucoma": 1}, "b": {"glaucoma": 1, "amd": 1}}
    columns = predictions_for(StoredModel(trained), findings, **fields).columns
    assert columns["glaucoma"] == columns["glaucoma_probability"] == [None, None]
    assert (columns["amd"], columns["decision"]) == ([0, 1], [RETAKE, REFER])


HARMS = st.one_of(st.sampled_from(["remove", "scramble", "black", "copy"]), st.integers(0, 900))


@settings(max_examples=10)
@given(
    source=st.sampled_from(["dicom", "names", "table"]),
    own_folders=st.booleans(),
    harms=st.lists(st.tuples(st.sampled_from("LR"), HARMS), min_size=6, max_size=6),
)
def test_removing_or_damaging_either_eyes_file_never_clears_a_visit(
    clinic, tmp_path_factory, source, own_folders, harms
):
    """The harmed eye is the diseased one. A number is the length that its file is cut to."""
    folder, lines = tmp_path_factory.mktemp("harm") / "photos", ["patient,one,two"]

    def save(patient, eye, pixels):
        path = folder / (patient if own_folders else "") / f"{patient}_{'LR'.index(eye)}"
        if source != "dicom":
            return put(path.with_suffix(".png"), pixels)
        return put(path, pixels, patient, eye, StudyInstanceUID=f"1.{patient}", StudyDate="20260131")

    for patient, (eye, harm) in [("1", ("L", None)), *((f"1{number}", each) for number, each in enumerate(harms))]:
        save(patient, "L" if eye == "R" else "R", clinic.clear[0])
        pixels = {None: clinic.clear[1], "black": BLACK, "copy": clinic.clear[0]}.get(harm, clinic.ill)
        path = save(patient, eye, pixels)
        lines.append(f"{patient},{patient}_0,{patient}_1")
        if harm == "remove":
            path.unlink()
        elif harm == "scramble":
            path.write_bytes(path.read_bytes()[::-1])
        elif isinstance(harm, int):
            path.write_bytes(path.read_bytes()[:harm])
    (folder.parent / "t.csv").write_text("\n".join(lines))
    options = {
        "dicom": {},
        "names": {"patient_from_name": r"(\d+)_"},
        "table": {"patient_table": folder.parent / "t.csv", "image_column": ["one", "two"]},
    }[source]
    rows = clinic.visits(folder, **options)
    assert [row["decision"] for row in rows if row["patient"] != "1"] == [RETAKE] * len(harms)
    assert decisions(rows)["1"] == NO_REFERRAL


def test_a_misnamed_photo_or_two_of_the_right_eye_clear_nobody(clinic, tmp_path):
    names = ["1_l1", "1_r1", "2_RE1", "2_RE2", "3_LE", "3_RE"]
    for name, pixels in zip(names, 3 * clinic.clear[:2], strict=True):
        put(tmp_path / f"photos/{name}.png", pixels)
    put(tmp_path / "photos/1-l2.png", clinic.ill)
    rows = clinic.visits(tmp_path / "photos", patient_from_name=r"(\d+)_")
    assert decisions(rows) == {"1": RETAKE, "2": RETAKE, "3": NO_REFERRAL}
    assert (
        "need a referral, so find out whose they are: 1-l2.png"
        in read_json(tmp_path / "out/summary.json")["warnings"][-1]
    )
