import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from ignite.engine import Events
from monai import bundle as zoo
from PIL import Image
from sklearn import metrics as reference

from monai_psscreen import InputError, Screener
from monai_psscreen.apps.study.study_file import Places, plan_runs, read_study
from monai_psscreen.bundle_support.config import comparable
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import cup_to_disc_ratio
from monai_psscreen.transforms import Region
from tests.helpers import (
    CONFIGS,
    GCNET,
    command,
    draw_discs,
    evaluate,
    open_workflow,
    read_csv,
    read_json,
    run,
    same_weights,
    screen,
    weights,
    write_datasets,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")

TRAIN = GCNET / "train"
SMALL = {"backbone": "resnet10t", "pretrained": False, "width": 0.03, "output_stride": 16, "device": "cpu"}
SMALL |= {"image_size": 32, "epochs": 2, "steps_per_epoch": 2}


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """A bundle that has learnt drawn discs from 10 masks."""
    root = tmp_path_factory.mktemp("discs")
    assert main(["init", str(root), "--model", "gcnet"]) == 0
    datasets = write_datasets(root / "datasets.yaml", draw_discs(root / "data", count=50, masks=50) | {"split": "part"})
    settings = SMALL | {"steps_per_epoch": 40, "max_masks": 10, "learning_rate": 0.01, "augmentation": "pepper"}
    run(root / "configs/train", root / "configs/quick", bundle_root=root, **settings)
    return SimpleNamespace(root=root, datasets=datasets, photos=root / "data/images", masks=root / "data/masks")


def test_the_two_bundles_share_their_scoring_configs_and_never_mix(discs, tmp_path):
    for name in ("evaluate.json", "inference.json", "multi_gpu_train.json", "logging.conf"):
        assert (GCNET / name).read_bytes() == (CONFIGS / name).read_bytes()
    assert main(["init", str(tmp_path)]) == 0
    assert not (tmp_path / "gcnet").exists()
    assert not (discs.root / "configs/robust.json").exists()
    assert (discs.root / "LICENSE").is_file()


def test_the_two_bundles_train_and_validate_alike():
    first, second = (read_json(folder / "train.json") for folder in (CONFIGS, GCNET))
    for part in ("dataloader", "handlers", "trainer"):
        assert first["train"][part] == second["train"][part]
    assert first["lr_scheduler"] == second["lr_scheduler"]


def test_it_learns_and_the_figures_are_those_of_the_written_masks(discs, tmp_path):
    metrics = evaluate(discs.root, tmp_path / "eval", report=True)
    rows = screen(discs.root, discs.photos, tmp_path / "results", report=True)
    scores, dice = read_csv(tmp_path / "eval/scores.csv"), []
    for score in scores:
        row = rows[score["image"]]
        found = np.asarray(Image.open(tmp_path / "results" / row["mask"]))
        true = np.asarray(Image.open(discs.masks / score["image"].replace("jpg", "png")))
        assert set(np.unique(found)) == {0, 128, 255}
        dice.append(reference.f1_score(true.ravel() < 255, found.ravel() < 255))
        ratio = cup_to_disc_ratio((found < 255).astype(int) + (found == 0), ["background", "rim", "cup"])
        assert float(row["vertical_cup_to_disc_ratio"]) == pytest.approx(ratio, abs=1e-4)
        assert row["message"] == ""
    figures = metrics["datasets"]["discs"]
    assert figures["masks"]["disc"]["Dice"] == pytest.approx(np.mean(dice), abs=1e-3)
    assert figures["masks"]["disc"]["Dice"] > 0.9 < figures["glaucoma"]["AUC"]
    assert figures["masks"]["cup"]["n"] == len(scores)
    truth, decided = ([int(score[column]) for score in scores] for column in ("glaucoma_label", "glaucoma"))
    for name in ("accuracy", "precision", "recall"):
        assert figures["glaucoma"][name] == pytest.approx(getattr(reference, f"{name}_score")(truth, decided))
    assert f"{figures['masks']['cup']['IoU']:.3f}" in (tmp_path / "eval/report.html").read_text()
    assert (tmp_path / "results/report.html").read_text().count("cup in blue, disc in green") == 50

    screener, photo = Screener.from_bundle(discs.root), discs.photos / score["image"]
    assert np.mean(screener.masks(photo)["disc"] == (found < 255)) > 0.999
    assert screener.predict(photo)["vertical_cup_to_disc_ratio"][0] == float(row["vertical_cup_to_disc_ratio"])
    assert screener.heatmaps(photo)["glaucoma"].shape == found.shape


def test_masks_never_replace_an_input_and_are_not_screened_again(discs, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name in ("a.jpg", "a.png", "b.jpg"):
        Image.open(discs.photos / "000.jpg").save(photos / name)
    (photos / "c.jpg").write_text("no photo")
    for _ in range(2):
        masks = [row["mask"] for row in screen(discs.root, photos, photos).values()]
        assert masks == ["masks/a.jpg.png", "masks/a.png.png", "masks/b.png", ""]
    with pytest.raises(InputError, match=r"would replace .*000\.png"):
        screen(discs.root, discs.photos, discs.masks.parent)


def test_screening_within_boxes(discs, tmp_path):
    for folder in ("photos", "boxes"):
        (tmp_path / folder).mkdir()
    canvas = Image.new("RGB", (200, 100), "orange")
    canvas.paste(Image.open(discs.photos / "001.jpg"), (120, 50))
    for name in ("a.png", "b.png"):
        canvas.save(tmp_path / "photos" / name)
    (tmp_path / "boxes/a.txt").write_text("0 0.72 0.7 0.24 0.4")
    (tmp_path / "boxes.csv").write_text("Image;Left;Top;Right;Bottom\na;120;50;168;90\n")
    expected = Screener.from_bundle(discs.root).masks(discs.photos / "001.jpg")["disc"]
    for boxes in ("boxes", "boxes.csv"):
        rows = screen(discs.root, tmp_path / "photos", tmp_path / "results", boxes=tmp_path / boxes)
        found = np.asarray(Image.open(tmp_path / "results/masks/a.png")) < 255
        assert found.shape == (100, 200)
        assert np.mean(found[50:90, 120:168] == expected) > 0.995
        assert found.sum() == found[46:94, 120:168].sum()
        assert (rows["a.png"]["message"], bool(rows["b.png"]["message"])) == ("", True)
    within = Screener.from_bundle(discs.root).masks(tmp_path / "photos/a.png", box=Region(120, 50, 168, 90))
    assert np.mean(within["disc"] == found) > 0.999


def test_resuming_is_exact_and_notices_a_changed_mask(tmp_path):
    settings = SMALL | {"datasets": write_datasets(tmp_path / "d.yaml", draw_discs(tmp_path)), "keep": "last"}
    run(TRAIN, bundle_root=tmp_path / "whole", **settings)
    trainer = open_workflow(TRAIN, bundle_root=tmp_path, **settings).parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=3), sys.exit, 1)
    with pytest.raises(SystemExit):
        trainer.run()
    run(TRAIN, bundle_root=tmp_path, resume=True, **settings)
    assert same_weights(weights(tmp_path), weights(tmp_path / "whole"))
    for path in (tmp_path / "masks").iterdir():
        Image.new("L", (48, 40), 255).save(path)
    with pytest.raises(InputError, match="have changed"):
        run(TRAIN, bundle_root=tmp_path, resume=True, **settings)
    with pytest.raises(InputError, match="No training photo"):
        run(TRAIN, bundle_root=tmp_path, max_masks=0, **settings)


@pytest.mark.slow
def test_two_ranks(discs, tmp_path):
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc_per_node", "2"
    settings = SMALL | {"bundle_root": tmp_path, "datasets": discs.datasets, "max_masks": 10}
    subprocess.run(command(TRAIN, launcher=launcher, overlays=["multi_gpu_train"], **settings), check=True)
    stored = read_json(tmp_path / "models/model.json")["origin"]["validation"]["datasets"]["discs"]
    assert 0 < stored["masks"]["cup"]["n"] < stored["glaucoma"]["n"]


def test_five_grades_and_four_structures_through_the_aca_overlay(tmp_path):
    entry = draw_discs(tmp_path, count=40, size=(70, 210), grades=5, masks=40, values=range(5))
    entry["masks"]["values"] = dict(enumerate(["background", "SL", "TM", "SS", "CBB"]))
    write_datasets(tmp_path / "datasets.yaml", entry | {"labels": {"scheie": "grade"}}, tasks={"scheie": {"grades": 5}})
    settings = {key: SMALL[key] for key in SMALL.keys() - {"image_size"}} | {"backbone": "test_resnet", "epochs": 1}
    run(TRAIN, GCNET / "aca", bundle_root=tmp_path, **settings)
    assert StoredModel(tmp_path).image_size == (128, 256)
    figures = evaluate(tmp_path, tmp_path / "eval")["datasets"]["discs"]
    assert (figures["scheie"]["n"], list(figures["masks"])) == (8, ["sl", "tm", "ss", "cbb"])
    scores = read_csv(tmp_path / "eval/scores.csv")
    truth, decided = ([score[column] for score in scores] for column in ("scheie_label", "scheie"))
    expected = reference.precision_recall_fscore_support(truth, decided, average="macro", zero_division=0)
    assert (figures["scheie"]["precision"], figures["scheie"]["recall"]) == pytest.approx(expected[:2])
    row = screen(tmp_path, tmp_path / "images", tmp_path / "results")["000.jpg"]
    assert list(row)[-4:] == ["scheie_probability_4", "mask", "decision", "model"]
    assert Image.open(tmp_path / "results" / row["mask"]).size == (210, 70)


@pytest.mark.parametrize("method", sorted(path.stem for path in (GCNET / "methods").iterdir()))
def test_a_baseline_learns(method, discs, tmp_path):
    recipe = {"datasets": discs.datasets, "backbone": "test_resnet", "frozen_stages": 0, "steps_per_epoch": 15}
    recipe |= {"max_masks": 10, "learning_rate": 0.01, "augmentation": "pepper", "batch_size": 4}
    if method == "fixmatch":  # its pseudo-masks make larger steps unsteady
        recipe |= {"steps_per_epoch": 30, "learning_rate": 0.005}
    if method == "cct":  # the published stride and ramp: its narrow decoder is slow to start
        recipe |= {"steps_per_epoch": 40, "output_stride": 4, "method#epochs": 300}
    run(TRAIN, GCNET / "quick", GCNET / "methods" / method, bundle_root=tmp_path, **SMALL | recipe)
    figures = evaluate(tmp_path, tmp_path / "eval", datasets=discs.datasets)["datasets"]["discs"]
    assert min(figures["glaucoma"]["AUC"], figures["glaucoma"]["F"]) > 0.85
    dice = figures["masks"]["disc"]["Dice"] if "masks" in figures else 0
    assert (dice > 0.85) == (method in ("fixmatch", "cct", "ups")), dice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overlays", "settings"),
    [
        (["refuge", "methods/vgg"], {"backbone": "vgg16.tv_in1k"}),
        (["sigf", "methods/inception_v3"], {"backbone": "inception_v3.tv_in1k", "image_size": 96}),
        (["quick", "methods/resnet50"], {"backbone": "resnet50.a1_in1k"}),
        (["sigf", "methods/fixmatch"], {}),
        (["refuge", "methods/cct"], {}),
    ],
)
def test_a_baselines_own_network_trains_packs_and_scripts(overlays, settings, discs, tmp_path):
    configs, short = [TRAIN, *(GCNET / name for name in overlays)], {"max_masks": 10, "epochs": 1}
    run(*configs, bundle_root=tmp_path, datasets=discs.datasets, **SMALL | short | settings)
    assert main(["pack", "--bundle", str(tmp_path), "--output", str(tmp_path / "packed")]) == 0
    method = read_json(GCNET / f"{overlays[1]}.json")["method"]
    assert comparable(read_json(tmp_path / "packed/configs/train.json")["method"]) == comparable(method)
    network = zoo.load("packed", bundle_dir=tmp_path, device="cpu").eval()
    assert torch.jit.script(network)(torch.rand(1, 3, 96, 96)).shape == (1, 1)


def test_the_study_plans_seven_methods(discs, tmp_path):
    path = discs.root / "studies/baselines.yaml"
    study = read_study(path)
    runs = plan_runs(study, Places(study, path, bundle=None, datasets=None, output=tmp_path))
    assert len({run.folder for own in runs for run in own}) == 7 * 3


@pytest.mark.slow
def test_the_packed_bundle_passes_the_zoo_checks(discs, tmp_path, monkeypatch):
    source = shutil.copytree(discs.root, tmp_path / "source")
    evaluate(source, source / "eval")
    packed = tmp_path / "zoo/discs"
    assert main(["pack", "--bundle", str(source), "--output", str(packed)]) == 0
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    recipe = read_json(packed / "configs/train.json")
    assert (recipe["max_masks"], recipe["optimizer_name"], recipe["network_def"]["width"]) == (10, "adam", 0.03)
    assert "| discs | cup mask |" in (packed / "docs/README.md").read_text()

    for name, kind, settings in (("inference", "infer", {}), ("train", "train", {"datasets": str(discs.datasets)})):
        workflow = zoo.ConfigWorkflow(
            f"{packed}/configs/{name}.json", workflow_type=kind, logging_file=False, **settings
        )
        workflow.initialize()
        assert workflow.check_properties() == []
    network, image = zoo.load("discs", bundle_dir=packed.parent, device="cpu").eval(), torch.rand(1, 3, 32, 32)
    assert same_weights(network.state_dict(), weights(source))
    files = {"config_file": f"{packed}/configs/inference.json", "meta_file": f"{packed}/configs/metadata.json"}
    zoo.verify_net_in_out("network_def", **files)
    zoo.ckpt_export("network_def", "model.ts", f"{packed}/models/model.pt", **files)
    zoo.onnx_export("network_def", "model.onnx", f"{packed}/models/model.pt", **files)
    torch.testing.assert_close(torch.jit.load("model.ts")(image), network(image))
    session = onnxruntime.InferenceSession("model.onnx")
    logits = session.run(None, {session.get_inputs()[0].name: image.numpy()})[0]
    np.testing.assert_allclose(logits, network(image).detach(), atol=1e-4)

    assert main(["export", "--bundle", str(packed)]) == 0
    exact, exported = (
        screen(source, discs.photos, tmp_path / "a"),
        screen(packed, discs.photos, tmp_path / "b", runtime="onnx"),
    )
    ratios = ([float(row["vertical_cup_to_disc_ratio"]) for row in rows.values()] for rows in (exact, exported))
    np.testing.assert_allclose(*ratios, atol=0.04)


@pytest.mark.cuda
@pytest.mark.parametrize("overlay", ["refuge", "methods/fixmatch", "methods/cct", "methods/ups"])
def test_on_a_gpu(overlay, discs, tmp_path):
    run(
        TRAIN,
        GCNET / overlay,
        bundle_root=tmp_path,
        datasets=discs.datasets,
        **SMALL | {"device": "cuda", "max_masks": 5},
    )
    assert evaluate(tmp_path, tmp_path / "eval", datasets=discs.datasets)["datasets"]["discs"]["masks"]["cup"]["n"]
