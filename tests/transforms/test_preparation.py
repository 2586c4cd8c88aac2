from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose
from PIL import Image

from monai_psscreen.transforms import LoadPhotod, PreparePhotod, prepare_photo, read_photo
from monai_psscreen.transforms.preparation import field_of_view
from monai_psscreen.transforms.readers.reading import read_reduced
from tests.helpers import fundus
from tests.photo_formats import picture

PIXELS = fundus()
margins = st.tuples(st.integers(0, 400), st.integers(0, 400))


@given(margins, margins)
def test_a_black_canvas_changes_nothing(rows, columns):
    on_canvas = prepare_photo(np.pad(PIXELS, (rows, columns, (0, 0))), size=64)
    np.testing.assert_array_equal(on_canvas.pixels, prepare_photo(PIXELS, size=64).pixels)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([(32, 32), (33, 80), (97, 40)]), st.booleans())
def test_any_shape_comes_out_at_the_size_asked_for(height, width, size, crop):
    assert prepare_photo(np.full((height, width, 3), 90, np.uint8), size=size, crop=crop).pixels.shape == (*size, 3)


@pytest.mark.parametrize("size", [(96, 96), (64, 128)])
@pytest.mark.parametrize("orientation", [1, 6])
def test_geometry_maps_back_to_the_upright_original(size, orientation, tmp_path):
    original = np.zeros((1700, 3000, 3), np.uint8)
    cv2.circle(original, (1900, 800), 950, (150, 60, 30), -1)
    cv2.circle(original, (2300, 500), 50, (150, 60, 255), -1)
    pixels, geometry = prepare_photo(picture(original, tmp_path, name="a.jpg", orientation=orientation), size=size)
    rows, columns = np.nonzero(geometry.to_original(pixels[..., 2]) > 140)
    assert geometry.original_size == (1700, 3000)
    assert (columns.mean(), rows.mean()) == pytest.approx((2300, 500), abs=8)


@pytest.mark.parametrize(("radius", "scale"), [(1500, 1 / 2), (1600, 1 / 4), (400, 1)])
def test_reduced_decoding_follows_the_eye_not_the_canvas(radius, scale, tmp_path, monkeypatch):
    canvas = cv2.circle(np.zeros((3300, 4000, 3), np.uint8), (2000, 1650), radius, (150, 60, 30), -1)
    Image.fromarray(canvas).save(tmp_path / "a.jpg")
    read = Mock(wraps=read_reduced)
    monkeypatch.setattr("monai_psscreen.transforms.preparation.read_reduced", read)
    prepare_photo(tmp_path / "a.jpg", size=512)
    assert read_reduced(tmp_path / "a.jpg", **read.call_args.kwargs)[0].shape[1] == 4000 * scale


def test_text_a_white_bar_and_darkness_do_not_move_the_crop():
    clean = np.pad(PIXELS, ((40, 40), (90, 90), (0, 0)))
    marked = cv2.putText(clean.copy(), "OD 45", (4, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 255, 0), 2)
    marked[:, -60:] = 255
    for variant in (marked, clean // 8):
        np.testing.assert_allclose(field_of_view(variant), field_of_view(clean), atol=3)


def test_the_crop_keeps_the_eye_of_every_real_photo(shared):
    # Model-labelled from the photos: the eye's share of the width, where a plain threshold goes wrong.
    widths = {"issue_1.png": 0.73, "issue_2.png": 0.58, "sample_dark.png": 0.70, "drimdb_example.jpg": 1}
    for path in [*(shared / "data/photos/awkward").iterdir(), *(shared / "data/photos/full-size").iterdir()]:
        pixels = read_photo(path)
        box = field_of_view(pixels)
        assert box.cut(pixels)[..., 0].sum() > 0.8 * pixels[..., 0].sum(), path.name
        assert (box.cut(pixels).max(2) > 10).mean() > 0.6, path.name
        if path.name in widths:
            assert box.width / pixels.shape[1] == pytest.approx(widths[path.name], abs=0.04), path.name


def test_the_transform_takes_a_path_or_a_loaded_photo(tmp_path):
    item = {"image": picture(PIXELS, tmp_path, name="a.png")}
    prepare = PreparePhotod("image", size=64)
    assert torch.equal(Compose([LoadPhotod("image"), prepare])(item)["image"], prepare(item)["image"])
