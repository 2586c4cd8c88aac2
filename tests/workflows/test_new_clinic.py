"""Bringing a model to another clinic: is the site like training, and what do calibrating and fine-tuning change?"""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen import Screener
from monai_psscreen.apps.demo import Site, draw_sites
from monai_psscreen.cli import main
from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.data.synthetic import Camera
from monai_psscreen.metrics.shift import Reference, fires_too_often, site_shift
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.predictions import OUTLYING, Predictions
from tests.helpers import evaluate, read_csv, read_json, run, screen, write_datasets

TASKS = "normal", "glaucoma", "cataract", "amd", "diabetic_retinopathy"
HOME, AWAY = Camera((200, 85, 40)), Camera((165, 115, 85))


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    sites = {"home": Site(HOME, TASKS, 50), "later": Site(HOME, TASKS, 15, True), "away": Site(AWAY, TASKS, 30, True)}
    draw_sites(folder, seed=2, sites=sites)
    return folder


@pytest.fixture(scope="module")
def settings(tiny, clinics):
    return tiny | {
        "backbone": "test_resnet",
        "datasets": clinics / "datasets.yaml",
        "steps_per_epoch": 25,
        "batch_size": 8,
    }


@pytest.fixture(scope="module")
def first(settings, tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    run("train", bundle_root=root, fit_thresholds=True, **settings | {"keep": "last", "learning_rate": 0.01})
    return root


@pytest.fixture
def model(first, tmp_path):
    return shutil.copytree(first, tmp_path / "model", ignore=shutil.ignore_patterns("cache"))


def away(clinics, path, labels, split, **top):
    folder = clinics / "data/away"
    entry = {"name": "away", "images": folder / "photos", "table": folder / "labels.csv", "patient": "patient"}
    return write_datasets(path, entry | {"labels": labels, "split": split}, **top)


def test_screening_and_evaluation_say_when_a_site_differs(first, clinics, tmp_path, caplog):
    screen(first, clinics / "data/later/photos", tmp_path / "later")
    assert read_json(tmp_path / "later/summary.json")["site_shift"]["differs"] is False
    assert "unlike" not in caplog.text

    rows = screen(
        first, clinics / "data/away/photos", tmp_path / "away", report=True, heatmaps=0, patient_from_name=r"(\d+)_"
    )
    summary, patients = read_json(tmp_path / "away/summary.json"), read_csv(tmp_path / "away/patients.csv")
    assert summary["site_shift"]["differs"] is True
    assert "unlike the model's training photos" in caplog.text
    assert "as those of another camera" in (tmp_path / "away/report.html").read_text()
    assert summary["positive_rate"]["amd"] == pytest.approx(
        np.mean([row["amd"] == "1" for row in rows.values()]), abs=1e-4
    )
    assert summary["referred"] == pytest.approx(np.mean([row["decision"] == "refer" for row in patients]), abs=1e-4)
    assert np.mean([bool(row["message"]) for row in rows.values()]) < 0.1

    metrics = evaluate(
        first, tmp_path / "eval", datasets=away(clinics, tmp_path / "d.yaml", {"glaucoma": "glaucoma"}, "test")
    )
    assert metrics["site_shift"]["away"]["differs"] is True
    assert metrics["positive_rate"]["away"] == summary["positive_rate"]


def test_too_few_photos_or_no_summary_cannot_tell(model, clinics, tmp_path, caplog):
    one = Screener.from_bundle(model).predict(clinics / "data/away/photos/000_left.jpg")
    assert one.attrs["summary"]["site_shift"]["differs"] is None
    stored = StoredModel(model)
    stored.update(stored.info.model_copy(update={"reference": None}))
    screen(model, clinics / "data/away/photos", tmp_path / "out")
    assert read_json(tmp_path / "out/summary.json")["site_shift"]["differs"] is None
    assert "holds no summary" in caplog.text


def test_an_exported_model_tells_too_and_keeps_its_two_outputs(model, clinics):
    import onnxruntime

    assert main(["export", "--bundle", str(model)]) == 0
    assert len(onnxruntime.InferenceSession(model / "models/model.onnx").get_outputs()) == 2
    exact, exported = (
        Screener.from_bundle(model, runtime=runtime)
        .predict(clinics / "data/away/photos")
        .attrs["summary"]["site_shift"]
        for runtime in ("torch", "onnx")
    )
    assert exported["distance"] == pytest.approx(exact["distance"], abs=0.05)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_any_mixture_of_the_training_sites_is_alike_and_a_moved_one_is_not(seed, share):
    random = np.random.default_rng(seed)
    centres, mixing = 5 * random.normal(size=(2, 12)), random.normal(size=(12, 12)) + 3 * np.eye(12)

    def draw(sites):
        return (centres[sites] + random.normal(size=(len(sites), 12))) @ mixing

    sites = np.arange(400) % 2
    reference = Reference.fit(draw(sites), sites.astype(str), {})
    photos = draw((random.random(30) < share).astype(int))
    assert site_shift(reference, photos).differs is False
    moved = photos + 40 * np.linalg.svd(np.diff(centres, axis=0))[2][-1] @ mixing
    assert site_shift(reference, moved).differs is True
    assert reference.outliers(moved).sum() <= 1  # which is then the only one from its camera
    photos[0] = moved[0]
    assert reference.outliers(photos).tolist() == [True] + [False] * 29


def test_a_small_dataset_gets_no_centre_of_its_own():
    pooled_features = np.random.default_rng(0).normal(size=(41, 4))
    assert len(Reference.fit(pooled_features, ["large"] * 40 + ["one photo"], {}).centres) == 1
    assert Reference.fit(pooled_features[:19], ["a"] * 19, {}) is None


def test_a_task_fires_too_often_only_beyond_chance():
    cases = {(0.9, 0.05, 100): True, (0.12, 0.05, 1000): False, (0.5, 0.05, 2): False, (0.99, 0.6, 100): True}
    assert {case: fires_too_often(*case) for case in cases} == cases


def test_an_outlying_photo_cannot_clear_a_patient_but_may_refer_one(first):
    model = StoredModel(first)
    usual = model.info.reference.centres[0]
    clear = np.array([50, -50, -50, -50, 50, -50, -50, -50, -50], np.float32)
    results = [PhotoResult(name=str(index), logits=clear, pooled_features=usual) for index in range(5)]
    results += [
        PhotoResult(name=name, logits=logits, pooled_features=np.add(usual, 1e3 * logits[0]).tolist())
        for name, logits in (("odd", clear), ("ill", -clear))
    ]
    predictions = Predictions(results, model, model.decisions)
    assert list(map(predictions.decision, (0, 5, 6))) == ["no referral", "retake", "refer"]
    assert results[-1].message == OUTLYING


def test_expected_rates_set_thresholds_without_labels_and_leave_the_rest(model, clinics, capsys):
    before, photos = StoredModel(model).decisions, clinics / "data/away/photos"
    line = ["calibrate", "--bundle", str(model), "--photos", str(photos), "--rate"]
    assert main([*line, "glaucoma:0.1", "diabetic_retinopathy:25%"]) == 0
    table, after = Screener.from_bundle(model).predict(photos), StoredModel(model).decisions
    assert (table["glaucoma"].mean(), (table["diabetic_retinopathy"] >= 2).mean()) == pytest.approx(
        (0.1, 0.25), abs=0.02
    )
    assert table["glaucoma_probability"].mean() == pytest.approx(0.1, abs=0.01)
    assert (after.thresholds["amd"], after.referral_margin) == (before.thresholds["amd"], before.referral_margin)
    assert table.attrs["summary"]["expected_rate"]["glaucoma"] == pytest.approx(0.1, abs=0.02)
    for slip, message in (
        (["glaucoma:5"], "less than 1"),
        (["glaucomma:0.1"], "Did you mean"),
        (["amd:0.001"], "needs 1000"),
        (["amd:0.1", "--sensitivity", "0.9"], "no effect"),
    ):
        assert main([*line, *slip]) == 1
        assert message in capsys.readouterr().err


def test_coarse_grades_get_the_figures_that_they_settle(model, clinics, tmp_path, capsys):
    coarse = {"column": "diabetic_retinopathy", "values": {grade: [1, 2, 3] for grade in (1, 2, 3)}}
    ill = {"column": "amd", "values": {0: "unknown"}}
    datasets = away(clinics, tmp_path / "d.yaml", {"diabetic_retinopathy": coarse, "amd": ill}, "valid")
    grades = np.array([int(row["diabetic_retinopathy"]) for row in read_csv(clinics / "data/away/labels.csv")])
    rows = evaluate(model, tmp_path / "eval", datasets=datasets, split="valid")["screening"]["away"]
    counted = {name: [row[key] for key in ("positives", "negatives", "left_out")] for name, row in rows.items()}
    assert counted["diabetic_retinopathy"] == [sum(grades == 4), sum(grades == 0), sum(grades % 4 > 0)]
    assert counted["diabetic_retinopathy>=1"] == [sum(grades > 0), sum(grades == 0), 0]
    assert (rows["amd"]["PPV"], rows["amd"]["NPV"]) == (None, None) and rows["amd"]["sensitivity"] is not None

    stored = StoredModel(model)
    stored.update(stored.info.model_copy(update={"referral_margin": 0.25}))
    assert main(["calibrate", "--bundle", str(model), "--datasets", str(datasets), "--force"]) == 0
    after, printed = StoredModel(model).decisions, capsys.readouterr().out
    assert after.threshold_grades["diabetic_retinopathy"] == 2
    assert (after.referral_margin, after.thresholds["amd"]) == (0, stored.info.thresholds["amd"])
    assert f"diabetic_retinopathy {sum(grades > 0)} {sum(grades == 0)} " in " ".join(printed.split())


def test_fine_tuning_keeps_what_it_is_not_taught_thresholds_included(first, settings, clinics, tmp_path):
    labels = {"cataract": "cataract", "right_eye": {"column": "eye", "values": {"left": 0, "right": 1}}}
    tuning = settings | {"datasets": away(clinics, tmp_path / "d.yaml", labels, "train", tasks={"right_eye": {}})}
    tuning |= {"finetune": first, "steps_per_epoch": 5, "weight_decay": 0.1, "force": True}
    tables = {"first": Screener.from_bundle(first).predict(clinics / "data/later/photos")}
    for keep in (True, False):
        run("train", bundle_root=tmp_path / str(keep), keep_tasks=keep, **tuning)
        tables[keep] = Screener.from_bundle(tmp_path / str(keep)).predict(clinics / "data/later/photos")
    kept = [column for column in tables["first"].columns if column.startswith(TASKS) and "cataract" not in column]
    np.testing.assert_allclose(tables[True][kept].astype(float), tables["first"][kept].astype(float), atol=1e-5)
    moved = {keep: StoredModel(tmp_path / str(keep)).info.origin.moved for keep in (True, False)}
    assert moved[True]["amd"] == {"probability": 0, "decisions_changed": 0}
    assert moved[True]["cataract"]["probability"] > 0 < moved[False]["amd"]["probability"]


def test_the_worklist_puts_planted_errors_first_and_never_replaces_a_sheet(first, clinics, tmp_path):
    rows = read_csv(clinics / "data/home/labels.csv")
    planted = {row["image"] for row in rows[:5]}
    lines = [
        f"{row['image']},{'' if index >= 80 else int(row['cataract']) ^ (row['image'] in planted)}"
        for index, row in enumerate(rows)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,cataract", *lines]))
    entry = {
        "name": "home",
        "images": clinics / "data/home/photos",
        "table": "labels.csv",
        "labels": {"cataract": "cataract"},
        "split": "train",
    }
    line = ["worklist", "--bundle", str(first), "--datasets", str(write_datasets(tmp_path / "d.yaml", entry))]
    line += ["--count", "8", "--output", str(tmp_path / "sheet.csv")]
    assert main(line) == 0
    sheet = read_csv(tmp_path / "sheet.csv")
    assert len(planted & {row["image"] for row in sheet[:8]}) >= 4
    assert {row["image"] for row in sheet[8:]} < {row["image"] for row in rows[80:]} and len(sheet) == 16
    assert main(line) == 1
