import colorsys

import pytest
import torch

from monai_psscreen.transforms import RandFundusAugmentd
from monai_psscreen.transforms.augmentation import _window_median, median_blur, shift_hsv


def augment(batch, seed, **options):
    return RandFundusAugmentd("image", **options).set_random_state(seed)(batch)


def test_it_depends_on_the_seed_alone_and_leaves_its_input():
    images = torch.rand(1, 3, 24, 32).repeat(8, 1, 1, 1)
    before = images.clone()
    first, again, other = (augment({"image": images}, seed)["image"] for seed in (1, 1, 2))
    assert torch.equal(images, before)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert len(first.flatten(1).unique(dim=0)) == 8
    assert 0 <= first.min() <= first.max() <= 1


def test_one_photo_in_bytes():
    result = augment({"image": torch.full((3, 16, 16), 128, dtype=torch.uint8)}, 0)["image"]
    assert result.shape == (3, 16, 16)
    assert result[:, 8, 8].mean().item() == pytest.approx(0.5, abs=0.35)


def test_a_mask_moves_with_its_photo_and_keeps_its_shape():
    rows, columns = torch.meshgrid(torch.arange(48), torch.arange(96), indexing="ij")
    masks = ((rows - 20) ** 2 + (columns - 38) ** 2 < 64).long().repeat(32, 1, 1, 1) * 2
    moved = augment({"image": masks.repeat(1, 3, 1, 1) / 2, "mask": masks}, 0, mask_key="mask")
    assert set(moved["mask"].unique().tolist()) == {0, 2}
    assert not torch.equal(moved["mask"], masks)
    assert ((moved["image"].mean(1, keepdim=True) > 0.45) != (moved["mask"] > 0)).float().mean() < 0.005
    heights, widths = moved["mask"].any(3).sum((1, 2)), moved["mask"].any(2).sum((1, 2))
    assert (heights - widths).abs().max() <= 2  # a circle stays a circle on a photo that is not square


@pytest.mark.parametrize("size", [3, 5, 7])
def test_the_median_for_gpus_equals_the_one_for_cpus(size):
    levels = torch.randint(256, (3, 20, 24), generator=torch.Generator().manual_seed(0)).float()
    torch.testing.assert_close(_window_median(levels, size) / 255, median_blur(levels / 255, size))


def test_hsv_shift_equals_the_standard_library():
    image = torch.rand(3, 50, 1, generator=torch.Generator().manual_seed(0))
    for before, after in zip(image[..., 0].T, shift_hsv(image, -0.05, 0.03, -0.02)[..., 0].T, strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*before.tolist())
        expected = colorsys.hsv_to_rgb((hue - 0.05) % 1, min(saturation + 0.03, 1), max(value - 0.02, 0))
        assert after.tolist() == pytest.approx(expected, abs=1e-5)
