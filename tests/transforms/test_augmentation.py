import colorsys
import io

import numpy as np
import pytest
import torch
from PIL import Image

from monai_psscreen.networks.robust.camera import _compressed, _jpeg_steps, other_cameras
from monai_psscreen.transforms import RandFundusAugmentd
from monai_psscreen.transforms.augmentation import _window_median, median_blur, shift_hsv
from tests.helpers import fundus

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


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


@devices
@pytest.mark.parametrize("size", [3, 7, 15])
def test_the_median_for_gpus_equals_the_one_for_cpus(device, size):
    levels = torch.randint(256, (2, 3, 20, 24), generator=torch.Generator().manual_seed(0)).float()
    torch.testing.assert_close(_window_median(levels.to(device), size).cpu() / 255, median_blur(levels / 255, size))


def test_hsv_shift_equals_the_standard_library():
    generator = torch.Generator().manual_seed(0)
    pixels, shifts = torch.rand(50, 3, generator=generator), 0.1 * torch.randn(50, 3, generator=generator)
    for before, shift, after in zip(pixels, shifts, shift_hsv(pixels[..., None, None], shifts), strict=True):
        hue, saturation, value = np.add(colorsys.rgb_to_hsv(*before.tolist()), shift.tolist())
        expected = colorsys.hsv_to_rgb(hue % 1, saturation.clip(0, 1), value.clip(0, 1))
        assert after.flatten().tolist() == pytest.approx(expected, abs=1e-5)


@devices
@pytest.mark.parametrize("hazy", [False, True])
def test_a_photos_other_camera_depends_on_its_seed_alone(device, hazy):
    photos = torch.from_numpy(fundus()[60:160, 40:190]).permute(2, 0, 1).expand(8, -1, -1, -1) / 255
    randoms = [np.random.default_rng(seed) for seed in range(8)]
    with torch.autocast(device, torch.bfloat16):
        together = other_cameras(photos.to(device), randoms, hazy=hazy).cpu()
    for seed, changed in enumerate(together):
        alone = other_cameras(photos[:1], [np.random.default_rng(seed)], hazy=hazy)[0]
        # A frequency that lies between two of JPEG's steps may be rounded either way.
        assert (changed - alone).abs().mean() < 0.001 < 0.01 < (changed - photos[0]).abs().mean()


@pytest.mark.parametrize("quality", [40, 70, 94])
def test_the_cameras_compression_is_close_to_a_real_jpeg(quality):
    pixels, file = fundus()[:250], io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    real, original = (torch.tensor(np.array(each)).permute(2, 0, 1) / 255 for each in (Image.open(file), pixels))
    imitated = _compressed(original[None], torch.tensor(_jpeg_steps(quality))[None])[0]
    assert (imitated - real).abs().mean() < 0.4 * (original - real).abs().mean()
