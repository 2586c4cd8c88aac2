"""``python -m monai.bundle run`` means what was typed."""

import runpy
import shutil
import sys

import pytest

from monai_psscreen import InputError
from tests.helpers import CONFIGS, read_csv

pytestmark = pytest.mark.filterwarnings("ignore:parsing config", "ignore::RuntimeWarning")


@pytest.fixture
def typed(trained, sites, tmp_path, monkeypatch):
    """Runs inference as Python's -m does, in this process, beside a folder called visit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    (tmp_path / "visit").mkdir()
    shutil.copy(sites.photos / "000_left.jpg", tmp_path / "visit/1_first.jpg")

    def run(*words, overlays=()):
        files = str([str(CONFIGS / "inference.json"), *overlays])
        fixed = ["--config_file", files, "--bundle_root", str(trained), "--report", "false", "--logging_file", "False"]
        monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", "inference", *fixed, *words])
        try:
            runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        except RuntimeError as error:
            while not isinstance(error, InputError) and error.__cause__:
                error = error.__cause__
            raise error from None

    return run


@pytest.mark.parametrize(
    "name", ["visit#2", "2026_01_15", "1.10", "@clinic", "$x", "a,b", "1e3", "True", "it's (new)", "[a]"]
)
def test_paths_are_taken_as_typed(name, typed, tmp_path):
    (tmp_path / name).mkdir()
    shutil.copy(tmp_path / "visit/1_first.jpg", tmp_path / name / "second.jpg")
    typed("--dataset_dir", name, f"--output_dir={name}#out")
    assert [row["image"] for row in read_csv(tmp_path / f"{name}#out/predictions.csv")] == ["second.jpg"]


def test_references_expressions_and_lists_keep_their_meaning(typed, tmp_path):
    (tmp_path / "ids.csv").write_text("Patient #,Left,Right\n7,1_first,\n")
    table = ["--patient_table", "ids.csv", "--patient_column", "Patient #", "--image_column", "Left,Right"]
    typed("--dataset_dir", "'visit'", "--output_dir", "$@dataset_dir + '2'", *table)
    assert read_csv(tmp_path / "visit2/patients.csv")[0]["patient"] == "7"


def test_a_path_in_an_overlay_keeps_its_hash_sign(typed, tmp_path):
    (tmp_path / "mine.yaml").write_text("output_dir: 'run#2'")
    typed("--dataset_dir", "visit", overlays=["mine.yaml"])
    assert (tmp_path / "run#2/predictions.csv").is_file()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--referral", "glaucoma,", "cataract"], "'cataract' belongs to no flag"),
        (["--output_dir", "my", "report"], "'report' belongs to no flag"),
        (["--referal", "glaucoma"], "Did you mean referral"),
        (["--output_dir", "--resume", "true"], "needs a value"),
        (["--network_def", "$torch.nn.Identity()"], "Scoring uses the stored model"),
    ],
)
def test_a_slip_is_refused(words, message, typed):
    with pytest.raises(InputError, match=message):
        typed("--dataset_dir", "visit", *words)


def test_a_misspelt_key_in_an_overlay_is_refused(typed, tmp_path):
    (tmp_path / "mine.yaml").write_text("referal: glaucoma")
    with pytest.raises(InputError, match=r"referal\. Did you mean referral"):
        typed("--dataset_dir", "visit", overlays=["mine.yaml"])
