import io
import subprocess
import sys

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_images

from monai_psscreen.apps.demo import SITES
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.transforms import prepare_photo
from monai_psscreen.transforms.quality import (
    DISC_IN_SHADOW,
    GLARE,
    HAZE,
    MAY_BE_DISEASE,
    NO_LANDMARKS,
    SEVERAL_VIEWS,
    doubt,
)
from tests.helpers import fundus, read_csv

PIXELS = fundus()
HEALTHY = {"glaucoma": 0, "cataract": 0, "amd": 0, "diabetic_retinopathy": 0}
EYE, _ = draw_fundus(HEALTHY, Camera(size=(256, 256)), np.random.default_rng(0))


def judge(photo, size=160):
    return doubt(prepare_photo(photo, size=size))


def glow(colour):
    """An aperture with nothing in it, as an eyelid leaves it."""
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 300)] * 2))
    return (((1 - 0.3 * radius**2) * (radius < 1))[..., None] * colour).astype(np.uint8)


def covered(pixels, colour, *, radius, opacity=1.0, centre=(0, 0), hardness=4):
    """With a round patch on the eye. Lengths are in halves of the photo's side."""
    across, down = np.meshgrid(*[np.linspace(-1, 1, len(pixels))] * 2)
    distance = np.hypot(across - centre[0], down - centre[1]) / radius
    cover = (opacity * np.exp(-(distance**hardness)) * (pixels.max(2) > 12))[..., None]
    return (pixels * (1 - cover) + cover * colour).astype(np.uint8)


def tiled(view, rows, columns, *, gap=0, background=0):
    view = np.where(view.any(2, keepdims=True), view, background).astype(np.uint8)
    return np.tile(np.pad(view, ((gap, gap), (gap, gap), (0, 0)), constant_values=background), (rows, columns, 1))


@pytest.fixture(scope="module")
def real_eye(shared):
    """A healthy eye, with its macula in the centre and its disc at about (0.56, -0.04)."""
    return prepare_photo(shared / "data/photos/full-size/hrf_01_h.jpg", size=640).pixels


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


def test_a_dense_grey_blue_cataract_is_only_hazy():
    veil = glow((100, 115, 150))[18:282, 6:294] * PIXELS.any(2, keepdims=True)
    assert judge((0.1 * cv2.GaussianBlur(PIXELS, (0, 0), 2) + veil).astype(np.uint8)) == HAZE


@pytest.mark.parametrize("size", [160, 448])
@pytest.mark.parametrize(
    ("photo", "reason"),
    [
        pytest.param(covered(EYE, (255, 240, 220), radius=0.55), GLARE, id="cream glare"),
        pytest.param(covered(EYE, (210, 225, 255), radius=0.25, hardness=30), GLARE, id="small hard glare"),
        pytest.param(covered(EYE, (255, 255, 255), radius=0.5, opacity=0.6), GLARE, id="faint glare"),
        pytest.param(covered(EYE, (170, 160, 150), radius=0.6, opacity=0.85), GLARE, id="macular haze"),
        pytest.param(cv2.GaussianBlur(EYE, (0, 0), 6), HAZE, id="blur"),
        pytest.param(tiled(EYE, 1, 2), SEVERAL_VIEWS, id="round pair"),
        pytest.param(tiled(EYE, 2, 1, gap=20), SEVERAL_VIEWS, id="one above the other"),
        pytest.param(tiled(EYE, 2, 2), SEVERAL_VIEWS, id="four that touch"),
        pytest.param(tiled(EYE, 2, 3, gap=8, background=255), SEVERAL_VIEWS, id="six on paper"),
        pytest.param(tiled(EYE[40:216, 40:216], 1, 2), SEVERAL_VIEWS, id="oblong pair"),
        pytest.param(np.hstack([EYE[40:216, 40:216], fundus(3)[50:226, 60:236]]), SEVERAL_VIEWS, id="two oblong eyes"),
    ],
)
def test_a_hidden_retina_is_named(photo, reason, size):
    assert judge(photo, size) == reason


@pytest.mark.parametrize("size", [32, 64, 160, 448])
def test_drawn_eyes_pass_with_and_without_cataract(size):
    random = np.random.default_rng(size)
    for site in SITES.values():
        for cataract in (0, 1) * 5:
            photo, _ = draw_fundus(draw_findings(random) | {"cataract": cataract}, site.camera, random)
            assert judge(photo, size) == ""


def test_a_dark_spot_does_not_make_two_views():
    for across in np.linspace(-0.6, 0.6, 7):
        assert judge(covered(EYE, (0, 0, 0), radius=0.06, centre=(across, 0.1))) != SEVERAL_VIEWS


def test_a_part_of_the_eye_may_be_pale_and_smooth():
    photo = prepare_photo(covered(EYE, (255, 240, 220), radius=0.55), size=256)
    assert doubt(photo) == GLARE
    assert doubt(photo, whole_eye=False) == ""


@pytest.mark.parametrize("shape", [(1, 400), (400, 9), (60, 400), (400, 130)])
def test_a_strip_is_doubted(shape):
    assert judge(cv2.resize(EYE, shape), 448)


@pytest.mark.parametrize("size", [160, 448])
def test_faults_of_a_real_eye(real_eye, size):
    aperture = glow((1.5, 1.5, 1.5))
    assert judge(real_eye, size) == ""
    assert judge(covered(real_eye, (190, 160, 130), radius=9, opacity=0.85), size) == HAZE
    assert judge(cv2.blur(real_eye, (51, 1)), size) == HAZE
    assert judge(cv2.resize(real_eye[110:270, 130:290], (300, 300)) * aperture, size) == NO_LANDMARKS
    assert judge(covered(real_eye, (0, 0, 0), radius=0.35, centre=(0.56, -0.04)), size) == DISC_IN_SHADOW


def test_severe_retinopathy_behind_a_reflection(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data/faults/glare/make.py", shared / "data", tmp_path], check=True)
    assert [judge(path, 448) for path in tmp_path.iterdir()] == [GLARE] * 10


@pytest.mark.parametrize("size", [160, 448])
def test_stereo_pairs(shared, size):
    folder = shared / "data/faults/stereo-pair/photos"
    assert judge(folder / "pair_round.jpg", size) == judge(folder / "pair_oblong.jpg", size) == SEVERAL_VIEWS
    assert judge(folder / "single.jpg", size) == ""
    oblong = np.asarray(Image.open(folder / "pair_oblong.jpg"))
    assert judge(oblong[:, : oblong.shape[1] // 2], size) == ""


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
    rows = read_csv(shared / "data/sites/odir_test/labels.csv")[::3]
    warnings = np.array([judge(shared / "data/sites/odir_test/images" / row["image"]) for row in rows])
    # ODIR calls an eye normal even when its photo is poor.
    assert np.mean(warnings[[row["normal"] == "1" for row in rows]] != "") <= 0.05
    # Many cataracts are too hazy to clear, but they must still be able to refer.
    can_refer = np.isin(warnings, ["", *MAY_BE_DISEASE])
    assert can_refer.mean() >= 0.97
    assert can_refer[[row["cataract"] == "1" for row in rows]].mean() >= 0.9


def test_a_camera_with_a_grey_background_takes_fundus_photos(shared):
    folder = shared / "data/clinics/rfmid2"
    names = [row["image"] for row in read_csv(folder / "labels.csv") if row["source_size"] == "512x512"]
    assert np.mean([judge(folder / "images" / name) != "" for name in names[::4]]) <= 0.05
