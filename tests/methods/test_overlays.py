import shutil
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from ignite.engine import Events
from monai import bundle as zoo

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from tests.helpers import (
    CONFIGS,
    DINOV2,
    least_auc,
    open_workflow,
    read_json,
    run,
    same_weights,
    screen,
    weights,
    write_datasets,
)

METHODS = sorted(path.stem for path in (CONFIGS / "methods").iterdir())
# The probe needs real features. BoostLU first takes unknown labels for negatives, and needs longer to see past them.
TO_LEARN = {"probe": DINOV2 | {"frozen_stages": "all"}, "boostlu": {"steps_per_epoch": 60}}
TO_LEARN["caldnr"] = {"steps_per_epoch": 40, "learning_rate": 0.005}  # unsteady at larger steps


@pytest.fixture(scope="module")
def trained_with(request, spots, tmp_path_factory):
    """Trains each method once. ``halfway`` is its bundle as a run killed in the second epoch would leave it."""

    @cache
    def train(method):
        if method == "probe":
            request.getfixturevalue("hub")
        folder = tmp_path_factory.mktemp(method)
        configs = ["train", "quick"] + ([f"methods/{method}"] if method in METHODS else [])
        settings, root, halfway = spots | TO_LEARN.get(method, {}), folder / "whole", folder / "halfway"
        trainer = open_workflow(*configs, bundle_root=root, **settings).parser.get_parsed_content("train#trainer")
        second_epoch = Events.ITERATION_COMPLETED(once=settings["steps_per_epoch"] + 2)
        trainer.add_event_handler(second_epoch, lambda: shutil.copytree(root, halfway))
        trainer.run()
        return SimpleNamespace(configs=configs, settings=settings, root=root, halfway=halfway)

    return train


@pytest.mark.parametrize("method", ["psscreen", *METHODS])
def test_a_method_learns(method, trained_with, spots):
    root = trained_with(method).root
    assert read_json(root / "models/model.json")["origin"]["method"].lower() == method
    assert least_auc(root, spots["datasets"]) > 0.95


def test_the_findings_do_not_show_without_learning(spots, tmp_path):
    run("train", "quick", bundle_root=tmp_path, **spots | {"learning_rate": 1e-12, "epochs": 1})
    assert least_auc(tmp_path, spots["datasets"]) < 0.85


@pytest.mark.parametrize("method", METHODS)
def test_a_method_resumes_to_the_same_weights(method, trained_with):
    def state(root):
        return torch.load(next(root.glob("runs/*/state.pt")), weights_only=True)["method"]

    training = trained_with(method)
    assert not same_weights(state(training.halfway), state(training.root))
    run(*training.configs, bundle_root=training.halfway, resume=True, **training.settings)
    assert same_weights(state(training.halfway), state(training.root))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")
@pytest.mark.parametrize("method", ["boostlu", "multinets", "hst", "probe"])  # one for each class of network
def test_a_network_screens_packs_and_scripts(method, trained_with, sites, tmp_path):
    root = trained_with(method).root
    photos = shutil.copytree(sites.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("00[2-9]*", "01*"))
    rows = screen(root, photos, tmp_path / "results", report=True, heatmap="gradcam", heatmaps=2)
    assert main(["pack", "--bundle", str(root), "--output", str(tmp_path / "packed")]) == 0
    network = zoo.load("packed", bundle_dir=tmp_path, device="cpu").eval()
    assert same_weights(network.state_dict(), weights(root))
    assert torch.jit.script(network)(torch.rand(1, 3, 48, 48)).shape == (1, 2)
    assert screen(tmp_path / "packed", photos, tmp_path / "again") == rows


@pytest.mark.parametrize("method", ["multiheads", "multinets"])
def test_fine_tuning_a_network_without_text(method, trained_with, sites, tmp_path):
    training, folder = trained_with(method), sites.root / "data/east"
    entry = {
        "name": "a",
        "images": folder / "photos",
        "table": folder / "labels.csv",
        "labels": {"pathologic_myopia": "amd"},
    }
    settings = training.settings | {"datasets": write_datasets(tmp_path / "d.yaml", entry), "finetune": training.root}
    network = open_workflow(*training.configs, **settings).parser.get_parsed_content("network").eval()
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(network(images)[:, :-1], StoredModel(training.root).load_network()(images))
    with pytest.raises(InputError, match="Use the configs of its method"):
        run("train", bundle_root=tmp_path, **settings)


def test_ablations(tiny, trained, tmp_path):
    off = dict.fromkeys(["feature_distillation_weight", "self_distillation_weight", "pseudo_label_weight"], 0)
    trainer = open_workflow(
        "train", bundle_root=tmp_path, text_embeddings="random", **tiny, **off
    ).parser.get_parsed_content("train#trainer")
    trainer.run()
    assert list(trainer.state.losses) == ["classification", "total"]
    real, random = (weights(root)["decoupling.text_embeddings"] for root in (trained, tmp_path))
    assert 0.8 < random.norm() / real.norm() < 1.2
    assert torch.cosine_similarity(real, random).mean().abs() < 0.3
