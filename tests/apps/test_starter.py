"""The trained model that ships with the package."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

from monai_psscreen import Screener
from monai_psscreen.apps.starter import backbone_file, shipped_policy
from monai_psscreen.cli import main
from monai_psscreen.model_info import read_info
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import read_photo
from tests.helpers import CONFIGS, read_csv, read_json, run, same_weights, screen, weights, write_datasets

DR = "diabetic_retinopathy"


@pytest.fixture(scope="module")
def starter(hub, tmp_path_factory):
    root = tmp_path_factory.mktemp("starter")
    assert main(["init", str(root), "--model", "starter"]) == 0
    return root


@pytest.fixture(scope="module")
def graded(shared):
    """EyePACS photos, which the starter has not seen, by grade."""
    folder, by_grade = shared / "data/sites/eyepacs", {}
    for row in read_csv(folder / "labels.csv"):
        by_grade.setdefault(int(row[DR]), []).append(folder / "images" / row["image"])
    return by_grade


def test_only_the_head_ships_and_all_its_data_is_open(starter):
    assert sum(path.stat().st_size for path in (CONFIGS.parent / "starter").iterdir()) < 10e6
    origin = StoredModel(starter).info.origin
    assert (
        origin.weights_licence == "CC BY-SA 4.0" and origin.weights_licence in (starter / "docs/README.md").read_text()
    )
    assert {facts.licence for facts in origin.datasets.values()} <= {"CC BY-SA 4.0", "CC BY 4.0", "ODC-By 1.0"}


def test_without_a_network_it_says_what_to_fetch_and_takes_only_that_file(starter, tmp_path, capsys, monkeypatch):
    backbone = shutil.copy(backbone_file(None), tmp_path / "backbone.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    init = ["init", str(tmp_path / "new"), "--model", "starter"]

    assert main(init) == 1 and not (tmp_path / "new").exists()
    assert re.search(r"dinov2-small/resolve/\w{40}/model.safetensors.*--pretrained", capsys.readouterr().err)

    (tmp_path / "other.safetensors").write_bytes(b"other weights")
    assert main([*init, f"--pretrained={tmp_path}/other.safetensors"]) == 1
    assert "SHA-256" in capsys.readouterr().err

    assert main([*init, f"--pretrained={backbone}"]) == 0
    assert same_weights(weights(tmp_path / "new"), weights(starter))


@pytest.mark.slow
def test_it_screens_camera_originals(shared, starter, tmp_path):
    rows = screen(starter, shared / "data/photos/full-size", tmp_path, report=True)
    assert len(rows) == 20 and {row["status"] for row in rows.values()} == {"ok"}
    assert rows["hrf_01_h.jpg"][DR] == "0" and not rows["hrf_01_h.jpg"]["message"]
    assert read_json(tmp_path / "summary.json")["site_shift"]["differs"] is True


@pytest.mark.slow
def test_it_tells_severe_retinopathy_from_none_and_clears_no_eye_in_shadow(starter, graded):
    screener, healthy, severe = Screener.from_bundle(starter), graded[0][:15], (graded[3] + graded[4])[:15]
    table = screener.predict(healthy + severe)
    assert roc_auc_score([1] * 15 + [0] * 15, table[f"{DR}_probability_0"]) > 0.9
    referable = table[DR] >= 2
    assert referable[:15].mean() <= 0.2 and referable[15:].mean() > 0.5
    shadowed = [np.array(read_photo(path)) for path in severe[:6]]
    for pixels in shadowed:
        pixels[: int(0.65 * len(pixels))] //= 12
    assert all(screener.predict(list(map(Image.fromarray, shadowed)))["message"])


@pytest.mark.slow
def test_it_calibrates_fine_tunes_exports_and_packs(starter, graded, tmp_path):
    root, photos = shutil.copytree(starter, tmp_path / "own"), tmp_path / "photos"
    photos.mkdir()
    for index, path in enumerate(graded[0][:12] + graded[2][:12]):
        shutil.copy(path, photos / f"{2 * (index >= 12)}_{index}{path.suffix}")
    assert main(["calibrate", "--bundle", str(root), "--photos", str(photos), "--rate", f"{DR}:0.25"]) == 0
    assert StoredModel(root).decisions.thresholds[DR] != StoredModel(starter).decisions.thresholds[DR]

    entry = {"name": "own", "images": photos, "from_name": r"(?P<grade>\d)_", "labels": {DR: "grade"}}
    recipe = {"datasets": write_datasets(root / "datasets.yaml", entry), "epochs": 1, "steps_per_epoch": 2}
    run("train", "quick", "robust", bundle_root=root, finetune=starter, cached_views=1, **recipe)
    assert list(StoredModel(root).tasks) == list(StoredModel(starter).tasks)
    assert not same_weights(weights(root), weights(starter))

    assert main(["export", "--bundle", str(root)]) == 0
    photo = graded[2][0]
    screeners = [Screener.from_bundle(root, precision="float32", runtime=runtime) for runtime in ("torch", "onnx")]
    tables = [screener.predict(photo) for screener in screeners]
    np.testing.assert_allclose(*(table.filter(like="_probability") for table in tables), atol=2e-3)

    assert main(["pack", "--bundle", str(root), "--output", str(tmp_path / "packed")]) == 0
    assert "license: cc-by-sa-4.0" in (tmp_path / "packed/README.md").read_text()


def test_it_refuses_to_be_evaluated_on_its_own_training_photos(shared, starter, tmp_path, capsys):
    folder = shared / "data/clinics/deepdrid"
    name = next(row["image"] for row in read_csv(folder / "labels.csv") if row["split"] == "train")
    (tmp_path / "photos/0").mkdir(parents=True)
    ImageOps.mirror(Image.open(folder / "images" / name)).save(tmp_path / "photos/0/copy.png")
    entry = {"name": "own", "images": "photos", "split": "test", "labels": {"glaucoma": "folder"}}
    datasets = write_datasets(tmp_path / "datasets.yaml", entry)
    assert main(["evaluate", "--bundle", str(starter), "--datasets", str(datasets), "--output", str(tmp_path)]) == 1
    assert "trained on 1 of these" in capsys.readouterr().err


def test_the_first_starter_can_still_get_its_policy_back():
    first = read_info(CONFIGS.parent / "starter/first_model.json")
    calibrated = first.with_decisions(Decisions(thresholds={DR: 0.1}), None).model_copy(update={"as_trained": None})
    assert shipped_policy(calibrated).decisions == first.decisions != calibrated.decisions
    assert shipped_policy(read_info(CONFIGS.parent / "starter/model.json")) is None
