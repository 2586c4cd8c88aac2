"""A short training on real photos, and what must hold for a model that has learnt from them."""

import numpy as np
import pytest
import yaml
from PIL import Image

from monai_psscreen import Screener
from monai_psscreen.transforms import read_photo
from tests.helpers import evaluate, run, write_datasets
from tests.photo_formats import LOSSLESS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def real_model(hub, shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("real")
    short = {"image_size": 96, "epochs": 1, "steps_per_epoch": 50, "warmup_epochs": 1}
    sites = shared / "data/sites"
    entries = [
        entry | {"images": sites / entry["images"], "table": sites / entry["table"]}
        for entry in yaml.safe_load((sites / "datasets.yaml").read_bytes())["datasets"]
        if entry["name"] in ("odir_myopia", "odir_amd", "kaggle_cataract", "odir_test")
    ]
    run("train", "quick", bundle_root=root, datasets=write_datasets(root / "datasets.yaml", *entries), **short)
    return root


def test_it_learns(real_model, tmp_path):
    metrics = evaluate(real_model, tmp_path)
    assert metrics["groups"]["odir"]["mAUC"] > 0.6
    assert metrics["datasets"]["odir_test"]["pathologic_myopia"]["AUC"] > 0.85


def test_format_orientation_and_canvas_make_no_difference(shared, real_model, tmp_path):
    original = shared / "data/photos/full-size/palm_P0001.jpg"
    pixels = read_photo(original)
    # One format of each reader is enough, because test_reading.py shows that the others give the same pixels.
    copies = [LOSSLESS[name](pixels, tmp_path) for name in ("turned_6.tif", "12.ppm", "a.dcm", "packed.nii")]
    canvas = np.pad(pixels, ((701, 1900), (2203, 998), (0, 0)))
    Image.fromarray(canvas).save(tmp_path / "canvas.bmp")
    others = [shared / "data/photos/full-size" / name for name in ("hrf_01_h.jpg", "refuge_T0001.jpg")]

    table = Screener.from_bundle(real_model).predict([original, *copies, tmp_path / "canvas.bmp", *others])
    values = table.filter(like="_probability").to_numpy()
    shifts = np.abs(values - values[0]).max(1)
    assert shifts[:-2].max() < 0.02
    assert shifts[-2:].min() > 0.02
