"""An evaluation decides as screening does, and says what its figures rest on."""

import re
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.model_info import CalibrationInfo
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.reports.model_card import write_model_card
from monai_psscreen.store import StoredModel
from tests.helpers import evaluate, read_csv, read_json, screen, write_datasets
from tests.photo_formats import dicom


def decided(rows, column):
    return {(row["patient"].casefold(), row.get("visit", row.get("referral_visit"))): row[column] for row in rows}


@pytest.mark.parametrize("one_eye", [False, True])
def test_each_visit_gets_the_decision_of_screening(one_eye, clinic, choosy, tmp_path):
    metrics = evaluate(choosy, tmp_path / "eval", datasets=clinic.datasets, one_eye=one_eye, allow_seen=True)
    screen(choosy, clinic.photos, tmp_path / "results", patient_table=clinic.table, one_eye=one_eye)
    scores, expected = read_csv(tmp_path / "eval/scores.csv"), read_csv(tmp_path / "results/patients.csv")
    assert decided(scores, "referral") == decided(expected, "decision")
    decisions = metrics["flow"]["clinic"]["decisions"]
    assert decisions == read_json(tmp_path / "results/summary.json")["patients"] and all(decisions.values())
    assert any("because an eye was not seen" in note for note in metrics["notes"]) != one_eye

    needs, referral = decided(scores, "referral_needed"), metrics["screening"]["clinic"]["referral"]
    diseased = Counter(decision for key, decision in decided(expected, "decision").items() if needs[key] == "yes")
    assert diseased["retake"] and referral["missed"] == diseased["no referral"] > 0
    assert referral["sensitivity"] == pytest.approx(diseased["refer"] / diseased.total())
    assert referral["sent_home"] == pytest.approx(diseased["no referral"] / diseased.total())
    assert referral["left_out"] == len(expected) - referral["n"] > 0
    assert metrics["flow"]["clinic"]["ungradable"] == pytest.approx(np.mean([bool(row["message"]) for row in scores]))


def test_warnings_are_counted_by_cause_and_not_by_measurement(choosy, sites, tmp_path):
    for label, photo in enumerate(sorted(sites.photos.iterdir())[:2]):
        (tmp_path / f"photos/{label}").mkdir(parents=True)
        ImageOps.contain(Image.open(photo), (90 + 10 * label,) * 2).save(tmp_path / f"photos/{label}/{label}.png")
    entry = {"name": "small", "images": "photos", "split": "test", "labels": {"amd": "folder"}}
    metrics = evaluate(choosy, tmp_path / "eval", datasets=write_datasets(tmp_path / "d.yaml", entry), allow_seen=True)
    assert len({row["message"] for row in read_csv(tmp_path / "eval/scores.csv")}) == 2
    assert metrics["flow"]["small"]["photo_warnings"] == {"too small": 2}


def test_dicom_gives_visits_sex_and_age(choosy, sites, tmp_path):
    (tmp_path / "photos").mkdir()
    people = [("F", {"PatientAge": "045Y"}), ("M", {"PatientBirthDate": "19560302"}), ("F", {})]
    for number, photo in enumerate(sorted(sites.photos.iterdir())[:8]):
        sex, age = people[number // 2 % 3]
        tags = {"PatientID": f"P{number // 2 % 3}", "StudyInstanceUID": f"1.2.{number // 2}", "StudyDate": "20260301"}
        tags |= {"ImageLaterality": "LR"[number % 2], "PatientSex": sex, **age}
        dicom(np.array(Image.open(photo)), tmp_path / "photos", name=f"{number}.dcm", **tags)
    (tmp_path / "l.csv").write_text("image,amd\n" + "".join(f"{number}.dcm,{number % 2}\n" for number in range(8)))
    entry = {"name": "a", "images": "photos", "table": "l.csv", "labels": {"amd": "amd"}, "split": "test"}
    datasets = write_datasets(tmp_path / "d.yaml", entry | {"subgroups": ["Sex"]})
    metrics = evaluate(choosy, tmp_path / "eval", datasets=datasets, allow_seen=True)
    screen(choosy, tmp_path / "photos", tmp_path / "results")
    expected = decided(read_csv(tmp_path / "results/patients.csv"), "decision")
    assert decided(read_csv(tmp_path / "eval/scores.csv"), "referral") == expected and len(expected) == 4
    assert {
        (column, value): part["counts"]["a"]["photos"]
        for column, by_value in metrics["subgroups"].items()
        for value, part in by_value.items()
    } == {("Sex", "F"): 6, ("Sex", "M"): 2} | {
        ("age", "40 to under 50"): 4,
        ("age", "60 to under 70"): 2,
        ("age", "(empty)"): 2,
    }


def test_a_weight_column_weights_the_shares_and_not_the_counts(clinic, choosy, tmp_path):
    datasets = write_datasets(tmp_path / "d.yaml", clinic.entry | {"weight": "weight"})
    row = evaluate(choosy, tmp_path, datasets=datasets, allow_seen=True)["screening"]["clinic"]["amd"]
    weights = {photo["image"]: float(photo["weight"]) for photo in read_csv(clinic.table)}
    well = [photo for photo in read_csv(tmp_path / "scores.csv") if photo["amd_label"] == "0"]
    cleared = [photo["amd"] == "0" for photo in well]
    expected = np.average(cleared, weights=[weights[photo["image"]] for photo in well])
    assert row["specificity"] == pytest.approx(expected) and expected != pytest.approx(np.mean(cleared))
    assert row["negatives"] == len(well)


@pytest.mark.parametrize(("cell", "weight"), [("12,5", 12.5), ("1,000", None), ("0", None), ("", None), ("-2", None)])
def test_a_weight_is_a_plain_positive_number(cell, weight, sites, tmp_path):
    (tmp_path / "l.csv").write_text(f"image;amd;w\n000_left.jpg;1;{cell}\n")
    entry = {"name": "a", "images": sites.photos, "table": "l.csv", "labels": {"amd": "amd"}, "weight": "w"}
    datasets = write_datasets(tmp_path / "d.yaml", entry)
    if weight:
        assert read_datasets(datasets).records[0].weight == weight
    else:
        with pytest.raises(InputError, match=f"how many photos the row stands for.*l.csv, row 2: '{cell}'"):
            read_datasets(datasets)


def test_the_card_gives_sensitivity_specificity_and_what_flatters_them(clinic, choosy, tmp_path):
    metrics = evaluate(choosy, tmp_path, datasets=clinic.datasets, allow_seen=True)
    write_model_card(tmp_path, StoredModel(choosy).info, [metrics], name="m", authors=None)
    card, row = (tmp_path / "README.md").read_text(), metrics["screening"]["clinic"]["referral"]
    assert re.search(rf"referral \| 7 \| 6 \| 1 \| {row['sensitivity']:.3f} \(.* \| {row['specificity']:.3f} \(", card)
    assert "- clinic: 1 of 7 diseased visits would be sent home, and 2 of all 14 get no result." in card
    assert f"- {metrics['cautions'][0]}" in card


def test_labelled_diseases_that_the_model_lacks_are_followed_home(clinic, choosy, tmp_path):
    datasets = write_datasets(
        tmp_path / "d.yaml", clinic.entry | {"labels": {"normal": "normal", "hypertensive_retinopathy": "amd"}}
    )
    (note, *_) = evaluate(choosy, tmp_path, datasets=datasets, allow_seen=True)["notes"]
    assert note.endswith("no output for it. Of the 7 visits that have it, 1 would be sent home.")


def test_a_warning_about_many_flags_asks_the_labels(clinic, choosy, tmp_path):
    shutil.copytree(choosy / "models", tmp_path / "models")
    model = StoredModel(tmp_path)
    expecting_few = CalibrationInfo(photos=100, positive_rates={"amd": 0.01, "cataract": 0.01})
    model.update(model.info.with_decisions(Decisions(thresholds={"amd": 1e-9, "cataract": 1e-9}), expecting_few))
    warnings = evaluate(tmp_path, tmp_path / "eval", datasets=clinic.datasets, allow_seen=True)["warnings"]["clinic"]
    text = " ".join(warnings)
    assert "expects 1%. The labels bear out 14 of 26 flags." in text
    assert "expects 1%. No label here says whether those flags are right." in text
    assert "labelled sample" not in text and "false alarms" not in text
