"""What holds for every network of the package, and which methods may train it."""

import pytest
import torch

from monai_psscreen import InputError, methods, networks
from monai_psscreen.engines import PhotoInferer
from monai_psscreen.networks import ScreeningNetwork
from monai_psscreen.networks.gcnet.segmenting import SegmentingNetwork
from monai_psscreen.networks.psscreen.network import TextGuidedNet
from monai_psscreen.tasks import DEFAULT_TASKS
from tests.helpers import GCNET, draw_discs, run, write_datasets

EXPORTED = [getattr(networks, name) for name in networks.__all__]
NETWORKS = [kind for kind in EXPORTED if isinstance(kind, type) and issubclass(kind, ScreeningNetwork)]
NETWORKS.remove(ScreeningNetwork)


def small(kind):
    """With every weight off its start, so that no part that starts at zero goes unnoticed."""
    torch.manual_seed(0)
    arguments = {"backbone": "test_resnet", **kind.output_arguments(DEFAULT_TASKS)}
    if issubclass(kind, SegmentingNetwork):
        arguments |= {"num_structures": 3} | ({} if kind is networks.PixelShuffleNet else {"width": 0.01})
    else:
        arguments |= {"image_size": (48, 48), "stages": 2}
    if issubclass(kind, TextGuidedNet):
        arguments |= {"head_width": 8, "text_width": 8}
    network = kind(**arguments).eval()
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


@pytest.mark.parametrize("kind", NETWORKS)
@torch.no_grad()
def test_forward_is_the_head_of_the_features_and_the_arguments_rebuild_the_network(kind):
    network, images = small(kind), torch.rand(2, 3, 48, 48)
    logits = network(images)
    assert logits.shape == (2, 11) and not torch.equal(*logits)
    assert torch.equal(network.forward_head(network.forward_features(images)), logits)
    assert torch.equal(network.forward_outputs(images)["logits"], logits)
    rebuilt = kind(**network.arguments).eval()
    rebuilt.load_state_dict(network.state_dict())
    assert torch.equal(rebuilt(images), logits)


@pytest.mark.parametrize("kind", [networks.PSScreenNet, networks.ProbeNet, networks.RobustNet, networks.TwoViewNet])
@torch.no_grad()
def test_cached_tensors_stand_in_for_photos_also_when_memory_runs_out(kind):
    network, images = small(kind), torch.rand(3, 3, 48, 48)
    assert network.frozen_views() == []
    network.backbone.freeze(1)
    cached = {name: tensor for view in network.frozen_views() for name, tensor in view(images).items()}

    def with_room_for_one(part):
        if len(part["whole"]) > 1:
            raise torch.OutOfMemoryError
        return network.forward_outputs(part)

    torch.testing.assert_close(PhotoInferer()(cached, with_room_for_one), network.forward_outputs(images))


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        (methods.PSScreen, networks.TwoViewNet),
        (methods.PSScreen, networks.RobustNet),
        (methods.PSScreen, networks.ClassMapNet),
        (methods.CALDNR, networks.TwoViewNet),
        (methods.RobustPSScreen, networks.PSScreenNet),
    ],
)
def test_a_method_refuses_another_familys_network(method, kind):
    with pytest.raises(InputError, match=f"{method.__name__} cannot train all of a {kind.__name__}"):
        method(small(kind))


def test_a_layer_that_no_loss_reaches_stops_training(tmp_path):
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "width": 0.01, "output_stride": 32}
    settings["datasets"] = write_datasets(tmp_path / "datasets.yaml", draw_discs(tmp_path, count=10, masks=10))
    settings["method"] = {"_target_": "monai_psscreen.methods.LabelsOnly", "network": "@network", "tasks": "@tasks"}
    with pytest.raises(InputError, match=r"LabelsOnly would leave part of the GCNet untrained: embedding\.weight"):
        run(GCNET / "train", bundle_root=tmp_path, epochs=1, steps_per_epoch=1, **settings)
    assert not (tmp_path / "models/model.pt").exists()
