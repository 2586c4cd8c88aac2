import numpy as np
import pytest
import torch
from torch.nn import functional as F

from monai_psscreen.data.synthetic import GRADES, Camera, draw_fundus
from monai_psscreen.networks.meters.cup_meter import CupMeter
from monai_psscreen.networks.meters.finder import DiscFinder, disc_view
from monai_psscreen.transforms.preparation import prepare_photo


@pytest.fixture(scope="module")
def meter():
    return CupMeter()


@pytest.fixture(scope="module")
def eyes():
    """Four healthy eyes, four with glaucoma, and their discs. The meter was trained on another kind of drawing."""
    findings = [dict.fromkeys(GRADES, 0) | {"glaucoma": seed // 4} for seed in range(8)]
    photos = [draw_fundus(each, Camera(), np.random.default_rng(seed))[0] for seed, each in enumerate(findings)]
    image = torch.tensor(np.stack([prepare_photo(photo, size=256).pixels for photo in photos])).permute(0, 3, 1, 2)
    return image / 255, DiscFinder()(image / 255)[0]


def test_it_measures_small_and_large_cups(meter, eyes):
    assert meter(*eyes).tolist() == pytest.approx([5.5 / 21] * 4 + [16.5 / 21] * 4, abs=0.13)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda image, at: (image * torch.tensor([0.5, 0.6, 0.8]).view(3, 1, 1), at), id="dark and tinted"),
        pytest.param(lambda image, at: (F.avg_pool2d(image, 2), at), id="shrunk"),
        pytest.param(lambda image, at: (disc_view(image, at, width=0.6, size=256), 0 * at), id="a narrow field"),
        pytest.param(lambda image, at: (image, at + 0.05), id="found off centre"),
    ],
)
def test_the_ratio_does_not_depend_on_the_camera(meter, eyes, change):
    torch.testing.assert_close(meter(*change(*eyes)), meter(*eyes), rtol=0, atol=0.07)


def test_it_keeps_full_precision_and_stays_finite_without_a_disc(meter, eyes):
    with torch.autocast("cpu", torch.bfloat16):
        rounded = meter(*eyes)
    torch.testing.assert_close(rounded, meter(*eyes))
    blank = meter(torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 3, 64, 64), torch.tensor([[0, 0], [1, -1]]))
    assert blank.isfinite().all()


def test_a_cup_outlined_larger_than_its_disc_has_a_ratio_of_one(eyes):
    swapped = CupMeter()
    swapped.head[-1].weight, swapped.head[-1].bias = swapped.head[-1].weight.flip(0), swapped.head[-1].bias.flip(0)
    sizes = swapped.trace(*eyes)[1]
    assert (sizes[:, 1] > 1.05 * sizes[:, 0]).all()
    assert swapped(*eyes).tolist() == [1] * 8


def test_a_trace_holds_the_very_ratio_and_its_masks_are_not_mirrored(meter, eyes):
    image, centres = eyes
    _, sizes, _ = meter.trace(image, centres)
    assert torch.equal(sizes[:, 1] / (sizes[:, 0] + 1e-3), meter(image, centres))

    # A bright spot in one quarter of the disc pulls the cup there.
    lopsided = image[:1].clone()
    x, y = ((centres[0] + 1) * 128).round().int().tolist()
    lopsided[..., y - 11 : y + 2, x - 11 : x + 2] = image[0, :, y, x].view(3, 1, 1)
    cup = meter.trace(lopsided, centres[:1])[0][0, 1]
    assert cup[:16, :16].sum() > 1.5 * max(cup[16:, :16].sum(), cup[:16, 16:].sum())
