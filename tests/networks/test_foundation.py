import argparse

import pytest
import timm
import torch
from transformers import AutoModel

from monai_psscreen import InputError
from monai_psscreen.engines import build_optimizer
from monai_psscreen.methods import MultiHeads
from monai_psscreen.networks import Backbone, ClassMapNet
from monai_psscreen.transforms import prepare_photo
from tests.helpers import fundus


@pytest.mark.slow
@torch.no_grad()
def test_dinov2_from_the_hub_gives_the_features_of_transformers(hub):
    backbone = Backbone("facebook/dinov2-small", pretrained=True, normalize=True, image_size=(518, 518)).eval()
    image = torch.tensor(prepare_photo(fundus(), size=518).pixels).permute(2, 0, 1)[None] / 255
    feature_map, token = backbone.forward_with_token(image)
    expected = AutoModel.from_pretrained("facebook/dinov2-small")(backbone.normalize(image)).last_hidden_state
    tokens = torch.cat([token[:, None], feature_map.flatten(2).transpose(1, 2)], dim=1)
    torch.testing.assert_close(tokens, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.slow
def test_retfound_from_a_masked_autoencoders_checkpoint(tmp_path):
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in timm.create_model("vit_large_patch16_224").state_dict().items()}
    shapes = {key: shape for key, shape in shapes.items() if not key.startswith("head.")}
    shapes |= {"mask_token": (1, 1, 512), "decoder_pos_embed": (1, 197, 512), "decoder_embed.weight": (512, 1024)}
    shapes |= {"decoder_blocks.7.attn.qkv.weight": (1536, 512), "decoder_pred.bias": (768,)}
    # One random row of each, repeated, keeps the file small.
    weights = {key: (0.02 * torch.randn(shape[-1])).expand(shape) for key, shape in shapes.items()}
    torch.save({"model": weights, "optimizer": {}, "epoch": 800, "args": argparse.Namespace(lr=1)}, tmp_path / "r.pth")
    backbone = Backbone("retfound", pretrained=tmp_path / "r.pth", image_size=(32, 48))
    assert torch.equal(backbone.parts[-1].block.mlp.fc2.weight, weights["blocks.23.mlp.fc2.weight"])
    assert backbone(torch.rand(1, 3, 32, 48)).shape == (1, 1024, 2, 3)
    with pytest.raises(InputError, match="--pretrained FILE"):
        Backbone("retfound", pretrained=True)


def test_tuning_from_a_block_on_with_layerwise_rates():
    network = ClassMapNet(backbone="vit_tiny_patch16_224", num_outputs=1, image_size=(32, 32))
    network.backbone.freeze(9)
    rates = {"learning_rate": 1e-2, "backbone_learning_rate": 1e-4, "layer_decay": 0.5}
    optimizer = build_optimizer(MultiHeads(network), weight_decay=0, device=torch.device("cpu"), **rates)
    rate = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    by_block = [rate.get(part.block.attn.qkv.weight) for part in network.backbone.parts[1:]]
    assert by_block == [None] * 9 + [2.5e-5, 5e-5, 1e-4]
    assert rate[network.classifier.weight] == 1e-2
    assert rate.keys() == {weight for weight in network.parameters() if weight.requires_grad}


@pytest.mark.parametrize(("name", "frozen"), [("resnet10t", 2), ("vit_tiny_patch16_224", 10), ("resnet10t", "all")])
def test_a_backbone_goes_on_from_its_frozen_output(name, frozen):
    backbone, image = Backbone(name, normalize=True, image_size=(64, 64)), torch.rand(3, 3, 64, 64)
    backbone.freeze(frozen)
    cached = {"whole": backbone.frozen()(image)}
    torch.testing.assert_close(backbone(cached), backbone(image))
    backbone.dsu.probability = 1
    assert not torch.allclose(backbone(cached, perturb=True), backbone(cached))
