"""What makes screening fast changes next to nothing in its results."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from monai_psscreen.apps.export import _avoid_runtime_faults
from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.engines import PhotoInferer
from monai_psscreen.metrics.agreement import agreement
from monai_psscreen.networks import ProbeNet, TwoViewNet
from monai_psscreen.networks.robust.views import EyeView
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel, describe
from monai_psscreen.tasks import DEFAULT_TASKS
from monai_psscreen.workflows.kept import KeptPhotos
from tests.helpers import screen


@pytest.mark.parametrize(("processor", "rounds"), [({"avx512_bf16": True}, True), ({}, False)])
def test_only_scoring_rounds_a_transformers_blocks_and_only_where_that_is_faster(processor, rounds, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor, raising=False)
    torch.manual_seed(0)
    network = ProbeNet(backbone="vit_tiny_patch16_224", num_outputs=1, stages=2, image_size=(64, 64)).eval()
    images = torch.rand(3, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        exact = PhotoInferer(precision="float32")(images, network.forward_outputs)["features"]
        default = PhotoInferer()(images, network.forward_outputs)["features"]
        assert torch.equal(network.forward_outputs(images)["features"], exact)
    assert default.dtype == torch.float32 and torch.equal(default, exact) != rounds
    torch.testing.assert_close(default, exact, atol=0.01, rtol=0)
    torch.testing.assert_close(PhotoInferer()(images, network.forward_outputs)["features"], exact)


def pictures(folder):
    return re.findall(r"data:image/[^\"]+", (folder / "report.html").read_text())


def test_the_report_runs_the_backbone_only_for_photos_that_were_not_kept(sites, tmp_path, monkeypatch):
    torch.manual_seed(0)
    outputs = TwoViewNet.output_arguments(DEFAULT_TASKS)
    network = TwoViewNet(backbone="test_vit", image_size=(64, 64), head_width=8, head_pool=1, cup_ratio=True, **outputs)
    StoredModel(tmp_path).save(network, describe(network, DEFAULT_TASKS, image_size=(64, 64)))
    photos = shutil.copytree(sites.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("00[2-9]*", "01*"))
    passes = []

    def count(module, inputs, _):
        if isinstance(module, EyeView):
            passes.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_hook(count):
        screen(tmp_path, photos, tmp_path / "kept", report=True, batch_size=1)
        assert sum(passes) == 4
        monkeypatch.setattr("monai_psscreen.workflows.kept._MAX_BYTES", 0)
        screen(tmp_path, photos, tmp_path / "again", report=True, batch_size=1)
        assert sum(passes) == 4 + 8
    assert pictures(tmp_path / "kept") == pictures(tmp_path / "again")
    assert sum("webp" in picture for picture in pictures(tmp_path / "kept")) >= 4


def test_the_most_urgent_photos_are_kept(monkeypatch):
    monkeypatch.setattr("monai_psscreen.workflows.kept._MAX_BYTES", 30)
    kept, urgencies = KeptPhotos(), np.random.default_rng(0).permutation(20)
    for urgency in urgencies:
        result = PhotoResult(name=str(urgency), frozen={"whole": np.zeros(4, np.uint8)})
        kept.offer(result, np.full(6, urgency, np.uint8), urgency)
    assert [urgency for urgency in range(20) if kept.get(str(urgency))] == [17, 18, 19]
    assert kept.get("18").pixels[0] == 18


def test_errors_that_luckily_met_no_photo_at_a_cut_off_are_not_safe():
    exact = np.full((200, DEFAULT_TASKS.num_outputs), -9.0)
    exact[:, DEFAULT_TASKS.outputs("diabetic_retinopathy").start] = 9
    glaucoma = DEFAULT_TASKS.outputs("glaucoma").start
    exact[:, glaucoma] = np.linspace(-3, 3, 200)
    fast = exact.copy()
    fast[:50, glaucoma] -= 1
    measured = agreement(Decisions.default(DEFAULT_TASKS), DEFAULT_TASKS, exact, fast)
    assert measured.referrals_changed == 0 and not measured.is_safe
    assert measured.referrals_expected == pytest.approx(1 / 4 * 1 / 6, abs=0.005)
    assert agreement(Decisions.default(DEFAULT_TASKS), DEFAULT_TASKS, exact, exact + 0.01).is_safe


def test_an_exported_log_sigmoid_stays_finite_for_a_very_sure_finding():
    nodes = [helper.make_node("Sigmoid", ["x"], ["chance"]), helper.make_node("Log", ["chance"], ["y"])]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [3])] for name in "xy"]
    model = helper.make_model(
        helper.make_graph(nodes, "gate", *ends), opset_imports=[helper.make_opsetid("", 20)], ir_version=10
    )
    _avoid_runtime_faults(model.graph)
    logits = torch.tensor([-40.0, 0, 40])
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": logits.numpy()})
    np.testing.assert_allclose(result, torch.nn.functional.logsigmoid(logits), atol=1e-6)
