"""The last release to write version 1 of model.json and state.pt. It was recorded on the data of the one before."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from monai_psscreen.cli import main
from monai_psscreen.decisions import Decisions
from monai_psscreen.store import StoredModel
from tests.helpers import read_csv, read_json, run, weights
from tests.release.record import MODELS

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def release(text_encoder, tmp_path, monkeypatch):
    folder = shutil.copytree(HERE / "ce7ef10", tmp_path / "release")
    (folder / "text_encoder").symlink_to(text_encoder)
    shutil.copytree(HERE / "819291d/data", folder / "data")
    shutil.copy(HERE / "819291d/datasets.yaml", folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("name", ["psscreen", "robust", "calibrated"])
def test_a_model_decides_as_it_did_with_its_own_configs_once_it_is_written_anew(name, release):
    model = StoredModel(name)
    model.update(model.info)
    assert read_json(release / name / "models/model.json")["format_version"] == 2
    photos = {"dataset_dir": "data/new_clinic/photos", "patient_from_name": r"(\d+)_", "report": False}
    run(release / "bundle/configs/inference", bundle_root=name, output_dir="now", **photos)
    before, now = (read_csv(release / folder / "predictions.csv") for folder in (f"{name}/results", "now"))
    for old, new in zip(before, now, strict=True):
        judged = [column for column in old if new[column] and (column in model.tasks or "_probability" in column)]
        assert len(judged) >= 12
        np.testing.assert_allclose(*([float(row[column]) for column in judged] for row in (old, new)), atol=1e-5)
    before, now = (read_csv(release / folder / "patients.csv") for folder in (f"{name}/results", "now"))
    assert [row["decision"] for row in before] == [row["decision"] for row in now]


def test_a_stored_rule_and_margin_stay_and_reset_goes_back_to_training(release):
    path = release / "calibrated/models/model.json"
    path.write_text(path.read_text().replace('"referral_margin": 0.0', '"referral_margin": 0.5'))
    model = StoredModel("calibrated")
    assert (model.decisions.rule(model.tasks), model.decisions.referral_margin) == ({"amd": 1, "glaucoma": 1}, 0.5)
    assert main(["calibrate", "--bundle", "calibrated", "--reset"]) == 0
    assert StoredModel("calibrated").decisions == Decisions.default(model.tasks)
    assert StoredModel("calibrated").info.id == StoredModel("psscreen").info.id


def test_an_interrupted_run_resumes_with_its_own_configs(release):
    run(release / "bundle/configs/train", bundle_root="interrupted", resume=True, **MODELS["psscreen"][1])
    torch.testing.assert_close(weights(release / "interrupted"), weights(release / "psscreen"), atol=1e-3, rtol=1e-3)


def test_its_configs_take_the_settings_that_came_later(release):
    flags = MODELS["psscreen"][1] | {"bundle_root": "new", "epochs": 1, "fit_thresholds": True, "sensitivity": 0.6}
    run(release / "bundle/configs/train", **flags)
    assert set(StoredModel("new").info.origin.calibration.sensitivity.values()) == {0.6}
