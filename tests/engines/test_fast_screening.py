"""What makes screening fast changes next to nothing in its results."""

import pytest
import torch

from monai_psscreen.engines import PhotoInferer
from monai_psscreen.networks import ProbeNet


@pytest.mark.parametrize(("processor", "rounds"), [({"avx512_bf16": True}, True), ({}, False)])
def test_only_scoring_rounds_a_transformers_blocks_and_only_where_that_is_faster(processor, rounds, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor, raising=False)
    torch.manual_seed(0)
    network = ProbeNet(backbone="vit_tiny_patch16_224", num_outputs=1, stages=2, image_size=(64, 64)).eval()
    images = torch.rand(3, 3, 64, 64)
    with torch.no_grad():
        exact = PhotoInferer(precision="float32")(images, network.forward_outputs)["features"]
        default = PhotoInferer()(images, network.forward_outputs)["features"]
        assert torch.equal(network.forward_outputs(images)["features"], exact)
    assert default.dtype == torch.float32 and torch.equal(default, exact) != rounds
    torch.testing.assert_close(default, exact, atol=0.01, rtol=0)
    torch.testing.assert_close(PhotoInferer()(images, network.forward_outputs)["features"], exact)
