import sys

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
    DOCS,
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
def small(tiny, tmp_path_factory):
    return tiny | {"backbone": "test_resnet", "frozen_stages": 1, "cache_dir": tmp_path_factory.mktemp("cache")}


@pytest.mark.parametrize("method", ["psscreen", *METHODS])
def test_a_method_learns(method, spots, tmp_path):
    overlays = [f"methods/{method}"] if method in METHODS else []
    run("train", "quick", *overlays, bundle_root=tmp_path, **spots | TO_LEARN.get(method, {}))
    assert least_auc(tmp_path, spots["datasets"]) > 0.95


def test_the_findings_do_not_show_without_learning(spots, tmp_path):
    run("train", "quick", bundle_root=tmp_path, **spots | {"learning_rate": 1e-12, "epochs": 1})
    assert least_auc(tmp_path, spots["datasets"]) < 0.85


@pytest.mark.parametrize("method", METHODS)
def test_a_method_resumes_to_the_same_weights(method, small, tmp_path):
    configs, root = ("train", "quick", f"methods/{method}"), tmp_path / "whole"
    run(*configs, bundle_root=root, **small)
    assert read_json(root / "models/model.json")["origin"]["method"].lower() == method

    trainer = open_workflow(*configs, bundle_root=tmp_path, **small).parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=5), sys.exit, 1)
    with pytest.raises(SystemExit):
        trainer.run()
    run(*configs, bundle_root=tmp_path, resume=True, **small)
    assert same_weights(
        *(torch.load(next(each.glob("runs/*/state.pt")), weights_only=True)["method"] for each in (root, tmp_path))
    )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")
@pytest.mark.parametrize("method", ["boostlu", "multinets", "hst", "probe"])  # one for each class of network
def test_a_network_screens_packs_and_scripts(method, small, sites, tmp_path):
    root = tmp_path / "whole"
    run("train", "quick", f"methods/{method}", bundle_root=root, **small | {"epochs": 1})
    rows = screen(root, sites.photos, tmp_path / "results", report=True, heatmap="gradcam", heatmaps=2)
    assert main(["pack", "--bundle", str(root), "--output", str(tmp_path / "packed")]) == 0
    network = zoo.load("packed", bundle_dir=tmp_path, device="cpu").eval()
    assert same_weights(network.state_dict(), weights(root))
    assert torch.jit.script(network)(torch.rand(1, 3, 48, 48)).shape == (1, 9)
    assert screen(tmp_path / "packed", sites.photos, tmp_path / "again") == rows


@pytest.mark.parametrize("method", ["multiheads", "multinets"])
def test_fine_tuning_a_network_without_text(method, small, sites, tmp_path):
    configs, folder = ("train", f"methods/{method}"), sites.root / "data/east"
    run(*configs, bundle_root=tmp_path, **small)
    entry = {
        "name": "a",
        "images": folder / "photos",
        "table": folder / "labels.csv",
        "labels": {"pathologic_myopia": "amd"},
    }
    settings = small | {"datasets": write_datasets(tmp_path / "d.yaml", entry), "finetune": tmp_path}
    network, images = (
        open_workflow(*configs, **settings).parser.get_parsed_content("network").eval(),
        torch.rand(2, 3, 48, 48),
    )
    torch.testing.assert_close(network(images)[:, :-1], StoredModel(tmp_path).load_network()(images))
    with pytest.raises(InputError, match="Use the configs of its method"):
        run("train", bundle_root=tmp_path, **settings)


def test_a_method_from_one_file_in_the_bundle(tiny, tmp_path):
    manual = (DOCS / "methods.md").read_text()
    code, overlay = (manual.partition(f"```{language}")[2].partition("```")[0] for language in ("python", "json"))
    assert main(["init", str(tmp_path)]) == 0
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/focal.py").write_text(code)
    (tmp_path / "configs/focal.json").write_text(overlay)
    run(tmp_path / "configs/train", tmp_path / "configs/focal", bundle_root=tmp_path, **tiny)
    assert read_json(tmp_path / "models/model.json")["origin"]["method"] == "Focal"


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
