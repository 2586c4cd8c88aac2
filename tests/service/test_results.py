"""What the structured report, the PDF and the FHIR report say."""

import base64
import subprocess

import pytest
from highdicom.sr import srread
from pydicom import dcmread

from monai_psscreen.service.result import NOTICE
from tests.helpers import read_json
from tests.service.peers import dciodvfy_errors, needs, photo, result_folder, save

AMD, DR, LEFT, RIGHT = "267718000", "4855003", "7771000", "24028007"
PRESENT, ABSENT, UNDETERMINED = "52101004", "2667000", "373068000"


def test_each_eye_has_its_findings_and_an_unread_eye_has_none(start, model):
    clinic, ill = start(), photo(model.ill, "P1", "R")
    save(photo(model.clear[0], "P1", "L"), clinic.inbox / "1.dcm")
    save(ill, clinic.inbox / "2.dcm")
    save(photo(model.clear[0] // 20, "P2", "L"), clinic.inbox / "3.dcm")
    assert clinic.settle() == []

    for patient, decision, expected in (
        ("P1", "refer", {LEFT: ABSENT, RIGHT: PRESENT}),
        ("P2", "retake", {LEFT: UNDETERMINED, RIGHT: UNDETERMINED}),
    ):
        folder = result_folder(clinic.state, patient)
        report, page, fhir = (
            srread(folder / "report.dcm"),
            dcmread(folder / "page.dcm"),
            read_json(folder / "fhir.json"),
        )
        assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
        for each in (report, page):
            assert (each.VerificationFlag, each.ContentQualification) == ("UNVERIFIED", "RESEARCH")
            assert (each.PatientID, each.PatientName) == (patient, ill.PatientName)
        visit, *groups = report.content.get_image_measurement_groups()
        assert visit.get_qualitative_evaluations()[0].value.value == decision
        eyes = {group.finding_sites[0].laterality.value: group for group in groups}
        said = {
            side: {each.name.value: each.value.value for each in group.get_qualitative_evaluations()}
            for side, group in eyes.items()
        }
        assert {side: values[AMD] for side, values in said.items()} == expected

        assert (fhir["status"], fhir["conclusionCode"][0]["coding"][0]["code"]) == ("preliminary", decision)
        assert fhir["imagingStudy"][0]["identifier"]["value"] == f"urn:oid:{report.StudyInstanceUID}"
        observed = {
            each["component"][0]["valueCodeableConcept"]["coding"][0]["code"]: each["valueCodeableConcept"]["coding"]
            for each in fhir["contained"]
            if each["code"]["coding"][0]["code"] == AMD
        }
        assert {side: coding[0]["code"] for side, coding in observed.items()} == expected
        pdf = page.EncapsulatedDocument[: page.EncapsulatedDocumentLength]
        assert pdf == (folder / "page.pdf").read_bytes() == base64.b64decode(fhir["presentedForm"][0]["data"])

        if patient == "P1":
            row = model.screener.predict(model.ill).iloc[0]
            assert said[RIGHT][DR] == ["LA18643-9", "312903003"][row["diabetic_retinopathy"]]
            chances = {each.name.value: each.value for each in eyes[RIGHT].get_measurements()}
            assert chances["amd_chance"] == pytest.approx(row["amd_probability"], abs=1e-5)
            assert [each.referenced_sop_instance_uid for each in eyes[RIGHT].source_images] == [ill.SOPInstanceUID]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_careless_header_gives_valid_objects_and_its_text_stays_text(start, model):
    needs("dciodvfy", "pdftotext")
    clinic, patient = start(), "<b>P&1"
    careless = {"PatientSex": "female", "PatientBirthDate": "19700231", "StudyTime": "noon", "StudyID": "x" * 40}
    first = photo(model.ill, patient, "", SpecificCharacterSet="ISO_IR 192", PatientName="山田^Zoë", **careless)
    save(first, clinic.inbox / "<i>1.dcm")
    clinic.settle()
    bare = photo(model.clear[0], patient, "L")
    del bare.PatientName, bare.SeriesInstanceUID
    save(bare, clinic.inbox / "2.dcm")
    save(photo(model.clear[0], "P2", "L", SeriesInstanceUID=""), clinic.inbox / "3.dcm")
    assert clinic.settle() == []

    objects = list(clinic.state.glob("results/*/*/*.dcm"))
    assert (len(objects), [error for path in objects for error in dciodvfy_errors(path)]) == (6, [])
    command = ["pdftotext", result_folder(clinic.state, patient) / "page.pdf", "-"]
    text = " ".join(subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.split())
    for words in (NOTICE, "screening: refer", "Patient <b>P&1", "Zoë", "Unknown eye: <i>1.dcm", "supersedes"):
        assert words in text
