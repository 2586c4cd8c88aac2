import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from monai_psscreen.cli import main
from monai_psscreen.metrics.referral import referral_needs
from monai_psscreen.metrics.scores import Scores, Visits
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.reports.scores_table import write_scores
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks
from tests.helpers import read_csv, screen

DR = "diabetic_retinopathy"


def evaluation(folder, logits, labels, *, weights=None):
    """The table of an evaluation in which each patient has one photo. ``logits`` are by task."""
    tasks, decisions, everyone = Tasks(DEFAULT_TASKS[name] for name in logits), Decisions(), np.arange(len(labels))
    outputs, names = np.column_stack(list(logits.values())), [f"p{number:03d}" for number in everyone]
    codes = np.stack([tasks.encode(label) for label in labels])
    scores = Scores.from_logits(
        outputs, codes, tasks=tasks, decisions=decisions, datasets=["a"] * len(names), groups={"a": "g"}, patients=names
    )
    needs = referral_needs(labels, everyone, tasks, decisions.rule(tasks))
    visits = Visits(np.full(len(names), "", object), needs, decisions.refers(tasks, outputs).astype(int))
    write_scores(folder / "scores.csv", replace(scores, visits=visits, weights=weights), names, model_id="m")
    return folder


@pytest.fixture
def compare(capsys):
    def compare(*folders):
        capsys.readouterr()
        assert main(["compare", *map(str, folders)]) == 0
        text = capsys.readouterr().out
        assert main(["compare", *map(str, folders), "--json"]) == 0
        return text, json.loads(capsys.readouterr().out)

    return compare


def test_a_lower_sensitivity_is_plain_although_the_auc_is_higher(compare, tmp_path):
    labels = [{"amd": 1}] * 100 + [{"amd": 0}] * 100
    first = evaluation(tmp_path / "a", {"amd": np.repeat([1, -3, 2, -1], [93, 7, 20, 80])}, labels)
    second = evaluation(tmp_path / "b", {"amd": np.repeat([1, -1, -2], [88, 12, 100])}, labels)
    text, result = compare(first, second)
    assert text.splitlines()[:2] == [
        "a: of 100 visits that need referral, the first model sends home 7.0% and the second 12.0%.",
        "The second model has a LOWER SENSITIVITY, so it misses more cases:",
    ]
    assert re.search(r"a referral: 0.930 falls to 0.880 .*, although its mAUC is higher \(0.744 to 1.000\)", text)
    assert re.search(r"a referral specificity +100 +0.800 +1.000 +\+0.200 .* better", text)
    assert "From refer to no referral (a, needs referral), 5: p088, p089, p090, p091, p092\n" in text
    sensitivity = result["screening"]["a"]["referral"]["sensitivity"]
    assert sensitivity["interval"][0] < sensitivity["difference"] == pytest.approx(-0.05)
    assert len(result["changed"]) == 25
    assert "No sensitivity is lower" in compare(second, first)[0]


def test_agreement_on_a_few_cases_does_not_rule_out_a_loss(compare, tmp_path):
    labels, logits = [{"amd": 1}] * 10 + [{"amd": 0}] * 10, np.repeat([1, -1], 10)
    first, second = (evaluation(tmp_path / str(scale), {"amd": scale * logits}, labels) for scale in (1, 2))
    assert "cannot rule out a loss in sensitivity of 0.308" in compare(first, second)[0]  # Clopper-Pearson, 0 of 10
    assert compare(first, first)[1]["screening"]["a"]["amd"]["sensitivity"]["interval"] == [0, 0]


def test_a_model_gains_nothing_by_lacking_a_disease(compare, tmp_path):
    labels = [{"amd": 1, "glaucoma": 0}, {"amd": 0, "glaucoma": 1}, {"amd": 0, "glaucoma": 0}]
    first = evaluation(tmp_path / "a", {"amd": [1, -1, -1], "glaucoma": [-1, 1, -1]}, labels)
    second = evaluation(tmp_path / "b", {"amd": [1, -1, -1], "cataract": [-1, -1, -1]}, labels)
    text, result = compare(first, second)
    assert "Only the first model has glaucoma.\nOnly the second model has cataract." in text
    referral = result["screening"]["a"]["referral"]
    assert (referral["sensitivity"]["second"], referral["specificity"]["second"]) == (0.5, 1)


def test_yes_or_no_labels_of_a_graded_disease_are_compared(compare, tmp_path):
    labels, grades = [{DR: [1, 2, 3, 4]}] * 48 + [{DR: 0}] * 20, 9 * np.eye(5)
    first, second = (
        evaluation(tmp_path / str(found), {DR: grades[np.repeat([2, 0], [found, 68 - found])]}, labels)
        for found in (40, 8)
    )
    text, _ = compare(first, second)
    assert f"a {DR}>=1: 0.833 falls to 0.167" in text
    assert "of 48 visits that have a finding that may need referral, the first model sends home 16.7%" in text


def test_sampling_weights_count_and_must_agree(compare, tmp_path, capsys):
    labels, weights = [{"amd": 1}] * 3, np.array([1, 1, 8.0])
    first = evaluation(tmp_path / "a", {"amd": [1, 1, -1]}, labels, weights=weights)
    second = evaluation(tmp_path / "b", {"amd": [1, -1, 1]}, labels, weights=weights)
    sensitivity = compare(first, second)[1]["screening"]["a"]["referral"]["sensitivity"]
    assert (sensitivity["first"], sensitivity["second"]) == pytest.approx((0.2, 0.9))
    assert main(["compare", str(first), str(evaluation(tmp_path / "c", {"amd": [1, 1, 1]}, labels))]) == 1
    assert "different sampling weights" in capsys.readouterr().err


@pytest.mark.parametrize("patients", [{"patient_from_name": r"(\d+)_"}, {}])
def test_two_screenings_need_no_labels(patients, learnt, compare, tmp_path, capsys):
    shutil.copytree(learnt.root / "models", tmp_path / "models")
    (tmp_path / "photos").mkdir()
    for photo in (learnt.root / "data/new_clinic/photos").glob("00[0-3]_*"):
        shutil.copy(photo, tmp_path / "photos")
    decided = []
    for name, margin in (("first", -50), ("second", 50)):
        model = StoredModel(tmp_path)
        model.update(model.info.model_copy(update={"referral_margin": margin}))
        screen(tmp_path, tmp_path / "photos", tmp_path / name, **patients)
        table, key = ("patients.csv", "patient") if patients else ("predictions.csv", "image")
        decided.append({row[key]: row["decision"] for row in read_csv(tmp_path / name / table)})
    text, result = compare(tmp_path / "first", tmp_path / "second")
    changed = {row["patient"]: (row["first"], row["second"]) for row in result["changed"]}
    assert changed == {name: (decided[0][name], decided[1][name]) for name in decided[0]}
    assert all(name in text for name in changed) and "sensitivity" not in text
    assert result["screening"]["all"]["referral"]["referred"]["difference"] == -1

    assert main(["compare", str(tmp_path / "first"), str(learnt.root / "eval")]) == 1
    assert "Give folders of one kind" in capsys.readouterr().err
    screen(tmp_path, tmp_path / "photos", tmp_path / "other", patient_from_name=r"(\d)\d+_")
    assert main(["compare", str(tmp_path / "first"), str(tmp_path / "other")]) == 1
    assert "different visits" in capsys.readouterr().err
