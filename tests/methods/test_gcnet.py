from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen import methods, networks
from monai_psscreen.methods.baselines.cct import _PERTURBATIONS, _cut_objects
from monai_psscreen.methods.pseudo_masks import confident_mask, ups_selection
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks
from monai_psscreen.transforms import RandPepperFlipd
from monai_psscreen.transforms.strong import strong_view, warp_mask

TASKS = Tasks([DEFAULT_TASKS["glaucoma"]])
SMALL = {"backbone": "resnet10t", "num_outputs": 1, "num_structures": 3, "output_stride": 16}
METHODS = {
    "code": (partial(methods.GCNet, epochs=2, pseudo_mask_threshold=0), partial(networks.GCNet, width=0.03)),
    "gcnet_ups": (
        partial(methods.GCNet, epochs=2, pseudo_masks="ups"),
        partial(networks.GCNet, width=0.03, dropout=0.3),
    ),
    "ups": (partial(methods.UPS, epochs=2), partial(networks.EncoderDecoderNet, width=0.03, dropout=0.3)),
    "fixmatch": (partial(methods.FixMatch, pseudo_mask_threshold=0), partial(networks.EncoderDecoderNet, width=0.03)),
    "cct": (partial(methods.CCT, epochs=2), networks.PixelShuffleNet),
}


def build(name, **options):
    torch.manual_seed(0)
    method, network = METHODS[name]
    return method(network(**SMALL), tasks=TASKS, **options)


def batch(*values, side=32):
    """Each photo's mask has one value all over."""
    mask = torch.tensor(values, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, side, side)
    images = torch.rand(len(values), 3, side, side, generator=torch.Generator().manual_seed(0))
    return {"image": images, "label": torch.ones(len(values), 1), "mask": mask, "has_mask": mask[:, 0, 0, 0] != 255}


@pytest.mark.parametrize("name", METHODS)
def test_gradients_are_finite_without_a_mask_and_with_one_structure(name):
    method = build(name)
    method.start_epoch(1)
    for values in ((255, 255), (2, 255), (0, 0)):
        method.zero_grad()
        losses = method(batch(*values))
        losses["total"].backward()
        assert all(loss.isfinite() for loss in losses.values())
        assert all(weight.grad.isfinite().all() for weight in method.parameters() if weight.grad is not None)
        assert all(module.training for module in method.modules())
        if name in ("fixmatch", "cct"):
            assert (losses.get("pseudo_mask", losses.get("consistency")) > 0) == (255 in values)


def test_the_published_width_takes_a_step_and_has_both_links():
    network = networks.GCNet(num_outputs=5, num_structures=5)
    image = torch.rand(2, 3, 32, 48)
    shapes = [tuple(each.shape[1:]) for each in network.backbone(image)]
    assert shapes == [(256, 16, 24), (512, 8, 12), (1024, 8, 12), (2048, 8, 12)]
    assert [unit.conv2.dilation[0] for unit in network.backbone.parts[-1]] == [1, 4, 4]
    assert [step[0][0].out_channels for step in network.decoder.steps] == [1024, 512, 256, 64]
    assert network.classifier[0].in_features == 2048 + 1024 + 8
    assert network.gate(torch.randn(8, 2048, 1, 1)).min() > 0.5
    outputs = network.forward_all(image)
    assert (outputs["segmentation"].shape[1:], outputs["embedding"].shape[1:]) == ((5, 32, 48), (2, 32, 48))
    for output, layer in (("logits", network.metric), ("segmentation", network.gate)):
        assert torch.autograd.grad(outputs[output].square().sum(), next(layer.parameters()), retain_graph=True)[0].any()


@pytest.mark.parametrize(
    ("variant", "epoch", "masks", "used"),
    [
        ("code", 0, (255, 255), False),
        ("code", 1, (255, 255), True),
        ("code", 1, (1, 255), False),
        ("paper", 1, (1, 255), True),
        ("paper", 1, (1, 2), False),
    ],
)
def test_when_pseudo_masks_are_used(variant, epoch, masks, used):
    method = build("code", variant=variant)
    method.start_epoch(epoch)
    losses = method(batch(*masks))
    assert (losses["pseudo_mask"] > 0) == used


@pytest.mark.parametrize(
    ("weight", "terms"),
    [
        ("classification_weight", ["classification"]),
        ("segmentation_weight", ["segmentation", "pseudo_mask"]),
        ("embedding_weight", ["embedding"]),
    ],
)
def test_each_weight_scales_its_own_terms(weight, terms):
    def losses(value):
        method = build("code", variant="paper", **{weight: value})
        method.start_epoch(1)
        return method(batch(1, 255))

    once, thrice = losses(1), losses(3)
    assert all(once[term] > 0 for term in terms)
    torch.testing.assert_close(thrice["total"] - once["total"], 2 * sum(once[term] for term in terms))


def test_selecting_pixels():
    # Sure and steady; sure but unsteady; steady but unsure.
    passes = torch.tensor([[[0.999, 0.999, 0.6]], [[0.999, 0.7, 0.6]]]).view(2, 1, 1, 1, 3)
    logits = torch.cat([1 - passes, passes], dim=2).log()
    assert confident_mask(logits[1], 0.65).flatten().tolist() == [1, 1, 255]
    present, absent = ups_selection(logits)
    assert present.flatten().tolist() == [1, 255, 255]
    assert absent.view(2, 3).tolist() == [[True, False, False], [False, False, False]]


def test_cct_perturbs_each_decoder_and_cuts_within_objects():
    method, x = build("cct"), torch.rand(2, 512, 12, 12) + 0.1
    objects = torch.zeros(2, 1, 12, 12, dtype=torch.bool)
    objects[0, 0, 1:11, 2:7] = True
    assert len(method.decoders) == 30
    assert not any(torch.equal(perturb(x, objects, method.decoders[0]), x) for perturb in _PERTURBATIONS)
    cut = (_cut_objects(x, objects, None) == 0).all(1, keepdim=True)
    assert cut.sum() == (cut & objects).sum() == 4 * 2


def test_the_strong_view_moves_the_mask_along():
    mask = torch.zeros(1, 40, 60, dtype=torch.long)
    mask[:, 5:25, 10:40] = 1
    agreements = []
    for seed in range(60):
        torch.manual_seed(seed)
        view, moves = strong_view(0.1 + 0.3 * mask.expand(3, -1, -1))
        moved, outside_cutout = warp_mask(mask, moves)[0], view[0] != 0.5
        inside, outside = (view[0][outside_cutout & (moved == value)] for value in (1, 0))
        if inside.median() != outside.median():  # a few operations flatten so plain a picture
            agreements.append(((inside - inside.median()).abs() < (inside - outside.median()).abs()).float().mean())
    assert len(agreements) > 45
    assert min(agreements) > 0.85


@given(st.integers(0, 1000), st.booleans())
def test_pepper_and_flips_keep_photo_and_mask_together(seed, vertical):
    mask = torch.zeros(8, 1, 40, 50, dtype=torch.uint8)
    mask[..., :10, :20] = 1
    transform = RandPepperFlipd("image", mask_key="mask", vertical=vertical).set_random_state(seed)
    moved = transform({"image": 100 + 50 * mask.expand(-1, 3, -1, -1), "mask": mask})
    noise = (moved["image"] == 0) | (moved["image"] == 1)
    assert ((moved["image"] > 0.5) == moved["mask"])[~noise].all()
    assert all(share == 0 or 0.03 < share < 0.07 for share in noise.float().mean((1, 2, 3)))
    assert vertical or not moved["mask"][..., 10:, :].any()
