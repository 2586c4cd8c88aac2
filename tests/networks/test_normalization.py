"""A backbone sees photos as its publisher's did, and an older model as it always has."""

import sys
from types import ModuleType

import pytest
import timm
import torch

from monai_psscreen.networks import Backbone
from monai_psscreen.networks.backbones.pretrained import IMAGENET, published_statistics
from monai_psscreen.store import StoredModel
from tests.helpers import GCNET, draw_discs, open_workflow, run, write_datasets

HALVES = ((0.5,) * 3,) * 2


def statistics(network):
    backbone = next(module for module in network.modules() if isinstance(module, Backbone))
    return torch.stack([backbone.normalize.mean, backbone.normalize.std]).flatten(1)


def test_each_backbone_has_its_publishers_statistics():
    assert {published_statistics(name) for name in ("inception_v3.tv_in1k", "vit_small_patch16_224")} == {HALVES}
    others = ("resnet101.tv_in1k", "retfound", "facebook/dinov2-small", "vmamba_tiny")
    assert set(map(published_statistics, others)) == {IMAGENET}


@pytest.mark.parametrize("configs", [["train"], [GCNET / "train"], [GCNET / "train", GCNET / "methods/resnet50"]])
def test_statistics_are_stored_and_a_model_without_them_keeps_imagenets(configs, text_encoder, tmp_path):
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 1, "steps_per_epoch": 1}
    settings |= {"datasets": write_datasets(tmp_path / "datasets.yaml", draw_discs(tmp_path, count=10, masks=10))}
    if configs == ["train"]:
        settings |= {"normalize": True, "text_encoder": text_encoder, "head_width": 8}
    elif len(configs) == 1:
        settings |= {"width": 0.01, "output_stride": 32}
    run(*configs, bundle_root=tmp_path, **settings)
    model = StoredModel(tmp_path)
    torch.testing.assert_close(statistics(model.load_network()), torch.tensor(HALVES))

    del model.info.network.arguments["pixel_statistics"]
    model.update(model.info)
    tuning = open_workflow(*configs, bundle_root=tmp_path / "tuned", finetune=tmp_path, **settings)
    for network in (StoredModel(tmp_path).load_network(), tuning.parser.get_parsed_content("network")):
        torch.testing.assert_close(statistics(network), torch.tensor(IMAGENET))


def test_a_foundation_model_warns_without_normalize(monkeypatch, caplog):
    monkeypatch.setattr(
        "monai_psscreen.networks.backbones.backbone.create_classifier", lambda *_, **__: timm.create_model("test_vit")
    )
    Backbone("retfound", pretrained="weights.pth", normalize=True)
    assert not caplog.text
    Backbone("retfound", pretrained="weights.pth")
    assert "--normalize true" in caplog.text


def test_weights_load_from_beside_a_yacs_config(tmp_path, monkeypatch):
    """As VMamba's training script saves them."""
    module = ModuleType("yacs.config")
    module.CfgNode = type("CfgNode", (dict,), {"__module__": module.__name__})
    config, weights = module.CfgNode(MODEL=module.CfgNode(NAME="tiny")), timm.create_model("test_resnet").state_dict()
    config.__dict__["__deprecated_keys__"] = set()
    with monkeypatch.context() as patch:
        for name in ("yacs", module.__name__):
            patch.setitem(sys.modules, name, module)
        torch.save({"model": weights, "config": config}, tmp_path / "weights.pth")
    loaded = Backbone("test_resnet", pretrained=tmp_path / "weights.pth")
    assert torch.equal(loaded.parts[0][0].weight, weights["conv1.0.weight"])
