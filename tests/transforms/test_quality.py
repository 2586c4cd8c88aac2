import io

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_images

from monai_psscreen.transforms import prepare_photo
from monai_psscreen.transforms.quality import doubt
from tests.helpers import fundus, read_csv

PIXELS = fundus()


def judge(photo, size=160):
    return doubt(prepare_photo(photo, size=size))


def glow(colour):
    """An aperture with nothing in it, as an eyelid leaves it."""
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 300)] * 2))
    return (((1 - 0.3 * radius**2) * (radius < 1))[..., None] * colour).astype(np.uint8)


def chart(kind):
    figure = Figure(facecolor="black" if kind == "dark pie" else "white")
    axes = figure.subplots()
    if kind == "bars":
        axes.bar(range(5), [3, 1, 4, 1, 5], color="orange")
    else:
        axes.pie([3, 1, 4, 2])
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return Image.open(file)


def screenshot(background, ink):
    pixels = np.full((600, 900, 3), background, np.uint8)
    pixels[:40] = (40, 90, 200)
    for row in range(70, 600, 24):
        cv2.putText(
            pixels, "Patient list, page 1 of 12, sorted by date" * 2, (20, row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink
        )
    return pixels


@pytest.mark.parametrize(
    ("photo", "reason"),
    [
        (np.zeros_like(PIXELS), "blank"),
        (np.full_like(PIXELS, 255), "blank"),
        (np.full_like(PIXELS, (200, 90, 40)), "blank"),
        (PIXELS // 14, "far too dark"),
        (cv2.multiply(PIXELS, (6, 6, 6)), "far too bright"),
        (PIXELS[::4, ::4], "too small"),
        (PIXELS[..., 1], "not a colour fundus photo"),
        (PIXELS[..., [1, 0, 2]], "not a colour fundus photo"),
        (PIXELS[..., ::-1], "red and blue look swapped"),
        (np.concatenate([PIXELS[:170] // 12, PIXELS[170:]]), "mostly in shadow"),
        (np.concatenate([PIXELS[:, :150], PIXELS[:, 150:] // 6], axis=1), "mostly in shadow"),
        (glow((200, 120, 90)), "no retina can be seen"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_doubt_is_named(photo, reason):
    assert judge(photo).startswith(reason)


def test_a_grey_blue_cataract_passes():
    hazy = 0.1 * cv2.GaussianBlur(PIXELS, (0, 0), 2) + glow((100, 115, 150))[18:282, 6:294] * PIXELS.any(
        2, keepdims=True
    )
    assert judge(hazy.astype(np.uint8)) == ""


def test_sharp_and_blurred_eyes_pass():
    assert judge(PIXELS) == judge(cv2.GaussianBlur(PIXELS, (0, 0), 6)) == ""


@pytest.mark.parametrize("size", [128, 512])
def test_ordinary_pictures_are_flagged(size):
    pictures = [*load_sample_images().images, *map(chart, ("bars", "pie", "dark pie"))]
    pictures += [
        screenshot(250, (0, 0, 0)),
        screenshot((30, 30, 36), (220, 220, 220)),
        screenshot((48, 10, 36), (255,) * 3),
    ]
    assert [judge(picture, size) for picture in pictures] == ["not a colour fundus photo"] * len(pictures)


def test_real_photos(shared):
    assert all(judge(path) for path in (shared / "data/photos/not-fundus").iterdir())
    assert not any(judge(path) for path in (shared / "data/photos/full-size").iterdir())
    rows = read_csv(shared / "data/sites/odir_test/labels.csv")
    flagged = np.array([bool(judge(shared / "data/sites/odir_test/images" / row["image"])) for row in rows])
    assert flagged.mean() <= 0.03
    assert flagged[[row["cataract"] == "1" for row in rows]].mean() <= 0.1
