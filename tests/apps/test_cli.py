import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from monai_psscreen.cli import main
from monai_psscreen.data.labels.duplicates import similar_pairs
from tests.helpers import fundus, write_datasets


def check(datasets, tmp_path, capsys):
    status = main(["check", str(datasets), "--json", "--output", str(tmp_path / "sheets")])
    return status, json.loads(capsys.readouterr().out)


def duplicates(result):
    return [problem for problem in result["problems"] if problem["kind"] == "duplicate"]


@pytest.mark.parametrize("arguments", [["--help"], ["check", "missing.yaml"]])
def test_light_commands_do_not_import_monai_or_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "monai_psscreen.cli", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "monai_psscreen" in imported
    assert not imported & {"monai", "torch"}


def test_init_keeps_what_is_there(tmp_path, capsys):
    (tmp_path / "datasets.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "configs/quick.json").is_file()
    assert (tmp_path / "datasets.yaml").read_text() == "mine"
    assert main(["init", str(tmp_path)]) == main(["demo", str(tmp_path)]) == 1
    assert "already holds a bundle" in capsys.readouterr().err


@pytest.mark.parametrize("content", [{"state_dict": {"weight": torch.ones(1)}}, {"state_dict": {}, "code": print}])
def test_importing_another_file_is_refused(content, tmp_path, capsys):
    torch.save(content, tmp_path / "other.pth")
    assert main(["import-checkpoint", str(tmp_path / "other.pth"), "--bundle", str(tmp_path / "bundle")]) == 1
    assert "other.pth is not" in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()


def test_check_lists_every_problem_at_once(tmp_path, capsys):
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
    datasets = write_datasets(tmp_path / "d.yaml", clinic | {"labels": {"glaucoma": "G", "normal": "N"}}, other)

    status, result = check(datasets, tmp_path, capsys)
    assert status == 1
    assert result["datasets"]["a/b"] == {
        "images": 4,
        "labels": {"normal": {"1": 4}, "glaucoma": {"0": 2, "1": 1, "unknown": 1}},
    }
    assert {problem["kind"] for problem in result["problems"]} == {
        *("contradiction", "ambiguous_image", "missing_image", "unreadable_image", "patient_in_two_splits"),
        *("one_class", "no_patient", "duplicate"),
    }
    assert duplicates(result)[0]["images"] == ["a.jpg", "0/small.jpg"]
    assert sorted(path.name for path in (tmp_path / "sheets").iterdir()) == ["a_b.jpg", "other.jpg"]
    assert main(["check", str(write_datasets(datasets, other)), "--output", str(tmp_path / "sheets")]) == 0
    assert "0 error(s), 2 warning(s)" in capsys.readouterr().out


def test_the_pair_search_equals_comparing_all_pairs():
    random = np.random.default_rng(0)
    bits = np.repeat(random.integers(2, size=(20, 256), dtype=np.uint8), 15, axis=0) ^ (
        random.random((300, 256)) < 0.025
    )
    expected = set(zip(*np.nonzero(np.triu((bits[:, None] != bits).sum(2) <= 12, 1)), strict=True))
    assert 100 < len(expected) < 20 * 105
    assert set(similar_pairs(np.packbits(bits, axis=1))) == expected


def test_check_finds_the_duplicates_of_aptos(shared, tmp_path, capsys):
    entry = {"name": "aptos", "layout": "aptos", "root": shared / "data/aptos-sample"}
    status, result = check(write_datasets(tmp_path / "d.yaml", entry), tmp_path, capsys)
    assert status == 0
    assert [len(problem["images"]) for problem in duplicates(result)] == [2] * 8
    assert sum("disagree" in problem["message"] for problem in duplicates(result)) == 3


def test_check_finds_real_and_planted_copies(shared, tmp_path, capsys):
    sites = shared / "data/sites"
    (tmp_path / "planted").mkdir()
    for index, path in enumerate(np.random.default_rng(0).choice(sorted(sites.glob("*/images/*")), 200, replace=False)):
        photo = Image.open(path)
        photo.resize((photo.width // 2, photo.height // 2)).save(tmp_path / "planted" / f"copy{index}.jpg")
    entries = yaml.safe_load((sites / "datasets.yaml").read_text())["datasets"]
    entries = [entry | {key: sites / entry[key] for key in ("images", "table")} for entry in entries]
    planted = {
        "name": "planted",
        "images": "planted",
        "labels": {"amd": {"column": "folder", "values": {"planted": 0}}},
    }
    datasets = write_datasets(tmp_path / "d.yaml", *entries, planted)
    groups = [problem["images"] for problem in duplicates(check(datasets, tmp_path, capsys)[1])]
    assert sum(name.startswith("copy") for group in groups for name in group) >= 196
    real = [sorted(name for name in group if not name.startswith("copy")) for group in groups]
    assert sorted(group for group in real if len(group) > 1) == [
        ["00004f49.jpg", "0004adda.jpg"],
        ["2487_left.jpg", "3185_left.jpg"],
        ["2487_right.jpg", "3185_right.jpg"],
        ["398_right.jpg", "668_right.jpg"],  # one photo under two patients of odir_dr
    ]
