"""The whole demo, as the README runs it."""

import numpy as np
import pytest

from monai_psscreen import Screener
from tests.helpers import read_csv, read_json

pytestmark = pytest.mark.slow


def test_the_demo_generalises_and_says_what_it_is(demo):
    assert read_json(demo.root / "eval/metrics.json")["groups"]["unseen"]["mAUC"] >= 0.85
    assert demo.output.count("$ psscreen ") == 3
    assert "for illustration" in demo.output
    assert len(read_csv(demo.root / "results/patients.csv")) == 70


@pytest.mark.parametrize("method", ["attention", "gradcam"])
def test_heatmaps_peak_on_the_lesion_of_a_wide_original(demo, method):
    screener, site = Screener.from_bundle(demo.root), demo.root / "data/new_clinic"
    decisions = {row["image"]: row for row in read_csv(demo.root / "results/predictions.csv")}
    hits = []
    for lesion in read_csv(site / "lesions.csv"):
        if decisions[lesion["image"]][lesion["task"]] != "0":
            heat = screener.heatmaps(site / "photos" / lesion["image"], method=method)[lesion["task"]]
            assert heat.shape == (320, 560)
            row, column = np.unravel_index(heat.argmax(), heat.shape)
            hits.append(np.hypot(column - int(lesion["x"]), row - int(lesion["y"])) <= 1.5 * int(lesion["radius"]))
    print(f"{method}: {sum(hits)} of {len(hits)} peaks are on or beside the lesion")
    assert len(hits) > 50
    assert np.mean(hits) >= 0.8
