"""The commands that need a model that has learnt something."""

import json
import shutil

import numpy as np
import onnx
import pytest

from monai_psscreen import InputError
from monai_psscreen.apps import export
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from tests.helpers import evaluate, probabilities, read_csv, read_json, screen


@pytest.fixture
def model(learnt, tmp_path):
    for name in ("models", "runs"):
        shutil.copytree(learnt.root / name, tmp_path / "model" / name)
    return tmp_path / "model"


def test_calibrate_then_compare_then_reset(learnt, model, tmp_path, capsys):
    datasets, before = learnt.root / "datasets.yaml", read_json(model / "models/model.json")
    line = ["calibrate", "--bundle", str(model), "--datasets", str(datasets)]
    assert main([*line, "--split", "train"]) == 1
    assert main([*line, "--split", "test", "--sensitivity", "0.7", "--force"]) == 0
    metrics = evaluate(model, tmp_path / "eval", datasets=datasets)
    assert (
        metrics["decisions"]["thresholds"]
        == read_json(model / "models/model.json")["thresholds"]
        != before["thresholds"]
    )
    rows = read_csv(tmp_path / "eval/scores.csv")
    for task, grade in (("glaucoma", 1), ("amd", 1), ("diabetic_retinopathy", 2)):
        found = [int(row[task]) >= grade for row in rows if int(row[f"{task}_label"] or 0) >= grade]
        assert 0.7 <= np.mean(found) < 0.9, task

    capsys.readouterr()
    assert main(["compare", str(learnt.root / "eval"), str(tmp_path / "eval"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["groups"]["unseen"]["mF"]
    assert result["first"] == pytest.approx(read_json(learnt.root / "eval/metrics.json")["groups"]["unseen"]["mF"])
    assert result["second"] == pytest.approx(metrics["groups"]["unseen"]["mF"])
    assert result["interval"][0] < result["second"] - result["first"] < result["interval"][1]
    there, back = (
        [str(learnt.root / "eval"), str(tmp_path / "eval")],
        [str(tmp_path / "eval"), str(learnt.root / "eval")],
    )
    assert main(["compare", *there, "--also", *back, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["groups"]["unseen"]["mF"]["interval"] == [0, 0]
    assert main(["compare", str(tmp_path / "eval"), str(tmp_path / "eval")]) == 0
    assert "+0.000 to +0.000" in capsys.readouterr().out
    evaluate(model, tmp_path / "valid", datasets=datasets, split="valid")
    assert main(["compare", str(tmp_path / "eval"), str(tmp_path / "valid")]) == 1

    assert main([*line[:3], "--reset"]) == 0
    assert read_json(model / "models/model.json") == before


def once(function):
    """Every call gives the first one's result."""
    results = []

    def call(*arguments):
        if not results:
            results.append(function(*arguments))
        return results[0]

    return call


@pytest.mark.slow
def test_export(learnt, model, trained, tmp_path, monkeypatch, capsys):
    photos = learnt.root / "data/new_clinic/photos"
    with pytest.raises(InputError, match="psscreen export"):
        screen(model, photos, tmp_path / "none", runtime="onnx")
    line = ["export", "--bundle", str(model), "--photos", str(learnt.root / "data/north/photos")]
    monkeypatch.setattr(export, "_to_onnx", once(export._to_onnx))
    assert main(line) == 1 and "it takes 120" in capsys.readouterr().err
    monkeypatch.setattr(export, "_MIN_PHOTOS", 10)
    with monkeypatch.context() as coarse:
        coarse.setattr("monai_psscreen.apps.quantization._WEIGHT_LEVELS", 0.6)
        assert main(line) == 1 and "of the referrals changed" in capsys.readouterr().err
    assert [path.name for path in model.glob("models/*.onnx")] == ["model.onnx"]
    # So small a model has many photos near its cut-offs.
    monkeypatch.setattr("monai_psscreen.metrics.agreement.MAX_CHANGED", 0.1)
    assert main(line) == 0
    moved = read_json(model / "models/export.json")
    assert moved["onnx"]["largest"] < 1e-4 < moved["onnx-int8"]["largest"]
    assert b"site-packages" not in (model / "models/model.onnx").read_bytes()

    exact = read_csv(learnt.root / "results/predictions.csv")
    for runtime, tolerance in (("onnx", 1e-4), ("onnx-int8", 0.02)):
        rows = screen(model, photos, tmp_path / runtime, runtime=runtime, report=True, heatmaps=2, batch_size=3)
        assert np.mean([abs(probabilities(rows[row["image"]]) - probabilities(row)) for row in exact]) < tolerance

    graph = onnx.load(model / "models/model.int8.onnx")
    facts = {entry.key: entry.value for entry in graph.metadata_props}
    # A cut-off that lies between the two logits of a photo changes its decision.
    logits, stored = np.array(json.loads(facts["compared_logits"])), StoredModel(model)
    between = np.mean([stored.decisions.worst_margin(stored.tasks, each)[0] for each in logits])
    stored.update(stored.info.model_copy(update={"referral_margin": float(between)}))
    monkeypatch.setattr("monai_psscreen.metrics.agreement.MAX_CHANGED", 0.01)
    with pytest.raises(InputError, match="present cut-offs"):
        screen(model, photos, tmp_path / "moved", runtime="onnx-int8")
    onnx.helper.set_model_props(graph, {"weights_sha256": facts["weights_sha256"]})
    onnx.save(graph, model / "models/model.int8.onnx")
    with pytest.raises(InputError, match="without a check"):
        screen(model, photos, tmp_path / "unchecked", runtime="onnx-int8")

    shutil.copytree(trained / "models", model / "models", dirs_exist_ok=True)
    with pytest.raises(InputError, match="exported from other weights"):
        screen(model, photos, tmp_path / "stale", runtime="onnx")
