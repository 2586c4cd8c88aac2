import json
import re
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image

from monai_psscreen.cli import main
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from tests.helpers import fundus, write_datasets


@pytest.fixture
def check(tmp_path, capsys):
    def check(*entries):
        datasets = write_datasets(tmp_path / "d.yaml", *entries)
        status = main(["check", str(datasets), "--json", "--output", str(tmp_path / "sheets")])
        return json.loads(capsys.readouterr().out) | {"status": status}

    return check


def of_kind(result, kind):
    return [problem for problem in result["problems"] if problem["kind"] == kind]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def eyes():
    """Small, and with no finding that changes the colours."""
    random = np.random.default_rng(0)
    drawn = (draw_fundus(draw_findings(random) | {"cataract": 0}, Camera(), random)[0] for _ in range(60))
    return [pixels[::3, ::3] for pixels in drawn]


def clinic(folder, photos, labels, *, name="clinic", task="glaucoma"):
    """``photos`` maps names to pixels. Each is a patient of its own."""
    for file, pixels in photos.items():
        save(folder / name / file, pixels)
    rows = [f"{file},{label}" for file, label in zip(photos, labels, strict=True)]
    (folder / f"{name}.csv").write_text("\n".join(["image,label", *rows]))
    return {"name": name, "images": name, "table": f"{name}.csv", "labels": {task: "label"}, "split": "train"}


def cut_off(pixels):
    return pixels * (np.abs(np.linspace(-1, 1, len(pixels))) < 0.75)[:, None, None].astype(np.uint8)


def tinted(pixels):
    return (pixels * [0.8, 1.1, 1.2]).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("folder", "camera", "cause"),
    [
        ("old/", np.copy, "the folder gives glaucoma away. Of the photos in old/"),
        ("", lambda pixels: np.repeat(np.repeat(pixels, 2, 0), 2, 1), "size gives glaucoma away. Of the photos of 192"),
        ("", cut_off, "camera's look gives glaucoma away"),
        ("", tinted, "camera's look gives glaucoma away. Of the photos whose ratio of red"),
    ],
)
def test_a_camera_with_only_positives(check, eyes, tmp_path, folder, camera, cause):
    photos = {f"{folder}{at}.png": camera(eye) for at, eye in enumerate(eyes[:20])}
    photos |= {f"{at}.png": eyes[at] for at in range(20, 60)}
    result = check(clinic(tmp_path, photos, [int(at < 20 or at % 8 == 7) for at in range(60)]))
    (problem,) = of_kind(result, "confounded_label")
    assert cause in problem["message"] and "20 of 20 are positive, against 5 of 40" in problem["message"]
    assert (problem["images"], result["status"]) == (list(photos)[:20], 0)
    assert not of_kind(check(clinic(tmp_path, photos, [at % 2 for at in range(60)])), "confounded_label")


def test_a_dataset_with_only_negatives(check, eyes, tmp_path):
    east = clinic(tmp_path, {f"{at}.png": eyes[at] for at in range(30)}, [0] * 30, name="east")
    west = clinic(tmp_path, {f"{at}.png": eyes[at] for at in range(30, 60)}, [0, 1] * 15, name="west")
    (problem,) = of_kind(check(east, west), "confounded_label")
    assert "0 of 30 in east, 15 of 30 in west" in problem["message"]
    assert not of_kind(check(east | {"split": "test"}, west), "confounded_label")


def test_what_is_meant_to_tell_the_label_is_no_confounder(check, eyes, tmp_path):
    for at, eye in enumerate(eyes):
        save(tmp_path / f"photos/{at % 2}/{at}.png", tinted(eye) if at % 2 else eye)
    assert not of_kind(check({"name": "a", "images": "photos", "labels": {"cataract": "folder"}}), "confounded_label")


def test_dark_and_featureless_photos_are_no_copies(check, eyes, tmp_path):
    aperture = np.repeat(fundus().any(2, keepdims=True), 3, 2).astype(np.uint8)
    photos = {f"dark{level}.png": aperture * level for level in (0, 2, 3, 5)}
    photos |= {f"hazy{at}.png": aperture * (120 + fundus(at) // 64) for at in range(8)}
    result = check(clinic(tmp_path, photos, [0, 1] * 6))
    assert not of_kind(result, "duplicate") and not result["exclude"]
    assert [problem["images"] for problem in of_kind(result, "dark_image")] == [list(photos)[:4]]


def test_the_suggested_excludes_leave_a_clean_dataset(check, eyes, tmp_path):
    rows = [
        ("1_left.png", 0, 1, "train", 1),
        ("1_right.png", 0, 1, "train", 1),
        ("2.png", 1, 2, "train", 0),
        ("3.png", 1, 3, "test", 0),
        ("4.png", 2, 4, "train", 0),
        ("5.png", 2, 5, "train", 1),
        ("sub/2.png", 3, 6, "train", 1),
        ("broken.png", 4, 7, "train", 1),
    ]
    for name, eye, *_ in rows:
        save(tmp_path / "photos" / name, eyes[eye])
    (tmp_path / "photos/broken.png").write_text("no photo")
    (tmp_path / "t.csv").write_text("\n".join(["image,eye,P,S,G", *("./" + ",".join(map(str, row)) for row in rows)]))
    entry = {"name": "a", "images": "photos", "table": "t.csv", "patient": "P", "split": "S", "labels": {"amd": "G"}}
    result = check(entry)
    both_eyes, two_patients, disagreeing = (problem["message"] for problem in of_kind(result, "duplicate"))
    assert "both eyes of 1" in both_eyes and "patients" not in both_eyes
    assert "under 2 patients: 2, 3" in two_patients and "disagree" in disagreeing
    assert [problem["error"] for problem in result["problems"]] == [True, True, False, False, False]

    excludes = tmp_path / "sheets/suggested_excludes.yaml"
    (suggested,) = yaml.safe_load(excludes.read_text())
    assert suggested == {"name": "a", "exclude": ["./2.png", "1_right.png", "4.png", "5.png", "broken.png"]}
    result = check(entry | suggested)
    assert (result["problems"], result["datasets"]["a"]["images"]) == ([], 3)
    assert yaml.safe_load(excludes.read_text()) == []


def test_a_copy_that_adds_a_label_is_kept(check, eyes, tmp_path):
    east = clinic(tmp_path, {"a.png": eyes[0]}, [1], name="east")
    shutil.copytree(tmp_path / "east", tmp_path / "west")
    result = check(east, east | {"name": "west", "images": "west", "labels": {"amd": "label"}})
    assert len(of_kind(result, "duplicate")) == 1 and not result["exclude"]


def test_errors_are_printed_before_warnings(eyes, tmp_path, capsys):
    datasets = write_datasets(tmp_path / "d.yaml", clinic(tmp_path, {"a.png": eyes[0], "b.png": eyes[1]}, [1, 1]))
    (tmp_path / "clinic/b.png").write_text("no photo")
    assert main(["check", str(datasets), "--output", str(tmp_path / "sheets")]) == 1
    printed = capsys.readouterr().out
    assert printed.index("ERROR: ") < printed.index("warning: ")


def test_every_problem_is_listed_at_once(check, tmp_path, capsys):
    for seed, name in enumerate(["a.jpg", "b.jpg", "x/c.jpg", "y/c.jpg", "d.jpg"]):
        (tmp_path / "photos" / name).parent.mkdir(exist_ok=True)
        Image.fromarray(fundus(seed)).save(tmp_path / "photos" / name)
    (tmp_path / "photos/broken.jpg").write_text("no photo")
    (tmp_path / "labels.csv").write_text(
        "image,G,N,P,S\na,1,1,1,train\nb,0,1,1,test\nc,0,1,2,test\ngone,0,1,3,test\nbroken,0,1,4,test\nd,,1,5,test\n"
    )
    (tmp_path / "other/0").mkdir(parents=True)
    Image.fromarray(fundus(0)).resize((144, 132)).save(tmp_path / "other/0/small.jpg")
    clinic = {"name": "a/b", "images": "photos", "table": "labels.csv", "patient": "P", "split": "S"}
    other = {"name": "other", "images": "other", "labels": {"glaucoma": "folder"}}

    result = check(clinic | {"labels": {"glaucoma": "G", "normal": "N"}}, other)
    assert result["status"] == 1
    assert result["datasets"]["a/b"] == {
        "images": 4,
        "labels": {"normal": {"1": 4}, "glaucoma": {"0": 2, "1": 1, "unknown": 1}},
    }
    assert {problem["kind"] for problem in result["problems"]} == {
        *("contradiction", "ambiguous_image", "missing_image", "unreadable_image", "patient_in_two_splits"),
        *("one_class", "no_patient", "duplicate"),
    }
    assert of_kind(result, "duplicate")[0]["images"] == ["a.jpg", "0/small.jpg"]
    assert sorted(path.name for path in (tmp_path / "sheets").glob("*.jpg")) == ["a_b.jpg", "other.jpg"]
    assert main(["check", str(write_datasets(tmp_path / "d.yaml", other)), "--output", str(tmp_path / "sheets")]) == 0
    assert "0 error(s), 2 warning(s)" in capsys.readouterr().out


def test_the_duplicates_of_aptos(check, shared):
    entry = {"name": "aptos", "layout": "aptos", "root": shared / "data/aptos-sample"}
    result = check(entry)
    assert result["status"] == 0
    assert [len(problem["images"]) for problem in of_kind(result, "duplicate")] == [2] * 8
    assert sum("disagree" in problem["message"] for problem in of_kind(result, "duplicate")) == 3


@pytest.mark.slow
def test_real_sites_with_planted_copies(check, shared, tmp_path):
    sites = shared / "data/sites"
    (tmp_path / "planted").mkdir()
    names = "odir_general", "kaggle_cataract", "hrdc"
    paths = sorted(path for name in names for path in sites.glob(f"{name}/images/*"))
    for index, path in enumerate(np.random.default_rng(0).choice(paths, 100, replace=False)):
        photo = Image.open(path)
        photo.resize((photo.width // 2, photo.height // 2)).save(tmp_path / "planted" / f"copy{index}.jpg")
    entries = yaml.safe_load((sites / "datasets.yaml").read_text())["datasets"]
    entries = [
        entry | {key: sites / entry[key] for key in ("images", "table")} for entry in entries if entry["name"] in names
    ]
    planted = {
        "name": "planted",
        "images": "planted",
        "labels": {"amd": {"column": "folder", "values": {"planted": 0}}},
    }
    result = check(*entries, planted)
    (confounded,) = of_kind(result, "confounded_label")
    assert "gives normal away" in confounded["message"] and "0 of 201 in kaggle_cataract" in confounded["message"]
    groups = [problem["images"] for problem in of_kind(result, "duplicate")]
    assert sum(name.startswith("copy") for group in groups for name in group) >= 98
    real = [sorted(name for name in group if not name.startswith("copy")) for group in groups]
    assert not [group for group in real if len(group) > 1 and re.search("_left|_right", group[0])], "ODIR's eyes differ"
    (left_out,) = of_kind(result, "copies_left_out")
    assert "hrdc/0004b417.jpg (train) = hrdc/00086392.jpg (valid)" in left_out["message"] and result["status"] == 0
