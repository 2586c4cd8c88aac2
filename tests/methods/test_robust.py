import copy
import shutil

import numpy as np
import pytest
import torch
from monai import bundle as zoo

from monai_psscreen import InputError, Screener
from monai_psscreen.cli import main
from monai_psscreen.methods import RobustPSScreen
from monai_psscreen.networks import RobustNet, embed_descriptions
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS
from tests.helpers import (
    DINOV2,
    evaluate,
    least_auc,
    open_workflow,
    probabilities,
    read_csv,
    read_json,
    run,
    same_weights,
    screen,
    weights,
    write_datasets,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")

CONFIGS = "train", "quick", "robust"


@pytest.fixture(scope="module")
def settings(tiny):
    return tiny | {"backbone": "test_vit", "image_size": 64, "cached_views": 2, "cache_precision": "float32"}


@pytest.fixture(scope="module")
def robust(tmp_path_factory, settings):
    root = tmp_path_factory.mktemp("robust")
    run(*CONFIGS, bundle_root=root, **settings)
    return root


def test_it_learns(hub, spots, tmp_path):
    datasets = tmp_path / "datasets.yaml"  # these pictures have no optic disc
    datasets.write_text(spots["datasets"].read_text() + "tasks: {glaucoma: {view: whole}}")
    run(*CONFIGS, bundle_root=tmp_path, **spots | DINOV2 | {"frozen_stages": "all", "datasets": datasets})
    assert least_auc(tmp_path, datasets) > 0.95


def test_the_unfrozen_overlay_learns_and_tunes_every_block(spots, tmp_path):
    datasets = tmp_path / "datasets.yaml"
    datasets.write_text(spots["datasets"].read_text() + "tasks: {glaucoma: {view: whole}}")
    small = {"backbone": "test_vit", "stages": 2, "image_size": 64, "datasets": datasets, "steps_per_epoch": 40}
    settings = {name: value for name, value in (spots | small).items() if name not in ("frozen_stages", "cached_views")}
    workflow = open_workflow("train", "robust", "unfrozen", bundle_root=tmp_path, **settings)
    before = copy.deepcopy(workflow.parser.get_parsed_content("network").backbone.parts)
    workflow.run()
    after = StoredModel(tmp_path).load_network().backbone.parts
    assert not any(same_weights(old.state_dict(), new.state_dict()) for old, new in zip(before, after, strict=True))
    assert least_auc(tmp_path, datasets) > 0.9


def test_grades_are_ordered_and_a_normal_eye_has_no_disease():
    torch.manual_seed(0)
    network = RobustNet(backbone="resnet10t", head_width=16, **RobustNet.output_arguments(DEFAULT_TASKS)).eval()
    images = torch.rand(4, 3, 64, 64)
    with torch.no_grad():
        network.whole.weight.normal_()
        network.offsets[0] = -1e4
        grades = network(images)[:, 6:]
        torch.testing.assert_close(grades, grades[:, 1:2] * torch.arange(5))
        network.offsets[0] = 1e4
        healthy = network(images)
    assert (healthy[:, 1:6] < -100).all() and not healthy[:, 6:].argmax(1).any()
    binary = RobustPSScreen(network)._one_against_rest(torch.cat([healthy[:, :6], grades], dim=1))
    torch.testing.assert_close(binary[:, 6:].sigmoid(), grades.softmax(1))


def test_centred_embeddings_point_apart(text_encoder):
    def mean_cosine(**options):
        embeddings = embed_descriptions(DEFAULT_TASKS.descriptions, text_encoder=str(text_encoder), **options)
        return torch.pdist(torch.nn.functional.normalize(embeddings)).square().mul(-0.5).add(1).mean()

    assert mean_cosine(centred=True) < 0.1 < 0.8 < mean_cosine()


def test_frozen_features_are_computed_once_and_a_damaged_entry_again(robust, settings, tmp_path):
    splits = [row["split"] for row in read_csv(next(robust.glob("runs/*/splits.csv")))]
    entries = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in robust.glob("cache/*/*/*.f16")}
    assert len({content for _, content in entries.values()}) == 2 * (2 * splits.count("train") + splits.count("valid"))
    run(*CONFIGS, bundle_root=tmp_path, cache_dir=robust / "cache", **settings)
    assert same_weights(weights(tmp_path), weights(robust))
    assert all(path.stat().st_mtime_ns == time for path, (time, _) in entries.items())

    def dataset(**changes):
        flags = settings | {"bundle_root": tmp_path} | changes
        return open_workflow(*CONFIGS, **flags).parser.get_parsed_content("train#dataset")

    expected = dataset()[0]
    for name in ("whole", "disc"):
        assert not torch.equal(expected["image"][name], expected["perturbed"][name])
    for entry in tmp_path.glob("cache/*/*/*.f16"):
        entry.write_bytes(b"cut")
    again = dataset()[0]
    assert all(same_weights(again[key], expected[key]) for key in ("image", "perturbed"))
    assert not torch.equal(dataset(stages=1)[0]["image"]["whole"], expected["image"]["whole"])
    with pytest.raises(InputError, match="cached_views needs frozen_stages"):
        run(*CONFIGS, bundle_root=tmp_path, **settings | {"frozen_stages": 0})


def test_thresholds_are_those_that_calibrate_fits(sites, settings, tmp_path):
    labels = {"amd": {"column": "eye", "values": {"left": 0, "right": 1}}}
    entries = [
        {"name": split, "split": split, "images": photos, "from_name": "_(?P<eye>left|right)", "labels": labels}
        for split, photos in (("train", sites.root / "data/east/photos"), ("valid", sites.photos))
    ]
    datasets = write_datasets(tmp_path / "datasets.yaml", *entries)
    run(*CONFIGS, bundle_root=tmp_path, **settings | {"datasets": datasets, "fit_thresholds": True})
    fitted = read_json(tmp_path / "models/model.json")
    assert main(["calibrate", "--bundle", str(tmp_path)]) == 0
    again = read_json(tmp_path / "models/model.json")
    assert 0.5 != fitted["thresholds"]["amd"] == pytest.approx(again["thresholds"]["amd"], abs=0.02)
    for key in ("split", "datasets", "photos"):
        assert fitted["origin"]["calibration"][key] == again["origin"]["calibration"][key]


def test_evaluation_gives_the_same_from_cached_features(robust, sites, tmp_path):
    for name, cache in (("plain", None), ("cached", tmp_path / "cache")):
        evaluate(robust, tmp_path / name, datasets=sites.datasets, cache_dir=cache)
    plain, cached = (
        list(map(probabilities, read_csv(tmp_path / f"{name}/scores.csv"))) for name in ("plain", "cached")
    )
    assert len(list(tmp_path.glob("cache/*/*/*.f16"))) == 2 * len(plain)
    np.testing.assert_allclose(cached, plain, atol=1e-3)


@pytest.mark.slow
def test_it_screens_exports_and_packs_offline(hub, settings, sites, tmp_path, monkeypatch):
    robust = tmp_path / "robust"
    run(*CONFIGS, bundle_root=robust, **settings | DINOV2 | {"epochs": 1, "fit_thresholds": False})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    packed = tmp_path / "packed"
    assert main(["pack", "--bundle", str(robust), "--output", str(packed)]) == 0
    assert read_json(packed / "configs/train.json")["method"]["_target_"].endswith("CrossSitePSScreen")
    network, image = zoo.load("packed", bundle_dir=tmp_path, device="cpu").eval(), torch.rand(1, 3, 56, 56)
    assert same_weights(network.state_dict(), weights(robust))
    files = {"config_file": f"{packed}/configs/inference.json", "meta_file": f"{packed}/configs/metadata.json"}
    zoo.verify_net_in_out("network_def", **files)
    zoo.ckpt_export("network_def", str(tmp_path / "model.ts"), f"{packed}/models/model.pt", **files)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(image), network(image))

    photos = shutil.copytree(sites.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("00[3-9]*", "01*"))
    # The check of int8's decisions needs many photos, and has its own test. Here the scores are compared.
    monkeypatch.setattr("monai_psscreen.apps.export._MIN_PHOTOS", 6)
    monkeypatch.setattr("monai_psscreen.metrics.agreement.MAX_CHANGED", 1)
    assert main(["export", "--bundle", str(packed), "--photos", str(photos)]) == 0
    tables = []
    for runtime in ("torch", "onnx", "onnx-int8"):
        options = {"runtime": runtime, "precision": "float32", "report": runtime != "onnx-int8", "heatmaps": 1}
        rows = screen(packed, photos, tmp_path / runtime, **options)
        tables.append([probabilities(row) for row in rows.values()])
    np.testing.assert_allclose(tables[1], tables[0], atol=1e-4)
    np.testing.assert_allclose(tables[2], tables[0], atol=0.05)
    assert (packed / "models/model.int8.onnx").stat().st_size < 0.6 * (packed / "models/model.onnx").stat().st_size


@pytest.mark.parametrize("method", ["attention", "gradcam"])
def test_heatmaps_depend_on_the_position_the_task_and_the_photo(robust, sites, method):
    screener = Screener.from_bundle(robust)
    left, right = (screener.heatmaps(sites.photos / f"000_{eye}.jpg", method=method) for eye in ("left", "right"))
    assert left["amd"].shape == (320, 560)
    assert len(np.unique(left["amd"])) > 100
    assert not np.allclose(left["amd"], left["glaucoma"]) and not np.allclose(left["amd"], right["amd"])


def test_fine_tuning_adds_a_task_and_keeps_the_others(robust, settings, sites, tmp_path):
    entry = {"name": "a", "images": sites.root / "data/east/photos", "table": sites.root / "data/east/labels.csv"}
    datasets = write_datasets(tmp_path / "d.yaml", entry | {"labels": {"pathologic_myopia": "amd"}})
    workflow = open_workflow(
        *CONFIGS, bundle_root=tmp_path, **settings | {"datasets": datasets, "finetune": robust, "force": True}
    )
    network, images = workflow.parser.get_parsed_content("network").eval(), torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(network(images)[:, :-1], StoredModel(robust).load_network()(images))
    workflow.run()
    assert "pathologic_myopia" in StoredModel(tmp_path).tasks


def test_fine_tuning_gives_a_model_the_meters_without_changing_its_scores(settings, tmp_path):
    brief = settings | {"epochs": 1, "steps_per_epoch": 1, "cached_views": 0, "force": True}
    without = {"network_def#cup_ratio": "false", "network_def#lesions": "false"}  # as typed
    run(*CONFIGS, bundle_root=tmp_path / "without", **brief | without)
    before, images = StoredModel(tmp_path / "without").load_network(), torch.rand(2, 3, 64, 64)
    workflow = open_workflow(*CONFIGS, bundle_root=tmp_path / "tuned", finetune=tmp_path / "without", **brief)
    assert torch.equal(workflow.parser.get_parsed_content("network").eval()(images), before(images))
    workflow.run()
    after = StoredModel(tmp_path / "tuned").load_network()
    gained = after.forward_outputs(images).keys() - before.forward_outputs(images)
    assert gained == {"vertical_cup_to_disc_ratio", "red_lesion_score", "bright_lesion_score"}


@pytest.mark.cuda
def test_on_a_gpu(hub, spots, tmp_path):
    tuning = {"device": "cuda", "frozen_stages": 1, "backbone_learning_rate": 1e-5, "layer_decay": 0.5}
    run(*CONFIGS, bundle_root=tmp_path, **spots | DINOV2 | tuning)
    assert least_auc(tmp_path, spots["datasets"]) > 0.9
