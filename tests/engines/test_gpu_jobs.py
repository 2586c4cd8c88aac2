"""Every job on CUDA.

Without a GPU, test_devices.py runs this file in a process of its own, on CPU values in tensors that say "cuda". That
pretence has no cuDNN, Triton or NCCL, but it applies CUDA's autocast and raises on mixed devices.
"""

import os
import runpy
import shutil
from collections import Counter

import pytest
import torch
from ignite.engine import Events

from monai_psscreen import InputError, Screener
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from tests.helpers import (
    CONFIGS,
    GCNET,
    draw_discs,
    evaluate,
    open_workflow,
    probabilities,
    read_csv,
    run,
    screen,
    weights,
    write_datasets,
)

PRETEND = "PSSCREEN_PRETEND_GPU" in os.environ
pytestmark = pytest.mark.filterwarnings("ignore:.pin_memory") if PRETEND else pytest.mark.cuda

ON_GPU = {"device": "cuda", "workers": 0 if PRETEND else 2}
BRIEF = ON_GPU | {"compile": False, "epochs": 1, "steps_per_epoch": 2, "image_size": 32, "pretrained": False}
GCNET_METHODS = [[], *([path.with_suffix("")] for path in sorted((GCNET / "methods").iterdir()))]


@pytest.fixture(scope="module", autouse=True)
def waits(text_encoder):
    """Counts the product's lines that would wait for the pretend GPU. test_acceleration.py asks a real one."""
    if not PRETEND:
        yield Counter()
        return
    with runpy.run_path(os.environ["PSSCREEN_PRETEND_GPU"])["pretend_gpu"]() as counted:
        yield counted


@pytest.fixture(autouse=True)
def no_loader_processes(monkeypatch):
    if PRETEND:
        monkeypatch.setattr("monai_psscreen.data.dataset.cores", lambda: 0)


@pytest.fixture(scope="module")
def brief(tiny):
    return tiny | BRIEF | {"backbone": "test_resnet", "stages": 1, "warmup_epochs": 0}


@pytest.fixture(scope="module")
def segmenting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("discs")
    datasets = write_datasets(folder / "datasets.yaml", draw_discs(folder, count=50))
    network = {"backbone": "test_resnet", "frozen_stages": 1, "width": 0.01, "output_stride": 16}
    return BRIEF | network | {"datasets": datasets}


@pytest.fixture(scope="module", params=["psscreen", "robust"])
def recipe(request, brief):
    if request.param == "psscreen":
        return ["train"], brief
    return ["train", "quick", "robust"], brief | {"backbone": "test_vit"}


@pytest.fixture(scope="module")
def model(recipe, tmp_path_factory, waits):
    root = tmp_path_factory.mktemp("model")
    workflow = open_workflow(*recipe[0], bundle_root=root, **recipe[1])
    trainer = workflow.parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_STARTED(once=1), lambda: waits.clear())  # filling the cache may wait
    workflow.run()
    assert not [line for line in waits if line.startswith(("losses/", "networks/", "transforms/"))]
    return root


def trainer_of(*configs, **settings):
    return open_workflow(*configs, **settings).parser.get_parsed_content("train#trainer")


@pytest.mark.parametrize("method", sorted(path.stem for path in (CONFIGS / "methods").iterdir()))
def test_a_method_trains_and_validates(method, brief, tmp_path):
    run("train", "quick", f"methods/{method}", bundle_root=tmp_path, **brief | {"frozen_stages": 1})
    assert StoredModel(tmp_path).info.origin.validation


@pytest.mark.parametrize("overlay", GCNET_METHODS, ids=lambda overlay: overlay[0].name if overlay else "gcnet")
def test_a_method_with_masks_trains_and_scores_eight_photos_at_a_time(overlay, segmenting, tmp_path, monkeypatch):
    # For FixMatch, torchvision makes tensors on the device, which goes past the pretence.
    if PRETEND and overlay and overlay[0].name == "fixmatch":
        tensor = torch.tensor
        monkeypatch.setattr(torch, "tensor", lambda *data, device="cpu", **more: tensor(*data, **more).to(device))
    workflow = open_workflow(GCNET / "train", *overlay, bundle_root=tmp_path, **segmenting)
    workflow.run()
    expected = 8 if StoredModel(tmp_path).structures else 64
    assert workflow.parser.get_parsed_content("validate#dataloader").batch_size == expected
    if not overlay:
        scoring = ON_GPU | {"bundle_root": tmp_path, "report": False}
        photos = segmenting["datasets"].parent / "images"
        for config, key, flags in [
            ("evaluate", "validate#evaluator", {"datasets": segmenting["datasets"], "resamples": 100}),
            ("inference", "evaluator", {"dataset_dir": photos}),
        ]:
            workflow = open_workflow(GCNET / config, **scoring | flags)
            workflow.run()
            assert workflow.parser.get_parsed_content(key).data_loader.batch_size == 8


def test_scoring_agrees_with_the_cpu(model, sites, tmp_path):
    assert evaluate(model, tmp_path / "eval", datasets=sites.datasets, **ON_GPU)["datasets"]
    on_cpu = screen(model, sites.photos, tmp_path / "cpu", device="cpu")
    flags = ON_GPU | {"report": True, "heatmap": "gradcam", "heatmaps": 1}
    for name, row in screen(model, sites.photos, tmp_path / "gpu", **flags).items():
        assert probabilities(row) == pytest.approx(probabilities(on_cpu[name]), abs=0.03)
    assert list(Screener.from_bundle(model, device="cuda").predict(sites.photos)["image"]) == list(on_cpu)


def test_calibration_and_the_worklist(model, sites, tmp_path):
    root = shutil.copytree(model, tmp_path / "bundle")
    common, labels = ["--bundle", str(root), "--device", "cuda"], ["--datasets", str(sites.datasets)]
    assert main(["calibrate", *common, *labels, "--split", "train", "--allow-seen", "--force"]) == 0
    assert StoredModel(root).info.origin.calibration.split == "train"
    assert main(["calibrate", *common, "--photos", str(sites.root / "data"), "--rate", "glaucoma:0.3"]) == 0
    assert StoredModel(root).info.origin.calibration.rates == {"glaucoma": 0.3}
    assert main(["worklist", *common, *labels, "--output", str(tmp_path / "list.csv")]) == 0
    assert read_csv(tmp_path / "list.csv")


def test_fine_tuning_on_one_task_keeps_the_backbone(model, recipe, tmp_path):
    datasets = write_datasets(tmp_path / "datasets.yaml", draw_discs(tmp_path, masks=0) | {"masks": None})
    run(*recipe[0], bundle_root=tmp_path, finetune=model, **recipe[1] | {"datasets": datasets})
    changed = [name for name, value in weights(model).items() if not torch.equal(value, weights(tmp_path)[name])]
    assert changed and not [name for name in changed if name.startswith("backbone")]


def test_filling_the_cache_names_every_unreadable_photo(brief, tmp_path):
    entry = draw_discs(tmp_path, masks=0) | {"masks": None, "split": "train"}
    for name in ("003", "020"):
        (tmp_path / f"images/{name}.jpg").write_text(name)
    settings = brief | {"backbone": "test_vit", "datasets": write_datasets(tmp_path / "datasets.yaml", entry)}
    with pytest.raises(InputError, match=r"2 photo\(s\) cannot be read"):
        run("train", "quick", "robust", bundle_root=tmp_path, **settings)


def test_float16_with_checkpointing_resumes(brief, tmp_path):
    settings = brief | {"precision": "float16", "activation_checkpointing": True, "keep": "last"}
    run("train", bundle_root=tmp_path, **settings)
    run("train", bundle_root=tmp_path, resume=True, **settings | {"epochs": 2})
    assert StoredModel(tmp_path).info.origin.epoch == 2


def test_float32_turns_tf32_off_for_both_passes_and_no_longer(brief, tmp_path):
    torch.backends.cudnn.allow_tf32, seen = True, []
    trainer = trainer_of("train", bundle_root=tmp_path, **brief | {"precision": "float32"})
    first = trainer.network.backbone.parts[0][0]
    for register in (first.register_forward_hook, first.weight.register_hook):
        register(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    trainer.run()
    assert set(seen) == {False} and torch.backends.cudnn.allow_tf32


def test_compile_auto_trains_without_a_compiler(brief, tmp_path, monkeypatch, caplog):
    def without_a_compiler(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch, "compile", lambda _: without_a_compiler)
    run("train", bundle_root=tmp_path, **brief | {"compile": "auto"})
    assert "Failed to find C compiler" in caplog.text


def test_onnx_without_its_gpu_runtime_is_fed_from_the_cpu(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    for runtime, device in {"torch": "cuda", "onnx": "cpu", "onnx-int8": "cpu"}.items():
        parser = open_workflow("evaluate", runtime=runtime, **ON_GPU).parser
        assert parser.get_parsed_content("validate#device").type == device
