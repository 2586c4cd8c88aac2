"""Overrides take effect and are recorded, or are refused before the first epoch."""

import json
import logging
import re
import shutil

import pytest
import torch
from ignite.engine import Events
from monai import bundle as zoo
from monai.transforms import Lambdad, OneOf, RandFlip, RandRotated

from monai_psscreen import InputError
from monai_psscreen.apps.pack import write_packed_configs
from monai_psscreen.cli import main
from monai_psscreen.engines import initialize
from monai_psscreen.losses.known import on_known_labels
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.slots import PerPhotod
from tests.helpers import (
    CONFIGS,
    GCNET,
    draw_discs,
    open_workflow,
    read_json,
    run,
    same_weights,
    screen,
    weights,
    write_datasets,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")

FLIP = {"_target_": "RandFlipd", "keys": "image", "spatial_axis": 0, "prob": 1}
SGD = {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.02}
STEPS = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@optimizer", "step_size": 1, "gamma": 0.5}
# Each override, and what model.json must then say.
OVERRIDES = {
    "loss": ({"loss": {"_target_": "FocalLoss", "gamma": 3}}, '"loss": {"_target_": "FocalLoss", "gamma": 3}'),
    "optimizer": ({"optimizer": SGD}, '"learning_rate": 0.02'),
    "adamw": ({"optimizer#name": "adamw"}, '"optimizer_class": "AdamW"'),
    "lr_scheduler": ({"lr_scheduler": STEPS}, '"gamma": 0.5'),
    "max_epochs": ({"train#trainer#max_epochs": 3}, '"epochs": 3'),
    "random_transforms": ({"train#random_transforms": [FLIP]}, '"RandFlipd"'),
    "network_def": ({"network_def#backbone": "resnet10t"}, '"backbone": "resnet10t"'),
    "task_names": ({"task_names": "amd,glaucoma"}, '"task_names": ["amd", "glaucoma"]'),
}


@pytest.fixture(scope="module")
def families(tiny, tmp_path_factory):
    """Each bundle's config, its settings for a small run, and the weights that those give."""
    folder = tmp_path_factory.mktemp("families")
    common = {
        "backbone": "test_resnet",
        "image_size": 32,
        "keep": "last",
        "fit_thresholds": False,
        "cache_dir": folder / "cache",
    }
    gcnet = {key: tiny[key] for key in ("pretrained", "device", "epochs", "steps_per_epoch")} | {"width": 0.01}
    gcnet |= {"datasets": write_datasets(folder / "d.yaml", draw_discs(folder)), "output_stride": 16}
    found = {}
    for name, config, settings in (("psscreen", "train", tiny | common), ("gcnet", GCNET / "train", gcnet | common)):
        run(config, bundle_root=folder / name, **settings)
        found[name] = config, settings, weights(folder / name)
    return found


@pytest.fixture
def small(families, tmp_path):
    return families["psscreen"][1] | {"bundle_root": tmp_path}


# The bundles share the wiring of the optimiser and its schedule, so GCNet repeats only the parts that differ.
CASES = [(name, "psscreen") for name in OVERRIDES] + [
    (name, "gcnet") for name in ("loss", "random_transforms", "network_def", "task_names")
]


@pytest.mark.parametrize(("name", "family"), CASES)
def test_an_override_changes_the_weights_and_is_recorded_and_packed(name, family, families, tmp_path):
    (config, settings, plain), (override, recorded) = families[family], OVERRIDES[name]
    run(config, bundle_root=tmp_path, **settings | override)
    assert not same_weights(weights(tmp_path), plain)
    assert recorded in json.dumps(read_json(tmp_path / "models/model.json"))
    if name != "max_epochs":
        with pytest.raises(InputError, match="Cannot resume"):
            run(config, bundle_root=tmp_path, resume=True, **settings)

    write_packed_configs(tmp_path / "packed", StoredModel(tmp_path))
    local = {key: settings[key] for key in ("datasets", "text_encoder", "cache_dir") if key in settings}
    run(tmp_path / "packed/configs/train", bundle_root=tmp_path / "again", **local)
    assert same_weights(weights(tmp_path / "again"), weights(tmp_path))


def test_a_whole_network_def_gets_its_text_seed_and_frozen_stages(small, trained, tmp_path):
    network_def = {"_target_": "monai_psscreen.networks.PSScreenNet", "backbone": "test_resnet", "num_outputs": 9}
    first, second = (
        open_workflow("train", network_def=network_def, frozen_stages=1, **small).parser.get_parsed_content("network")
        for _ in range(2)
    )
    assert torch.equal(first.decoupling.text_embeddings, weights(trained)["decoupling.text_embeddings"])
    assert same_weights(first.state_dict(), second.state_dict())
    assert first.backbone.frozen_parts == 3
    assert type(first)(**first.arguments).load_state_dict(first.state_dict())


def test_initialize_may_follow_other_lines_but_fails_loudly_without_a_workflow(small):
    lines = ["$monai.utils.set_determinism(None)", "$monai_psscreen.engines.initialize(@device)"]
    workflow = open_workflow("train", initialize=lines, **small)
    assert workflow.parser.get_parsed_content("record").config is workflow.parser
    with pytest.raises(RuntimeError, match="no running ConfigWorkflow"):
        initialize()


def test_the_schedule_follows_max_epochs_and_can_go_by_epoch(small):
    def rates(**override):
        trainer = open_workflow("train", **small | override).parser.get_parsed_content("train#trainer")
        seen = []
        trainer.add_event_handler(Events.EPOCH_STARTED, lambda: seen.append(trainer.optimizer.param_groups[0]["lr"]))
        trainer.run()
        return seen

    longer = rates(schedule="cosine", **{"train#trainer#max_epochs": 4})
    assert longer == rates(schedule="cosine", epochs=4) and min(longer) > 1e-4
    assert rates(lr_scheduler=STEPS) == pytest.approx([1e-3, 1e-3 / 8])
    assert rates(lr_scheduler=STEPS, **{"train#trainer#schedule_by_epoch": "true"}) == pytest.approx([1e-3, 1e-3 / 2])


def test_val_interval_also_validates_the_last_epoch_and_keeps_only_validated_ones(small, tmp_path, caplog):
    workflow = open_workflow("train", **small | {"epochs": 5, "val_interval": 2, "steps_per_epoch": 1})
    validator, validated = workflow.parser.get_parsed_content("validate#evaluator"), []
    validator.add_event_handler(Events.COMPLETED, lambda: validated.append(validator.state.epoch))
    with caplog.at_level(logging.INFO, "monai_psscreen"):
        workflow.run()
    assert validated == list(map(int, re.findall(r"Kept the model of epoch (\d)", caplog.text))) == [2, 4, 5]
    assert StoredModel(tmp_path).info.origin.settings["val_interval"] == 2


def test_task_names_fix_the_outputs_whatever_is_labelled(small, sites, tmp_path, caplog):
    run("train", task_names=["pathologic_myopia", "amd"], **small)
    assert list(StoredModel(tmp_path).tasks) == ["pathologic_myopia", "amd"]
    assert "leaves out the labels of normal, glaucoma, cataract, diabetic_retinopathy" in caplog.text
    screen(tmp_path, sites.photos, tmp_path / "results")
    assert "labelled for pathologic_myopia, so those results mean nothing" in caplog.text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"weight_decy": 0.1}, "weight_decy. Did you mean weight_decay"),
        ({"train#random_transform": [FLIP]}, "Did you mean train#random_transforms"),
        ({"patience": 5}, "Nothing in these configs uses patience"),
        ({"loss": {"_target_": "FocalLoss"}, "method#loss": None}, "does not take one"),
        ({"loss": {"_target_": "torch.nn.CrossEntropyLoss"}}, "loss: CrossEntropyLoss does not take"),
        ({"loss": {"_target_": "FocalLoss", "use_softmax": True}}, "mixes outputs"),
        (
            {"network_def": {"_target_": "DenseNet121", "spatial_dims": 2, "in_channels": 3, "out_channels": 9}},
            "stored",
        ),
        ({"network_def#num_outputs": 3, "network_def#text_embeddings": None}, "3 outputs, but the tasks need 9"),
        (
            {
                "network": {
                    "_target_": "monai_psscreen.networks.PSScreenNet",
                    "backbone": "test_resnet",
                    "num_outputs": 9,
                }
            },
            "Override network_def",
        ),
        ({"optimizer#name": "lion"}, "expected adam, adamw or sgd"),
        (
            {"lr_scheduler": {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "optimizer": "@optimizer"}},
            "metric",
        ),
        ({"train#augmentation": FLIP}, "whole batches"),
        ({"train#augmentation#scale": [0, 1]}, "scale"),
        ({"train#preprocessing#transforms#0": {"_target_": "NormalizeIntensityd", "keys": "image"}}, "is for labels"),
        ({"train#random_transforms": [{"_target_": "NormalizeIntensityd", "keys": "image"}]}, "not random"),
        ({"train#random_transforms": [FLIP], "cached_views": 1, "frozen_stages": 1}, "cached features"),
        ({"task_names": "glaucomma"}, "Did you mean glaucoma"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(override, message, small, tmp_path):
    with pytest.raises(InputError, match=message):
        run("train", **small | override)
    assert not list(tmp_path.iterdir())


def test_keys_that_are_used_pass_and_an_idle_setting_is_named(small, tmp_path, caplog):
    overlay = {
        "_note": "mine",
        "rate": 0.5,
        "copied": 0.01,
        "optimizer#learning_rate": "@rate",
        "hide_labels": "%copied",
    }
    shutil.copytree(CONFIGS, tmp_path / "configs")
    (tmp_path / "configs/mine.json").write_text(json.dumps(overlay))
    configs = [tmp_path / "configs" / name for name in ("train", "quick", "methods/multiheads", "mine")]
    open_workflow(*configs, pseudo_label_weight=5, learning_rate=0.1)
    open_workflow("evaluate", report=False)  # Its writer reads that itself.
    open_workflow("inference", batch_size=3, workers=0)  # Only the other configs hand these to a part.
    assert re.findall(r"The setting (\w+) has no effect", caplog.text) == ["learning_rate", "pseudo_label_weight"]


@pytest.mark.parametrize("loss", [torch.nn.BCEWithLogitsLoss(), torch.nn.functional.binary_cross_entropy_with_logits])
def test_a_foreign_loss_sees_only_known_labels(loss):
    logits, labels = torch.tensor([[2.0, 9.0], [-9.0, 1.0]]), torch.tensor([[1, 0], [0, -1]])
    expected = -(torch.tensor([2.0, -1.0]).sigmoid().log()).mean()
    torch.testing.assert_close(on_known_labels(loss, 2)(logits, labels), expected)
    assert on_known_labels(loss, 2)(logits, 0 * labels) == 0


def test_random_transforms_get_one_photo_in_floats_and_a_mask_follows_it():
    mask = torch.zeros(3, 1, 40, 40, dtype=torch.uint8)
    mask[:, :, 8:20, 10:30], mask[2] = 2, 255
    batch = {"image": (mask == 2).expand(-1, 3, -1, -1).byte() * 255, "mask": mask, "has_mask": torch.arange(3) < 2}
    seen = []
    transforms = [
        Lambdad("image", lambda image: seen.append((image.shape, image.max().item())) or image),
        OneOf([RandRotated("image", range_x=1, prob=1), RandRotated(["image", "mask"], range_x=1, prob=1)]),
        RandFlip(prob=1, spatial_axis=0),
    ]
    first, second = (PerPhotod(transforms).set_random_state(3)(batch) for _ in range(2))
    assert seen[0] == ((3, 40, 40), 1)
    assert torch.equal(first["image"], second["image"]) and not torch.equal(*first["image"][:2])
    assert torch.equal(first["mask"][:2] == 2, first["image"][:2, :1] > 0.5)
    assert (first["mask"][:2].unique().tolist(), first["mask"][2].unique().tolist()) == ([0, 2], [255])


def test_a_trained_bundle_describes_its_model_and_loads_from_elsewhere(small, tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    run(tmp_path / "configs/train", **small)
    files = {"config_file": f"{tmp_path}/configs/inference.json", "meta_file": f"{tmp_path}/configs/metadata.json"}
    zoo.verify_net_in_out("network_def", bundle_root=str(tmp_path), **files)
    assert read_json(tmp_path / "configs/metadata.json")["network_data_format"]["inputs"]["image"]["spatial_shape"] == [
        32,
        32,
    ]
    for kind in ("train", "inference"):
        network = zoo.load(tmp_path.name, bundle_dir=tmp_path.parent, workflow_type=kind, device="cpu")
        assert same_weights(network.state_dict(), weights(tmp_path))
