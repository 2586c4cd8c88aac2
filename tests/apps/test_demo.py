"""The demo, and the commands that need a model that has learnt something."""

import json
import shutil

import numpy as np
import pytest

from monai_psscreen import InputError, Screener
from monai_psscreen.cli import main
from tests.helpers import evaluate, probabilities, read_csv, read_json, screen


@pytest.fixture
def model(demo, tmp_path):
    for name in ("models", "runs"):
        shutil.copytree(demo.root / name, tmp_path / "model" / name)
    return tmp_path / "model"


def test_the_demo_generalises_and_says_what_it_is(demo):
    assert read_json(demo.root / "eval/metrics.json")["groups"]["unseen"]["mAUC"] >= 0.85
    assert demo.output.count("$ python -m monai.bundle run") == 3
    assert "for illustration" in demo.output
    assert len(read_csv(demo.root / "results/patients.csv")) == 70


@pytest.mark.parametrize("method", ["attention", "gradcam"])
def test_heatmaps_peak_on_the_lesion_of_a_wide_original(demo, method):
    screener, site = Screener.from_bundle(demo.root), demo.root / "data/new_clinic"
    decisions = {row["image"]: row for row in read_csv(demo.root / "results/predictions.csv")}
    hits = []
    for lesion in read_csv(site / "lesions.csv"):
        if decisions[lesion["image"]][lesion["task"]] != "0":
            heat = screener.heatmaps(site / "photos" / lesion["image"], method=method)[lesion["task"]]
            assert heat.shape == (320, 560)
            row, column = np.unravel_index(heat.argmax(), heat.shape)
            hits.append(np.hypot(column - int(lesion["x"]), row - int(lesion["y"])) <= 1.5 * int(lesion["radius"]))
    print(f"{method}: {sum(hits)} of {len(hits)} peaks are on or beside the lesion")
    assert len(hits) > 50
    assert np.mean(hits) >= 0.8


def test_calibrate_then_compare_then_reset(demo, model, tmp_path, capsys):
    datasets, before = demo.root / "datasets.yaml", read_json(model / "models/model.json")
    line = ["calibrate", "--bundle", str(model), "--datasets", str(datasets)]
    assert main([*line, "--split", "train"]) == 1
    assert main([*line, "--split", "test", "--sensitivity", "0.7"]) == 0
    metrics = evaluate(model, tmp_path / "eval", datasets=datasets)
    assert (
        metrics["decisions"]["thresholds"]
        == read_json(model / "models/model.json")["thresholds"]
        != before["thresholds"]
    )
    rows = read_csv(tmp_path / "eval/scores.csv")
    for task, grade in (("glaucoma", 1), ("amd", 1), ("diabetic_retinopathy", 2)):
        found = [int(row[task]) >= grade for row in rows if int(row[f"{task}_label"] or 0) >= grade]
        assert np.mean(found) == pytest.approx(0.7, abs=0.04), task

    capsys.readouterr()
    assert main(["compare", str(demo.root / "eval"), str(tmp_path / "eval"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["groups"]["unseen"]["mF"]
    assert result["first"] == pytest.approx(read_json(demo.root / "eval/metrics.json")["groups"]["unseen"]["mF"])
    assert result["second"] == pytest.approx(metrics["groups"]["unseen"]["mF"])
    assert result["interval"][0] < result["second"] - result["first"] < result["interval"][1]
    there, back = [str(demo.root / "eval"), str(tmp_path / "eval")], [str(tmp_path / "eval"), str(demo.root / "eval")]
    assert main(["compare", *there, "--also", *back, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["groups"]["unseen"]["mF"]["interval"] == [0, 0]
    assert main(["compare", str(tmp_path / "eval"), str(tmp_path / "eval")]) == 0
    assert "+0.000 to +0.000" in capsys.readouterr().out
    evaluate(model, tmp_path / "valid", datasets=datasets, split="valid")
    assert main(["compare", str(tmp_path / "eval"), str(tmp_path / "valid")]) == 1

    assert main([*line, "--reset"]) == 0
    assert read_json(model / "models/model.json") == before


def test_export(demo, model, trained, tmp_path):
    photos = demo.root / "data/new_clinic/photos"
    with pytest.raises(InputError, match="psscreen export"):
        screen(model, photos, tmp_path / "none", runtime="onnx")
    assert main(["export", "--bundle", str(model), "--photos", str(demo.root / "data/north/photos")]) == 0
    moved = read_json(model / "models/export.json")
    assert moved["onnx"]["largest"] < 1e-4 < moved["onnx-int8"]["largest"]
    assert b"site-packages" not in (model / "models/model.onnx").read_bytes()

    exact = read_csv(demo.root / "results/predictions.csv")
    for runtime, tolerance in (("onnx", 1e-4), ("onnx-int8", 0.02)):
        rows = screen(model, photos, tmp_path / runtime, runtime=runtime, report=True, heatmaps=2, batch_size=3)
        assert np.mean([abs(probabilities(rows[row["image"]]) - probabilities(row)) for row in exact]) < tolerance

    shutil.copytree(trained / "models", model / "models", dirs_exist_ok=True)
    with pytest.raises(InputError, match="exported from other weights"):
        screen(model, photos, tmp_path / "stale", runtime="onnx")
