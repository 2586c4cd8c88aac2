"""From the audit's export, through the verdicts, to the dataset and the monthly page."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from monai_psscreen import cli
from monai_psscreen.data import read_datasets
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service.monthly import write_monthly_page
from monai_psscreen.service.record import Record
from monai_psscreen.service.trends import months_by_camera
from tests.helpers import evaluate, read_csv, read_json
from tests.service.peers import listed, photo, query, save


@pytest.fixture
def clinic(start, model, monkeypatch):
    """Two referred visits, six cleared ones and a retake."""
    monkeypatch.setattr("monai_psscreen.service.loop.write_next_result", lambda *_, **__: False)  # It saves time.
    clinic = start()
    for number in range(9):
        eyes = {"L": model.clear[0], "R": model.ill if number < 2 else model.clear[1]}
        for eye, pixels in list(eyes.items())[: 1 if number == 8 else 2]:
            save(photo(pixels, f"SECRET{number}", eye), clinic.inbox / f"SECRET{number}{eye}.dcm")
    clinic.settle()
    clinic.run = lambda *words: cli.main([*map(str, words), "--state", str(clinic.state)])
    return clinic


def fill_in(sheet, answers, **columns):
    rows = [row | columns | answers(row) for row in read_csv(sheet)]
    with sheet.with_stem("filled").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return sheet.with_stem("filled")


def cases_by_decision(state):
    cases = {REFER: [], NO_REFERRAL: []}
    for case, decision in query(
        state, "SELECT DISTINCT substr(name, 1, 13), decision FROM copies JOIN draws USING (result)"
    ):
        cases[decision].append(case)
    return cases


def test_verdicts_overrule_and_are_weighted_for_the_sampling(clinic, model, tmp_path, capsys):
    folder = tmp_path / "audit"
    assert clinic.run("audit", "--output", folder, "--share", 0.3) == 0
    cases = cases_by_decision(clinic.state)
    assert {decision: len(each) for decision, each in cases.items()} == {REFER: 2, NO_REFERRAL: 2}
    for path in folder.rglob("*.*"):
        assert not any(word in path.read_bytes() for word in (b"SECRET", b"model", b"weight", b"no referral")), path
    assert Image.open(min(folder.glob("photos/*"))).size == model.ill.shape[1::-1]
    assert clinic.run("audit", "--output", folder) == clinic.run("audit", "--output", tmp_path / "second") == 1

    # Referrals alone would show a sensitivity of 100%.
    diseased, who = {cases[REFER][0], cases[NO_REFERRAL][0]}, {"grader": "A", "date": "3 Feb 2026"}

    def answers(row):
        is_ill = row["case"] in diseased and row["eye"] == "right"
        return {"amd": "yes" if is_ill else "no", "diabetic_retinopathy": "0"}

    partly = fill_in(folder / "sheet.csv", lambda row: answers(row) if row["case"] in cases[REFER] else {}, **who)
    assert clinic.run("verdicts", partly) == 0
    assert months_by_camera(clinic.record)["Acme"][0].sensitivity is None
    assert not (clinic.state / "graded/datasets.yaml").exists()

    whole = fill_in(folder / "sheet.csv", answers, **who)
    assert clinic.run("verdicts", whole) == clinic.run("verdicts", whole) == 0
    assert query(clinic.state, "SELECT count(*), grader, date FROM verdicts") == [(8, "A", "2026-02-03")]
    assert "referred 1 that the model cleared, and cleared 1 that it referred" in capsys.readouterr().out
    (month,) = months_by_camera(clinic.record)["Acme"]
    assert (month.visits, month.graded, month.missed, month.sensitivity) == (9, 4, 1, 1 / (1 + 3))
    assert "25% (" in (clinic.state / "monthly.html").read_text("utf-8")

    missed, spared, *_ = read_csv(clinic.state / "graded/visits.csv")
    assert [(row["model"], row["verdict"]) for row in (missed, spared)] == [(NO_REFERRAL, REFER), (REFER, NO_REFERRAL)]
    clinic.settle()
    today = listed(clinic.state)
    assert today[missed["patient"]]["decision"] == REFER
    assert today[spared["patient"]]["doubts"] == ["overruled by A on 2026-02-03: no referral"]

    assert missed["visit"] == photo(model.ill, missed["patient"], "L").StudyInstanceUID

    records = read_datasets(clinic.state / "graded/datasets.yaml").records
    assert sorted(record.weight for record in records) == [1] * 4 + [3] * 4
    # Two of these drawn eyes come from the same seeds as training photos.
    graded = clinic.state / "graded/all_as_test.yaml"
    figures = evaluate(model.root, tmp_path / "eval", datasets=graded, allow_seen=True)
    assert figures["screening"]["audit"]["referral"]["sensitivity"] == month.sensitivity


def test_a_second_graders_referral_stands_and_a_faulty_sheet_imports_nothing(clinic, tmp_path, capsys):
    sheet = tmp_path / "audit/sheet.csv"
    assert clinic.run("audit", "--output", sheet.parent) == 0
    who = {"grader": "A", "date": "2026-02-03", "refer": "no"}
    for fault, message in (
        ({"grader": ""}, "the grader is missing"),
        ({"date": "03/02/2026"}, "may be 2026-02-03 or 2026-03-02"),
        ({"refer": "maybe"}, "refer is 'maybe'"),
        ({"refer": "", "amd": "no"}, "not every disease is graded"),
        ({"diabetic_retinopathy": "5"}, "a grade from 0 to 4"),
        ({"image": "other.jpg"}, "no audit of this record has the photo 'other.jpg'"),
    ):
        assert (
            clinic.run(
                "verdicts", fill_in(sheet, lambda row, fault=fault: fault if row["eye"] == "right" else {}, **who)
            )
            == 1
        )
        assert ("row 3" in (error := capsys.readouterr().err), message in error) == (True, True)
    assert query(clinic.state, "SELECT * FROM verdicts") == []

    def verdicts(**columns):
        assert clinic.run("verdicts", fill_in(sheet, lambda _: {}, **who | columns)) == 0
        return {row["verdict"] for row in read_csv(clinic.state / "graded/visits.csv")}

    assert verdicts(refer="ungradable") == {"ungradable"}
    assert verdicts(grader="B", refer="yes", amd="yes", glaucoma="no") == {REFER}
    assert verdicts(amd="no", glaucoma="no", date="2026-02-04") == {REFER}
    assert {"glaucoma", "amd"} & read_csv(clinic.state / "graded/labels.csv")[0].keys() == {"glaucoma"}
    assert verdicts(grader="b", date="2026-02-05") == {NO_REFERRAL}


def test_a_retyped_heading_keeps_its_grades_or_is_refused(clinic, tmp_path, capsys):
    assert clinic.run("audit", "--output", tmp_path / "audit") == 0
    image = read_csv(tmp_path / "audit/sheet.csv")[0]["image"]

    def verdicts(headings, cells):
        (tmp_path / "typed.csv").write_text(f"image,refer,{headings}\n{image},yes,{cells}\n", "utf-8")
        return clinic.run("verdicts", tmp_path / "typed.csv", "--grader", "A", "--date", "2026-02-03")

    assert verdicts("glaucoma,cataract,amd,DR", ",,,3") == 1
    assert "no column diabetic_retinopathy, but has dr" in capsys.readouterr().err
    assert verdicts("diabetic_retinopathy,Diabetic Retinopathy", "0,3") == 1
    assert "two columns for diabetic_retinopathy" in capsys.readouterr().err
    assert query(clinic.state, "SELECT * FROM verdicts") == []

    assert verdicts("Diabetic Retinopathy", "3") == 0
    assert verdicts("glaucoma,cataract,amd,diabetic_retinopathy,notes", ",,,3,hazy") == 0
    assert query(clinic.state, "SELECT labels FROM verdicts") == [('{"diabetic_retinopathy": 3}',)]


def test_label_studios_export_comes_back(clinic, tmp_path):
    """label_studio.json is one task of an export of Label Studio 1.23.2, with a skipped annotation too."""
    assert clinic.run("audit", "--output", tmp_path / "blind") == 0
    assert clinic.run("audit", "--output", tmp_path / "shown", "--again", 1, "--show-answers") == 0
    blind, shown = (read_json(tmp_path / name / "label_studio_tasks.json") for name in ("blind", "shown"))
    assert not any("predictions" in task for task in blind)
    referring = [task["predictions"][0]["result"][0]["value"]["choices"] == ["yes"] for task in shown]
    assert sum(referring) == 2
    assert (tmp_path / blind[0]["data"]["url"].partition("?d=")[2]).is_file()

    (recorded,) = read_json(Path(__file__).with_name("label_studio.json"))
    (tmp_path / "export.json").write_text(json.dumps([recorded | task for task in blind]))
    assert clinic.run("verdicts", tmp_path / "export.json") == 0
    stored = query(clinic.state, "SELECT count(*), grader, refer, labels, blind FROM verdicts")
    assert stored == [(len(blind), "Label Studio user 1", "yes", '{"amd": 1, "diabetic_retinopathy": 2}', 0)]
    assert clinic.run("verdicts", tmp_path / "blind/label_studio_tasks.json") == 1


def test_the_monthly_page_warns_of_a_fall_a_rise_and_another_camera(model, tmp_path):
    info, random = model.screener.model.info, np.random.default_rng(0)
    spread = np.array([row + [0] * (48 - len(row)) for row in info.reference.spread])
    usual, fewer, more, blurred = (40, 20, 340), (12, 20, 368), (90, 20, 290), (40, 70, 290)
    cameras = {"steady": [usual, (44, 17, 339)], "falling": [usual, fewer], "rising": [usual, more]}
    cameras |= {"dirty": [usual, blurred], "small": [usual, (0, 1, 9)], "<b>new": [(0, 0, 0), (0, 20, 380)]}
    with Record(tmp_path, create=True) as record:
        record.add_model(info)
        with record.transaction():
            for camera, months in cameras.items():
                for month, counts in enumerate(months, 1):
                    for number, decision in enumerate(np.repeat([REFER, RETAKE, NO_REFERRAL], counts)):
                        name = f"{camera}{month}_{number}"
                        facts = {"date": f"2026-0{month}-01", "camera": camera, "decision": decision, "model": info.id}
                        visit = record.insert("visits", patient=name, issuer="", visit="", **facts)
                        blank = dict.fromkeys(
                            ["source", "study", "instance", "filing", "filed_by_name", "other_exam", "arrived"], 0
                        )
                        row = record.insert("photos", visit=visit, file=name, name=name, **blank)
                        features = info.reference.centres[0] + spread @ random.normal(3 * ("new" in camera), 1, 48)
                        score = {"weights": info.weights_sha256, "score": "", "thumbnail": ""}
                        record.insert("scores", photo=row, features=features.tobytes(), **score)
        warned = {
            camera: [" ".join(text.split()[:4]) for month in months for text in month.warnings]
            for camera, months in months_by_camera(record).items()
        }
        write_monthly_page(record)
    assert warned == {
        "steady": [],
        "small": [],
        "falling": ["Referrals fell to 3.0%"],
        "rising": ["Referrals rose to 22.5%"],
        "dirty": ["Retakes rose to 17.5%"],
        "<b>new": ["Referrals fell to 0.0%", "The photos are unlike"],
    }
    page = (tmp_path / "monthly.html").read_text("utf-8")
    assert (page.partition("<main>")[0].count('class="notice"'), page.count("<svg"), "<b>new" in page) == (5, 30, False)
