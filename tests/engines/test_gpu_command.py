"""benchmarks/gpu.py, at the small size that it takes without a GPU."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.helpers import fundus

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, the command itself is the test")


@pytest.fixture
def parts(monkeypatch, tmp_path):
    """The parts in this process, on small photos."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    module = importlib.import_module("gpu_parts")
    monkeypatch.setattr(module, "drawn_original", lambda path, seed: Image.fromarray(fundus(seed)).save(path) or path)
    (tmp_path / "part").mkdir()
    monkeypatch.chdir(tmp_path / "part")
    return module


def command(*words):
    return subprocess.run([sys.executable, BENCHMARKS / "gpu.py", *words], capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_writes_what_it_prints_and_overwrites_nothing(tmp_path):
    output = tmp_path / "results.md"
    words = ["training", "--recipes", "paper", "--limit", "3000", "--output", output]
    done = command(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = output.read_text().splitlines()
    assert rows == [line for line in done.stdout.splitlines() if line.startswith("|")]
    assert "No GPU" in rows[2] and "x the plain version's" in rows[3]
    assert "exists" in command(*words).stderr and output.read_text().splitlines() == rows


def test_a_part_that_runs_out_of_time_is_stopped_and_fails_the_command(tmp_path):
    done = command("compiled", "tests", "--recipes", "paper", "--limit", "0.1", "--output", tmp_path / "results.md")
    assert done.returncode == 1 and (tmp_path / "results.md").read_text().count("Out of time") == 2


@pytest.mark.parametrize(
    ("part", "recipe", "rows"), [("screening", "paper", 2), ("screening", "robust", 2), ("training", "robust", 2)]
)
def test_a_part_gives_its_ratios(parts, part, recipe, rows, tmp_path):
    assert parts.PARTS[part](parts.Job(recipe, tmp_path / "results.md", lambda: None))
    assert (tmp_path / "results.md").read_text().count("photos/s") == rows


@pytest.mark.parametrize("faulty", [False, True])
def test_agreement_notices_a_device_that_mixes_up_two_photos(parts, faulty, monkeypatch, tmp_path):
    def screen(*arguments, device, **settings):
        rows = real(*arguments, device=device, **settings)
        return dict(zip(reversed(rows), rows.values(), strict=True)) if faulty and device != "cpu" else rows

    real = parts.screen
    monkeypatch.setattr(parts, "screen", screen)
    assert parts.agreement(parts.Job("paper", tmp_path / "results.md", lambda: None)) != faulty


@pytest.mark.parametrize("processes", [0, 1])
def test_the_tally_reads_pytests_output_even_if_it_is_cut_off(processes, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    (tmp_path / "test_a.py").write_text("def test_good(): pass\ndef test_bad(): 1 / 0\ndef test_last(): pass\n")
    line = [sys.executable, "-m", "pytest", "-v", f"-n{processes}", "test_a.py"]
    log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True).stdout
    tally = importlib.import_module("gpu").tally
    assert tally(log) == "2 passed, 1 failed; `test_a.py::test_bad` failed"
    assert tally(log.partition("test_last")[0] + "test_last ").endswith("`test_a.py::test_last` unfinished")
