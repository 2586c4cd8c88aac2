"""A user's own network, from the bundle's scripts folder: here the recommended one with a third view."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from monai import bundle as zoo

from monai_psscreen import InputError, Screener
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import prepare_photo
from tests.helpers import evaluate, fundus, probabilities, read_json, run, same_weights, screen, weights

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")

SCRIPT = """
import torch

from monai_psscreen.networks import CloseUp, TwoViewNet


class MaculaView(CloseUp):
    name = "macula"
    width = 0.4

    def locate(self, photos):
        count = photos.shape[0]
        return photos.new_zeros(count, 2), (photos.mean((1, 2, 3)) > 0.1).float()


class ThreeViewNet(TwoViewNet):
    close_ups = (*TwoViewNet.close_ups, MaculaView)
"""
OVERLAY = {
    "network_def#_target_": "scripts.macula.ThreeViewNet",
    "network_def#macula_outputs": "$@tasks.outputs_of(['amd'])",
}


def forget_scripts():
    for name in [name for name in sys.modules if name.partition(".")[0] == "scripts"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    forget_scripts()
    yield
    forget_scripts()


@pytest.fixture(scope="module")
def settings(tiny):
    return tiny | {"backbone": "test_vit", "image_size": 96, "cached_views": 2, "epochs": 1, "stages": 1}


def train(root, **settings):
    run(*(root / "configs" / name for name in ("train", "robust", "macula")), bundle_root=root, **settings)


@pytest.fixture(scope="module")
def three_views(tmp_path_factory, settings):
    root = tmp_path_factory.mktemp("three_views")
    assert main(["init", str(root)]) == 0
    (root / "scripts").mkdir()
    (root / "scripts/macula.py").write_text(SCRIPT)
    (root / "configs/macula.json").write_text(json.dumps(OVERLAY))
    forget_scripts()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        train(root, **settings)
    return root


def test_a_third_view_is_trained_and_read_for_its_task_alone(three_views, sites):
    model = StoredModel(three_views)
    network, amd = model.load_network(), model.tasks.outputs("amd").start
    assert [view.name for view in network.views()] == ["whole", "disc", "macula"]
    assert network.disc[1].whole.weight[amd].any()  # It starts at zero.
    features = network.forward_features(torch.rand(2, 3, 96, 96))
    changed = network.forward_head(features | {"macula": features["macula"].flip(0)}) != network.forward_head(features)
    assert changed.any(0).nonzero().flatten().tolist() == [amd]

    screener, photo = Screener.from_bundle(three_views), sites.photos / "000_left.jpg"
    left, top, side, _ = prepare_photo(photo, size=96).geometry.window
    for method in ("attention", "gradcam"):
        down, across = np.nonzero(screener.heatmaps(photo, method=method)["amd"] > 0.5)
        assert max(abs(across - left - side / 2).max(), abs(down - top - side / 2).max()) < 0.3 * side


def test_it_is_evaluated_screened_packed_and_scripted(three_views, sites, tmp_path):
    assert evaluate(three_views, tmp_path / "eval", datasets=sites.datasets)["datasets"]["new_clinic"]["amd"]
    photos = shutil.copytree(sites.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("00[2-9]*", "01*"))
    rows = screen(three_views, photos, tmp_path / "results")
    assert {float(row["macula_confidence"]) for row in rows.values()} == {1}
    assert main(["pack", "--bundle", str(three_views), "--output", str(tmp_path / "packed")]) == 0
    forget_scripts()
    assert screen(tmp_path / "packed", photos, tmp_path / "again") == rows
    forget_scripts()
    network, image = zoo.load("packed", bundle_dir=tmp_path, device="cpu").eval(), torch.rand(1, 3, 96, 96)
    assert same_weights(network.state_dict(), weights(three_views))
    torch.testing.assert_close(torch.jit.script(network)(image), network(image))


def test_each_bundle_gets_its_own_script_and_an_edited_view_is_cached_anew(three_views, settings, sites, tmp_path):
    root = shutil.copytree(three_views, tmp_path / "moved", ignore=shutil.ignore_patterns("__pycache__"))
    (root / "scripts/macula.py").write_text(SCRIPT.replace("new_zeros(count, 2)", "new_ones(count, 2) / 4"))
    photo = sites.photos / "000_left.jpg"
    first, second = (Screener.from_bundle(each).predict(photo).iloc[0] for each in (three_views, root))
    assert (probabilities(first) != probabilities(second)).sum() == 1
    cached = len(list(root.glob("cache/*/*/*.f16")))
    train(root, **settings | {"finetune": root, "force": True})
    assert len(list(root.glob("cache/*/*/*.f16"))) == cached + cached // 3


def test_two_close_ups_cannot_share_an_output(three_views):
    network = StoredModel(three_views).load_network()
    with pytest.raises(InputError, match="have no close-up yet"):
        type(network)(**network.arguments | {"macula_outputs": network.arguments["disc_outputs"]})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scripts.macula.MaculaView", "must subclass ScreeningNetwork"),
        ("scripts.macula.torch.load", "the bundle has no"),
        ("scripts.elsewhere.Net", "the bundle has no"),
        ("models.beside.Net", "network.name"),
        ("monai_psscreen.networks.TwoViewNet", "network.name"),
    ],
)
def test_a_model_file_can_name_nothing_else(name, message, three_views, tmp_path):
    root = shutil.copytree(three_views, tmp_path / "copy", ignore=shutil.ignore_patterns("cache", "runs"))
    (root / "models/beside.py").write_text("raise SystemExit")
    info = read_json(root / "models/model.json")
    info["network"]["name"] = name
    (root / "models/model.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match=message):
        StoredModel(root).info.network_config()


def test_a_models_folder_alone_borrows_no_script_that_is_imported(three_views, tmp_path):
    StoredModel(three_views).load_network()
    shutil.copytree(three_views / "models", tmp_path / "models")
    with pytest.raises(InputError, match=r"the bundle has no .*macula\.py"):
        StoredModel(tmp_path).load_network()


def test_a_task_is_not_judged_where_its_view_misses_its_landmark(three_views):
    found, missed = Screener.from_bundle(three_views).predict([fundus(), fundus() // 4]).to_dict("records")
    assert (found["macula_confidence"], missed["macula_confidence"]) == (1, 0)
    assert np.isfinite([found["amd_probability"], missed["cataract_probability"]]).all()
    assert np.isnan(missed["amd_probability"]) and missed["decision"] != "no referral"
