import pytest
import timm
import torch
from torch.nn.functional import instance_norm

from monai_psscreen import InputError
from monai_psscreen.networks import DSU, Backbone, PSScreenNet, embed_descriptions


def small(**options):
    torch.manual_seed(0)
    return PSScreenNet(**{"backbone": "resnet18", "num_outputs": 3, "text_width": 8, "head_width": 16} | options)


def moments(x):
    return torch.stack([x.mean((2, 3)), x.std((2, 3))])


def test_dsu_redraws_the_moments_as_widely_as_the_batch_varies_and_keeps_the_pattern():
    torch.manual_seed(0)
    x = torch.randn(5, 3, 8, 8) * (1 + torch.rand(5, 3, 1, 1)) + torch.randn(5, 3, 1, 1)
    draws = [DSU(probability=1)(x) for _ in range(400)]
    shifts = (torch.stack([moments(draw) for draw in draws]) - moments(x)) / moments(x).std(1, keepdim=True)
    assert shifts.mean(0).abs().max() < 0.25
    assert (shifts.std(0) - 1).abs().max() < 0.15
    assert (torch.corrcoef(shifts.flatten(1).T) - torch.eye(30)).abs().max() < 0.25
    torch.testing.assert_close(instance_norm(draws[0]), instance_norm(x), atol=1e-3, rtol=0)


def test_dsus_gradient_is_its_finite_difference():
    def perturbed(x):
        torch.manual_seed(1)
        return DSU(probability=1)(x)

    x = torch.randn(3, 2, 2, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with pytest.warns(UserWarning, match="not a double precision"):  # DSU computes in float32
        assert torch.autograd.gradcheck(perturbed, x, eps=1e-2, atol=2e-3, rtol=0)


def test_dsu_fires_on_half_of_the_batches_and_never_in_evaluation():
    torch.manual_seed(0)
    x, dsu = torch.randn(4, 2, 3, 3), DSU()
    assert 160 < sum(not torch.equal(dsu(x), x) for _ in range(400)) < 240
    assert all(torch.equal(dsu.eval()(x), x) for _ in range(20))


@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (4, 3, 1, 1)])
def test_dsu_without_variance_stays_finite(shape):
    x = torch.ones(shape, requires_grad=True)
    DSU(probability=1)(x).square().sum().backward()
    assert x.grad.isfinite().all()


def test_a_resnet_has_six_dsu_points_and_only_the_second_stream_uses_them():
    network, calls = small(), []
    network.backbone.dsu.register_forward_hook(lambda _, inputs, __: calls.append(inputs[0].shape[1:3]))
    network(torch.rand(2, 3, 64, 64))
    assert not calls
    network.forward_features(torch.rand(2, 3, 64, 64), perturb=True)
    assert calls == [(64, 32), (64, 16), (64, 16), (128, 8), (256, 4), (512, 2)]


def test_the_published_size():
    with torch.device("meta"):
        network = PSScreenNet(text_width=300)
    folded_away = 512 * 512 + 512 + 1
    assert (sum(weight.numel() for weight in network.parameters()) + folded_away) / 1e6 == pytest.approx(46.6, abs=0.05)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripting_attention_and_gradients():
    network, images = small(head_pool=1), torch.rand(2, 3, 64, 96)
    network(images).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    logits, attention, _ = network.eval().forward_outputs(images).values()
    torch.testing.assert_close(torch.jit.script(network)(images), logits)
    assert attention.shape == (2, 3, 2, 3)
    torch.testing.assert_close(attention.sum((2, 3)), torch.ones(2, 3))


def test_frozen_stages_keep_their_weights_and_statistics():
    network = small()
    network.backbone.freeze(2)
    network.train()(torch.rand(2, 3, 64, 64)).sum().backward()
    trained = [next(part.parameters()).grad is not None for part in network.backbone.parts]
    assert trained == [False, False, False, False, True, True]
    assert not network.backbone.parts[3][0].bn1.running_mean.any()
    assert network.backbone.parts[4][0].bn1.running_mean.any()


def test_checkpointing_changes_neither_gradients_nor_statistics():
    results = []
    for checkpointing in (False, True):
        network = small()
        network.backbone.checkpointing = checkpointing
        network.forward_features(torch.rand(3, 3, 64, 64), perturb=True).square().sum().backward()
        results.append((network.backbone.parts[0].weight.grad, network.backbone.parts[3][0].bn1.running_var))
    torch.testing.assert_close(*results)


def test_weights_from_a_file_must_fit(tmp_path):
    weights = timm.create_model("resnet18").state_dict()
    torch.save(weights, tmp_path / "good.pth")
    assert torch.equal(Backbone("resnet18", pretrained=tmp_path / "good.pth").parts[0].weight, weights["conv1.weight"])
    weights["stem.weight"] = weights.pop("conv1.weight")
    torch.save(weights, tmp_path / "bad.pth")
    with pytest.raises(InputError, match=r"conv1\.weight is missing, stem\.weight is not part"):
        Backbone("resnet18", pretrained=tmp_path / "bad.pth")


def test_weights_that_cannot_be_downloaded_are_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="--pretrained FILE"):
        Backbone("resnet10t.c3_in1k", pretrained=True)
    with pytest.raises(InputError, match="--text_encoder FOLDER"):
        embed_descriptions([["drusen"]], text_encoder=str(tmp_path))


def test_a_class_is_the_mean_of_its_phrases_whatever_the_padding(text_encoder):
    both, short, long = embed_descriptions(
        [["cup", "large drusen"], ["cup"], ["large drusen"]], text_encoder=text_encoder
    )
    torch.testing.assert_close(both, (short + long) / 2)
    assert not torch.allclose(short, long)
