import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from monai_psscreen.apps.init import bundle_template
from monai_psscreen.apps.study.study_file import Places, plan_runs, read_study
from monai_psscreen.apps.study.trial import try_out
from monai_psscreen.cli import main
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.metrics.weighted import average_class_accuracy
from tests.helpers import DOCS, open_workflow, read_csv, read_json, run, sites_text, write_datasets


@pytest.fixture
def write_study(tiny, tmp_path):
    def write(*variants, **keys):
        settings = json.loads(json.dumps(tiny | {"epochs": 1}, default=str))
        content = {"datasets": settings.pop("datasets"), "settings": settings, "evaluation": {"resamples": 100}}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content | {"variants": list(variants)} | keys))
        return ["study", str(tmp_path / "study.yaml"), "--output", str(tmp_path / "out")]

    return write


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_an_interrupted_study_repeats_nothing_and_a_failure_loses_nothing(write_study, tmp_path, capsys):
    line = write_study(
        {"name": "A & $b$", "published": ["84.2 ± 0.3", None]},
        {"name": "Broken", "settings": {"backbone": "resnet19"}},
        {"name": "=Heads", "configs": "methods/multiheads", "settings": {"backbone": "resnet18"}},
        seeds=[0, 1],
        columns=["unseen/mAUC", "new_clinic/amd/AUC"],
    )
    process = subprocess.Popen([sys.executable, "-m", "monai_psscreen.cli", *line], start_new_session=True)
    while not list(tmp_path.glob("out/runs/*/seed-1/runs")):
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/seed-0/**/*")}

    assert main(line) == 1
    assert "Broken, seed 1: FAILED: Error: backbone: timm has no model called 'resnet19'" in capsys.readouterr().out
    assert first == {path: path.stat().st_mtime_ns for path in first}
    rows = read_csv(tmp_path / "out/study.csv")
    assert [(row["variant"], row["runs"]) for row in rows[::2]] == [("A & $b$", "2"), ("Broken", "0"), ("'=Heads", "2")]
    scores = [
        read_json(path)["groups"]["unseen"]["mAUC"]
        for path in tmp_path.glob("out/runs/psscreen-*/*/eval-*/metrics.json")
    ]
    assert (
        f"{100 * np.mean(scores):.1f} ± {100 * np.std(scores, ddof=1):.1f} [84.2 ± 0.3]"
        in (tmp_path / "out/study.md").read_text()
    )
    # ResNet-18's stem and first two stages at 48 px, counted by hand, and the linear head.
    macs = 24**2 * 64 * 147 + 12**2 * 4 * 64 * 576 + 6**2 * 128 * (576 + 3 * 1152 + 64 + 9)
    assert float(rows[-1]["GMAC"]) == pytest.approx(macs / 1e9)
    assert r"A \& \$b\$ & 2/2" in (tmp_path / "out/study.tex").read_text()
    assert (tmp_path / "out/study.png").stat().st_size > 5000


@pytest.mark.slow
def test_leaving_each_site_out(write_study, sites, tmp_path):
    def dataset(name, source, labels, **keys):
        folder = sites.root / "data" / source
        return {"name": name, "images": folder / "photos", "table": folder / "labels.csv", "labels": labels} | keys

    eye = {"column": "eye", "values": {"left": 0, "right": 1}}
    named = {"from_name": r"(?P<id>\d+)_(?P<eye>left|right)", "patient": "id"}
    datasets = write_datasets(
        tmp_path / "datasets.yaml",
        dataset("a_train", "east", {"amd": eye, "cataract": eye}, site="a", split="train", **named),
        dataset("a_test", "new_clinic", {"amd": eye, "cataract": eye}, site="a", split="test", **named),
        dataset("b", "north", {"amd": eye}, split="train", **named),
    )
    line = write_study({"name": "Heads", "configs": "methods/multiheads"}, hold_out="all", datasets=str(datasets))
    assert main([*line, "--run", "2"]) == 0 and not (tmp_path / "out/study.md").exists()
    assert main([*line, "--run", "1"]) == 0
    runs = {
        len({row["dataset"] for row in read_csv(path)}): path.parents[2] for path in tmp_path.glob("out/**/splits.csv")
    }
    assert runs.keys() == {1, 3}
    expected = [read_json(next(runs[count].glob("eval-*/metrics.json")))["datasets"]["a_test"] for count in (1, 3)]
    assert [list(by_task) for by_task in expected] == [["amd"], ["cataract", "amd"]]
    cells = {row["metric"]: float(row["mean"]) for row in read_csv(tmp_path / "out/study.csv")}
    assert [cells["held out/mAUC"], cells["trained on/mAUC"]] == pytest.approx(
        [each["amd"]["AUC"] for each in expected]
    )
    assert "- a: amd, on its test photos.\n\n- b is left out" in (tmp_path / "out/study.md").read_text()
    assert main(write_study({"name": "A"}, hold_out="c", datasets=str(datasets))) == 1


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"settings": {"learningrate": 1}}, "no config has the setting(s) learningrate"),
        ({"configs": ["methods/none"]}, "none.json"),
        ({"settings": {"seed": 3}}, "Use seeds:"),
        ({"published": ["1"]}, "one entry for each"),
    ],
)
def test_a_faulty_study_stops_before_any_run(write_study, tmp_path, capsys, variant, message):
    assert main(write_study({"name": "Fine"}, {"name": "Faulty"} | variant)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_shipped_studies_are_valid_and_share_their_runs(sites, tmp_path):
    studies = shutil.copytree(bundle_template() / "studies", tmp_path / "studies")
    for path in (studies / "datasets").iterdir():
        path.write_text(sites_text(sites))
    folders = {}
    for path in studies.glob("*.yaml"):
        study = read_study(path)
        runs = plan_runs(study, Places(study, path, bundle=None, datasets=sites.datasets, output=tmp_path))
        folders[path.stem] = {run.folder for own in runs for run in own}
    assert {name.rstrip("ab") for name in folders} >= {
        "figure3",
        *(f"table{number}" for number in (1, 2, 3, *range(5, 12))),
    }
    assert folders["table1"] == folders["table5"] == folders["table9"]
    assert len(folders["table1"] & folders["table11"]) == len(folders["table2"] & folders["figure3"]) == 3
    assert len(folders["quick_methods"]) == 8


def test_the_dry_run_of_table_1_names_all_that_it_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert main(["init", "."]) == 0
    paper = tmp_path / "paper_datasets.yaml"
    datasets = yaml.safe_load(paper.read_text())["datasets"]
    for dataset in datasets[::2]:  # Half of the folders are empty, and the others absent.
        Path(dataset["root"]).expanduser().mkdir(parents=True)
    assert main(["study", "studies/table1.yaml", "--dry-run"]) == 1
    output = capsys.readouterr().out
    missing = re.findall(r"^- (\S+): (\w+):", output, re.MULTILINE)
    names = [*(dataset["name"] for dataset in datasets), "split_tables"]
    assert missing == [("odir.yaml", "odir"), *((paper.name, name) for name in names)]
    assert re.search(r" 27 +PSScreen, seed 2 +to do", output) and "not the PSScreen authors'" not in output

    paper.write_text(paper.read_text().replace("split_tables:", "#"))
    assert main(["study", "studies/table1.yaml"]) == 1
    assert "The splits of ddr, hrdc, kaggle_cataract are not the PSScreen authors'" in capsys.readouterr().out
    assert not (tmp_path / "study_results").exists()


def test_a_dry_run_foresees_the_disk_space_and_a_variant_that_cannot_run(write_study, tmp_path, capsys):
    long = {"name": "Long", "settings": {"epochs": 1000, "steps_per_epoch": 1000}}
    line = write_study({"name": "Short"}, long, {"name": "Broken", "settings": {"backbone": "resnet19"}}, seeds=[0, 1])
    assert main([*line, "--dry-run"]) == 1
    output = capsys.readouterr().out
    assert "Cannot run: backbone: timm has no model called 'resnet19'" in output
    hours = [float(each) for each in re.findall(r"to do +([\d.]+)", output)]
    assert len(hours) == 4 and hours[2] == hours[3] > hours[0]
    assert float(re.search(r"4 training.* about ([\d.]+) hours", output)[1]) == pytest.approx(sum(hours), abs=0.05)
    assert not (tmp_path / "out").exists()

    study = read_study(tmp_path / "study.yaml")
    short = plan_runs(study, Places(study, Path(line[1]), bundle=None, datasets=None, output=tmp_path / "out"))[0][0]
    needs = try_out(short, tmp_path / "trial")
    run("train", **short.settings | {"bundle_root": tmp_path / "real"})
    written = sum(path.stat().st_size for path in (tmp_path / "real").rglob("*.pt"))
    cached = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*.rgb"))
    assert needs.bytes == pytest.approx(written, rel=0.05)
    assert cached < needs.cache_bytes < 2 * cached  # The test photos are still to come.


def test_runs_are_chosen_by_variant_seed_or_number(write_study, tmp_path, monkeypatch, capsys):
    started = []
    monkeypatch.setattr("monai_psscreen.apps.study.run_all", started.extend)
    line = write_study({"name": "A"}, {"name": "B", "settings": {"epochs": 2}}, seeds=[5, 7])
    for flags, labels in {
        "--variant B": ["B, seed 5", "B, seed 7"],
        "--seed 7": ["A, seed 7", "B, seed 7"],
        "--variant A --seed 5": ["A, seed 5"],
        "--run 2 --run 3": ["A, seed 7", "B, seed 5"],
    }.items():
        started.clear()
        main([*line, *flags.split()])
        assert [each.label for each in started] == labels
    assert not (tmp_path / "out/study.md").exists()
    for flags, message in {
        "--variant C": "which has 'A', 'B'",
        "--seed 0": "which has 5, 7",
        "--run 0": "1 to 4",
        "--run 1 --seed 7": "No run",
    }.items():
        assert main([*line, *flags.split()]) == 1
        assert message in capsys.readouterr().err


def test_the_manuals_method_with_two_streams_trains(tiny, tmp_path, monkeypatch):
    (tmp_path / "steady.py").write_text(
        (DOCS / "methods.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    )
    (tmp_path / "mine.json").write_text('{"method": {"_target_": "steady.Steady", "network": "@network"}}')
    monkeypatch.syspath_prepend(tmp_path)
    trainer = open_workflow("train", tmp_path / "mine", bundle_root=tmp_path, **tiny | {"epochs": 1})
    trainer = trainer.parser.get_parsed_content("train#trainer")
    trainer.run()
    assert trainer.state.losses["steadiness"] > 0


def test_aca_is_the_mean_recall_of_the_likeliest_class():
    truth, chances = np.eye(2, dtype=bool)[[0, 0, 0, 1]], np.array([[0.2, 0.1], [0.9, 0.8], [0.6, 0.7], [0.1, 0.3]])
    tasks = {
        name: TaskScores(np.stack([~own, own], 1), np.stack([1 - chance, chance], 1), np.zeros(4))
        for name, own, chance in zip("ab", truth.T, chances.T, strict=True)
    }
    scores = Scores(tasks=tasks, datasets=np.zeros(4), patients=np.arange(4), groups={})
    assert average_class_accuracy(scores, np.ones((1, 4))) == pytest.approx((2 / 3 + 1) / 2)
