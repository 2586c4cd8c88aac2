import subprocess
import sys

import pytest
import torch

from monai_psscreen.cli import main


@pytest.mark.parametrize("arguments", [["train", "--help"], ["check", "missing.yaml"]])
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
