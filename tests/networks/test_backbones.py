import numpy as np
import onnxruntime
import pytest
import timm
import torch

from monai_psscreen import InputError, store
from monai_psscreen.apps.export import _to_onnx
from monai_psscreen.networks import Backbone, PSScreenNet
from monai_psscreen.networks.backbones.vmamba import SelectiveScan2d, VMambaTiny, linear_scan
from monai_psscreen.tasks import DEFAULT_TASKS

SIZE = (64, 96)
# Each with its number of DSU points. The small ones of timm's own tests stand in for their families.
BACKBONES = {"test_resnet": 6, "test_vit": 7, "test_convnext": 5, "regnetx_002": 5}
LARGE = ["convnextv2_atto", "swin_tiny_patch4_window7_224", "vit_small_patch14_dinov2", "vmamba_tiny"]


def large(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "dsu_points"), [*BACKBONES.items(), *(large(name, 5) for name in LARGE)])
def test_contract(name, dsu_points, tmp_path):
    torch.manual_seed(0)
    network = PSScreenNet(backbone=name, text_width=8, head_width=16, head_pool=1, image_size=SIZE)
    images, changed = torch.rand(3, 3, *SIZE), []
    network.backbone.dsu.probability = 1
    hook = network.backbone.dsu.register_forward_hook(
        lambda _, given, output: changed.append(not torch.equal(given[0], output))
    )
    features = network.forward_features(images, perturb=True)
    assert (features.shape, changed) == ((3, 11, 16), [True] * dsu_points)
    network.forward_head(features).square().sum().backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())
    hook.remove()

    with torch.no_grad():
        logits, attention, _ = network.eval().forward_outputs(images).values()
        assert logits.shape == attention.shape[:2] == (3, 11)
        assert attention.shape[2] < attention.shape[3]
        assert torch.equal(network.forward_features(images, perturb=True), network.forward_features(images))
        store.StoredModel(tmp_path).save(network, store.describe(network, DEFAULT_TASKS, image_size=SIZE))
        assert torch.equal(store.StoredModel(tmp_path).load_network()(images), logits)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", *map(large, ["test_convnext", "regnetx_002", *LARGE])])
def test_onnx_gives_the_same_logits(name):
    torch.manual_seed(0)
    # Later stages and repeated blocks add no new operation, and exporting some takes minutes.
    stages = 1 if name == "vmamba_tiny" or "vit" in name else 2
    network = PSScreenNet(backbone=name, text_width=8, head_width=16, image_size=SIZE, stages=stages).eval()
    if name == "vmamba_tiny":
        del network.backbone.parts[1][-2]
    images = torch.rand(3, 3, *SIZE)
    logits = network(images).detach()
    session = onnxruntime.InferenceSession(_to_onnx(network, SIZE).SerializeToString())
    np.testing.assert_allclose(session.run(["logits"], {"image": images.numpy()})[0], logits, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["convnext_atto", large("swin_tiny_patch4_window7_224"), "vit_tiny_patch16_224", "efficientnet_b0"]
)
def test_a_file_for_another_size_loads_and_gives_timms_features(name, tmp_path):
    torch.save({"model": timm.create_model(name).state_dict()}, tmp_path / "weights.pth")
    backbone = Backbone(name, pretrained=tmp_path / "weights.pth", image_size=(64, 64)).eval()
    size = {"img_size": 64} if "224" in name else {}
    model = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"file": tmp_path / "weights.pth", "custom_load": False}, **size
    )
    image = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        expected = model.eval().forward_intermediates(image, indices=1, norm="vit" in name, intermediates_only=True)[-1]
        torch.testing.assert_close(backbone(image), expected)


def test_a_model_that_cannot_be_cut_is_refused():
    with pytest.raises(InputError, match="cannot be cut into stages"):
        Backbone("mixer_s32_224", image_size=(64, 64))


@pytest.mark.parametrize("length", [1, 2, 7, 64, 301])
def test_the_parallel_scan_equals_the_recurrence(length):
    decay, inputs = torch.rand(2, 2, 3, length, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    states = [torch.zeros(2, 3)]
    for step in range(length):
        states.append(decay[..., step] * states[-1] + inputs[..., step])
    torch.testing.assert_close(linear_scan(decay, inputs), torch.stack(states[1:], dim=-1))


@torch.no_grad()
def test_the_scan_block_equals_four_walks_over_the_map():
    torch.manual_seed(0)
    block, x = SelectiveScan2d(16), torch.randn(1, 3, 5, 16)
    for weight in (block.A_logs, block.Ds, block.dt_projs_bias):
        weight.normal_()
    u = torch.nn.functional.silu(block.conv2d(block.in_proj(x).permute(0, 3, 1, 2)))[0]
    by_rows = [(row, column) for row in range(3) for column in range(5)]
    by_columns = [(row, column) for column in range(5) for row in range(3)]
    total = torch.zeros(3, 5, 16)
    for direction, walk in enumerate([by_rows, by_columns, by_rows[::-1], by_columns[::-1]]):
        state, own = 0, slice(16 * direction, 16 * direction + 16)
        for row, column in walk:
            delta, write, read = (block.x_proj_weight[direction] @ u[:, row, column]).split(1)
            step = torch.nn.functional.softplus(
                block.dt_projs_weight[direction] @ delta + block.dt_projs_bias[direction]
            )
            state = (-step * block.A_logs[own, 0].exp()).exp() * state + step * write * u[:, row, column]
            total[row, column] += read * state + block.Ds[own] * u[:, row, column]
    torch.testing.assert_close(block(x)[0], block.out_proj(block.out_norm(total)), atol=1e-5, rtol=1e-4)


def test_vmamba_has_the_size_and_layout_of_its_checkpoint(tmp_path):
    model = VMambaTiny().eval()
    weights = model.state_dict()
    assert sum(weight.numel() for weight in model.parameters()) == 30_249_064
    published = {
        "patch_embed.0.weight": (48, 3, 3, 3),
        "patch_embed.2.bias": (48,),
        "patch_embed.5.weight": (96, 48, 3, 3),
        "patch_embed.7.weight": (96,),
        "layers.0.downsample.1.weight": (192, 96, 3, 3),
        "layers.2.downsample.3.weight": (768,),
        "layers.2.blocks.7.op.x_proj_weight": (4, 26, 384),
        "layers.2.blocks.7.op.dt_projs_weight": (4, 384, 24),
        "layers.3.blocks.1.op.A_logs": (3072, 1),
        "layers.3.blocks.1.mlp.fc1.weight": (3072, 768),
        "classifier.head.weight": (1000, 768),
    }
    assert {key: weights[key].shape for key in published} == published
    torch.save({"model": weights}, tmp_path / "vmamba.pth")
    image = torch.rand(1, 3, 64, 64)
    features = Backbone("vmamba_tiny", pretrained=tmp_path / "vmamba.pth").eval()(image)
    torch.testing.assert_close(
        model.classifier.head(model.classifier.norm(features.permute(0, 2, 3, 1)).mean((1, 2))), model(image)
    )
    with pytest.raises(InputError, match="--pretrained FILE"):
        Backbone("vmamba_tiny", pretrained=True)
