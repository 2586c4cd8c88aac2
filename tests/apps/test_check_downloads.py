"""Small inputs rebuilt from public datasets and from a grading tool's exports, through ``psscreen check``."""

import json
import shutil

import pytest
from PIL import Image

from monai_psscreen.cli import main
from monai_psscreen.utils.files import bundle_template
from tests.helpers import fundus, put_photos, write_datasets


@pytest.fixture
def check(tmp_path, capsys):
    def check(datasets, *flags):
        status = main(["check", str(datasets), "--output", str(tmp_path / "sheets"), *flags])
        return status, capsys.readouterr().out

    return check


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("layout-takes-annotations/datasets.yaml", {"pathologic_myopia": {"0": 3, "1": 3}}),
        ("layout-takes-annotations/adam.yaml", {"amd": {"0": 2, "1": 2}}),
        ("terms-in-list-cells/datasets.yaml", {"glaucoma": {"0": 3, "1": 3}, "cataract": {"0": 4, "1": 2}}),
        ("header-over-several-rows/datasets.yaml", {"glaucoma": {"0": 2, "1": 2}}),
    ],
)
def test_the_counts_are_right(check, shared, file, expected):
    status, output = check(shared / "data/faults" / file, "--json")
    (dataset,) = json.loads(output)["datasets"].values()
    assert (status, dataset["labels"]) == (0, expected)


def test_names_with_extras_are_shown_beside_their_files(check, shared):
    status, output = check(shared / "data/faults/table-name-with-extras/datasets.yaml")
    assert status == 1 and "skip" not in output
    assert all(f"is it {name}?" in output for name in ("Eye101.JPG", "site_101.png", "EYE101OD.jpg", "eye101.jpg"))


def clinic(folder, label):
    put_photos(folder / "photos", ["no/a.png", "no/b.png", "yes/c.png"])
    return write_datasets(folder / "d.yaml", {"name": "a", "images": "photos", "labels": label})


def test_a_range_of_grades_is_not_unknown(check, tmp_path):
    values = {"no": [0, 1], "yes": [2, 3, 4]}
    datasets = clinic(tmp_path, {"diabetic_retinopathy": {"column": "folder", "values": values}})
    assert "diabetic_retinopathy 1 0 0 and 2 whose range" in " ".join(check(datasets)[1].split())
    ranges = json.loads(check(datasets, "--json")[1])["datasets"]["a"]["ranges"]
    assert ranges == {"diabetic_retinopathy": {"0/1": 2, "2/3/4": 1}}


def test_a_bundles_own_tasks_need_no_definition(check, tmp_path, monkeypatch):
    datasets = clinic(tmp_path, {"macular_oedema": "folder"})
    assert "unknown task" in check(datasets, "--json")[1]
    (tmp_path / "bundle/models").mkdir(parents=True)
    (tmp_path / "bundle/models/model.pt").touch()
    shutil.copy(bundle_template("starter") / "model.json", tmp_path / "bundle/models")
    monkeypatch.chdir(tmp_path / "bundle")
    assert json.loads(check(datasets, "--json")[1])["datasets"]["a"]["labels"] == {"macular_oedema": {"0": 2, "1": 1}}


def doubted(output):
    problems = json.loads(output)["problems"]
    return {name for problem in problems if problem["kind"] == "doubtful_image" for name in problem["images"]}


def test_vessel_masks_are_named_and_their_photos_are_not(check, shared):
    folder = shared / "data/faults/check-passes-masks"
    masks = {f"Ground truth/{path.name}" for path in (folder / "data/Original").iterdir()}
    assert doubted(check(folder / "datasets.yaml", "--json")[1]) == masks


def test_a_grey_picture_among_the_photos_is_named(check, tmp_path):
    (tmp_path / "1").mkdir()
    Image.fromarray(fundus(0)).save(tmp_path / "1/colour.png")
    Image.fromarray(fundus(1)).convert("L").save(tmp_path / "1/grey.png")
    datasets = write_datasets(tmp_path / "d.yaml", {"name": "a", "images": "1", "labels": {"amd": "folder"}})
    output = check(datasets, "--json")[1]
    assert doubted(output) == {"grey.png"} and "not a colour fundus photo" in output
