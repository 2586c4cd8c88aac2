"""``psscreen train``, ``evaluate`` and ``screen``."""

import shutil
from pathlib import Path

import pytest

from monai_psscreen.apps import jobs
from monai_psscreen.apps.pack import write_packed_configs
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from tests.helpers import CONFIGS, open_workflow, read_csv, read_json, run, same_weights, weights

RELEASES = CONFIGS.parents[1] / "tests/release"


@pytest.fixture(autouse=True)
def in_a_bundle(bundle, monkeypatch):
    # logging.conf would replace pytest's handlers for the rest of the process.
    shutil.copytree(CONFIGS, bundle / "configs", dirs_exist_ok=True, ignore=shutil.ignore_patterns("logging.conf"))
    monkeypatch.chdir(bundle)


@pytest.fixture
def asked(monkeypatch):
    """Runs a command up to the point where it would build its parts, and returns its configs' names and parser."""
    calls = []
    monkeypatch.setattr(jobs, "run_configs", lambda files, overrides: calls.append((files, overrides)))

    def ask(*words):
        assert main(list(map(str, words))) == 0
        files, overrides = calls.pop()
        workflow = open_workflow(*(file.resolve().with_suffix("") for file in files), **overrides)
        return [file.stem for file in files], workflow.parser

    return ask


def test_the_three_commands_give_what_the_configs_give(trained, tiny, sites, tmp_path):
    shutil.copytree("configs", "fresh#1/configs")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tiny.items()]
    assert main(["train", "--bundle", "fresh#1", "--recipe", "paper", *flags]) == 0
    assert same_weights(weights(Path("fresh#1")), weights(trained))

    assert main(["evaluate", "--datasets", str(sites.datasets), "--resamples", "100", "--report", "false"]) == 0
    assert "unseen" in read_json(Path("eval/metrics.json"))["groups"] and not Path("eval/report.html").exists()

    Path("@visit#2").mkdir()
    shutil.copy(sites.photos / "000_left.jpg", "@visit#2/7#a.jpg")
    pattern = ["--patient-from-name", r"(\d+)#[a,b]"]
    assert main(["screen", "--one-eye", "@visit#2", "--output", "1e3", *pattern, "--report=false"]) == 0
    assert [row["patient"] for row in read_csv(Path("1e3/patients.csv"))] == ["7"]


@pytest.mark.parametrize(
    ("words", "name", "expected"),
    [
        ("screen x --patient-from-name (?P<id>\\d+),$", "patient_from_name.pattern", "(?P<id>\\d+),$"),
        ("screen x --patient_column 2024_01", "patient_column", "2024_01"),
        ("screen x --table-sheet %a::b", "table_sheet", "%a::b"),
        ("screen x --image-column left-eye,Right#", "image_column", ["left-eye", "Right#"]),
        ("screen x --visit-column null", "visit_column", None),
        ("screen --one-eye false x", "one_eye", False),
        ("screen --heatmaps 5 x", "dataset_dir", Path("x")),
        ("screen x --referral amd,glaucoma:1", "referral", {"amd": None, "glaucoma": 1}),
        ("evaluate --allow-seen --site 1.10", "allow_seen", True),
        ("evaluate --site 1.10", "site", "1.10"),
        ("train --frozen-stages -1", "frozen_stages", -1),
        ("train --image-size 64,96", "image_size", (64, 96)),
        ("train --held-out-sites [a,b]", "held_out_sites", ["a", "b"]),
        ("train --sensitivity 0.8,amd:0.7", "sensitivity", {"*": 0.8, "amd": 0.7}),
    ],
)
def test_a_setting_is_taken_as_typed(words, name, expected, asked):
    value = asked(*words.split())[1].get_parsed_content("settings")
    for attribute in name.split("."):
        value = getattr(value, attribute)
    assert value == expected


def test_a_part_takes_numbers_booleans_and_references(asked):
    loss = '{"_target_": "FocalLoss", "include_background": false}'
    flags = ["--method#site-offsets", "false", "--loss", loss, "--rate", "1e-3", "--optimizer#learning_rate", "@rate"]
    parser = asked("train", *flags)[1]
    assert parser["method#site_offsets"] is parser["loss#include_background"] is False
    assert parser.get_parsed_content("optimizer#learning_rate") == 0.001


def test_the_recipe_suits_the_bundle_and_the_model_to_tune(asked, trained):
    assert asked("train")[0] == ["train", "robust"]
    Path("mine.json").write_text('{"epochs": 3}')
    assert asked("train", "--recipe=quick", "--recipe=sst", "--recipe=mine.json")[0] == [
        "train",
        "quick",
        "sst",
        "mine",
    ]
    assert asked("train", "--finetune", RELEASES / "ce7ef10/robust")[0] == ["train", "robust"]
    assert asked("train", "--finetune", RELEASES / "819291d/robust")[0] == ["train", "robust", "robustpsscreen"]
    assert asked("train", "--finetune", RELEASES / "ce7ef10/psscreen")[0] == ["train"]
    assert main(["init", "gcnet", "--model", "gcnet"]) == 0
    write_packed_configs(Path("packed"), StoredModel(trained))
    assert asked("train", "--bundle", "gcnet")[0] == asked("train", "--bundle", "packed")[0] == ["train"]


def test_fine_tuning_freezes_the_stages_that_the_model_did(asked, tiny):
    small = tiny | {"stages": 1, "frozen_stages": 0, "epochs": 1}
    run("train", "quick", bundle_root=Path("small"), **small)
    names, parser = asked("train", "--finetune", "small", "--datasets", tiny["datasets"], "--keep-tasks", "false")
    assert names == ["train", "quick"]
    assert parser.get_parsed_content("network").backbone.frozen_parts == 0
    assert asked("train", "--finetune", "small", "--frozen-stages", 1)[1]["frozen_stages"] == 1
    assert asked("train", "--finetune", "small", "--recipe", "quick")[1]["frozen_stages"] == 2
    assert asked("train", "--finetune", RELEASES / "819291d/robust")[1]["cached_views"] == 1


def test_fine_tuning_takes_no_code_from_a_model(capsys):
    model = StoredModel(".")
    model.info.origin.settings["frozen_stages"] = "$1 + 1"
    model.update(model.info)
    assert main(["train", "--finetune", "."]) == 1
    assert "would be code in a config" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("screen", "Name the folder of photos"),
        ("screen x y", "'y' belongs to no flag"),
        ("screen x --referal amd", "Did you mean referral?"),
        ("screen x --epochs 20", "--epochs is no setting or part of configs/inference.json"),
        ("screen x --out y", "--out is no setting"),
        ("screen x --output a --output-dir b", "output_dir is given twice"),
        ("screen x --bundle nowhere", "psscreen init"),
        ("screen missing", "missing"),
        ("evaluate --site", "--site needs a value"),
        ("evaluate --split tset", "Invalid setting split"),
        ("evaluate --datasets missing.yaml", "missing.yaml"),
        ("train --recipe robst", "Its recipes are boostlu"),
        ("train --recipe broken.json", "Cannot read the config broken.json"),
        ("train --optimiser#name sgd", "Did you mean optimizer?"),
        ("train --train#handlers#9 null", "position within the list"),
        ("train --finetune nowhere", "nowhere"),
    ],
)
def test_a_slip_is_refused_in_one_line(words, message, capsys):
    Path("broken.json").write_text("{")
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ") and message in line
