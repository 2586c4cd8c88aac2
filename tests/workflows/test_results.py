"""Results are never destroyed, and a model from someone else is data."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from ignite.engine import Events

from monai_psscreen import InputError, Screener
from monai_psscreen.cli import main
from monai_psscreen.data import PhotoDataset, read_datasets
from monai_psscreen.utils.results import sole_writer
from tests.helpers import evaluate, open_workflow, read_json, screen


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def photos(sites, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("000_left.jpg", "001_left.jpg"):
        shutil.copy(sites.photos / name, tmp_path / "photos")
    return tmp_path / "photos"


def test_a_second_screening_keeps_what_it_replaces_and_says_where(trained, sites, photos, caplog):
    (photos / "patients.csv").write_text("name,phone")
    screen(trained, sites.photos, photos, patient_from_name=r"(\d+)_", report=True, heatmaps=0)
    (mine,) = photos.glob("earlier_results/*")
    assert contents(mine) == {"patients.csv": b"name,phone"} and str(mine) in caplog.text
    first = {name: content for name, content in contents(photos).items() if not name.endswith(".jpg")}

    for _ in range(2):  # the same results again replace nothing
        assert list(screen(trained, photos, photos)) == ["000_left.jpg", "001_left.jpg"]
        (earlier,) = set(photos.glob("earlier_results/*")) - {mine}
    assert contents(earlier) == first and not (photos / "patients.csv").exists()


def test_an_evaluation_keeps_the_earlier_one_and_leaves_a_screening_report(trained, sites, photos, tmp_path):
    screen(trained, photos, tmp_path / "out", report=True, heatmaps=0)
    first = evaluate(trained, tmp_path / "out", datasets=sites.datasets)
    evaluate(trained, tmp_path / "out", datasets=sites.datasets, split="valid")
    assert read_json(next(tmp_path.glob("out/earlier_results/*/metrics.json"))) == first
    assert (tmp_path / "out/report.html").is_file()


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on a file's size")
def test_on_a_full_disk_no_file_of_the_new_run_appears(trained, sites, photos, tmp_path):
    import resource

    screen(trained, sites.photos, tmp_path / "out", report=True, heatmaps=0)
    before, limits = contents(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    workflow = open_workflow("inference", bundle_root=trained, dataset_dir=photos, output_dir=tmp_path / "out")
    evaluator = workflow.parser.get_parsed_content("evaluator")
    evaluator.add_event_handler(
        Events.EPOCH_COMPLETED, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limits[1]))
    )
    try:
        with pytest.raises(InputError, match=r"Cannot write .*report\.html"):
            evaluator.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {name: contents(tmp_path / "out")[name] for name in before} == before
    assert len(screen(trained, photos, tmp_path / "out", report=True)) == 2
    assert not list(tmp_path.glob("out/*.partial"))


@pytest.mark.parametrize("held", ["patients.csv", "predictions.csv", "summary.json"])
def test_a_file_that_excel_holds_is_named_and_nothing_is_lost(held, trained, photos, tmp_path, monkeypatch):
    def as_on_windows(source, target):
        if out / held in (source, target):
            raise PermissionError(13, "The file is being used by another process")
        os.replace(source, target)  # noqa: PTH105

    out, flags = tmp_path / "out", {"patient_from_name": r"(\d+)_"}
    screen(trained, photos, out, **flags)
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        screen(trained, photos, out, **flags)  # The same results need not touch it.
        (photos / "001_left.jpg").unlink()
        with pytest.raises(InputError, match=rf"Cannot write .*{held}.* Excel"):
            screen(trained, photos, out, **flags)
    assert {name: contents(out).get(name) for name in before} == before and not (out / "earlier_results").exists()
    assert list(screen(trained, photos, out, **flags)) == ["000_left.jpg"]
    assert contents(next(out.glob("earlier_results/*"))) == before


def test_names_beyond_ascii_get_the_mark_that_excel_needs(trained, photos, tmp_path):
    screen(trained, photos, tmp_path / "out")
    assert (tmp_path / "out/predictions.csv").read_bytes().startswith(b"image,")
    (photos / "001_left.jpg").rename(photos / "Müller_左.jpg")
    assert "Müller_左.jpg" in screen(trained, photos, tmp_path / "out")
    assert (tmp_path / "out/predictions.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no common folder for the lock")
def test_the_lock_holds_between_runs_with_different_temporary_folders(tmp_path, monkeypatch):
    with sole_writer(tmp_path / "out"):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with pytest.raises(InputError, match="Another run is writing"), sole_writer(tmp_path / "out"):
            pass


def test_a_second_run_on_one_folder_and_calibration_during_training_are_refused(bundle, tiny, photos, tmp_path, capsys):
    def second_screening():
        with pytest.raises(InputError, match="Another run is writing"):
            screen(bundle, photos, tmp_path / "out")
        attempts.append("screening")

    attempts = []
    flags = {"dataset_dir": photos, "output_dir": tmp_path / "out", "report": False}
    evaluator = open_workflow("inference", bundle_root=bundle, **flags).parser.get_parsed_content("evaluator")
    evaluator.add_event_handler(Events.EPOCH_COMPLETED, second_screening)
    evaluator.run()
    trainer = open_workflow("train", bundle_root=bundle, **tiny | {"epochs": 1}).parser.get_parsed_content(
        "train#trainer"
    )
    reset = ["calibrate", "--bundle", str(bundle), "--reset"]
    trainer.add_event_handler(Events.EPOCH_STARTED, lambda: attempts.append(main(reset)))
    trainer.run()
    assert [*attempts, main(reset)] == ["screening", 1, 0]
    assert "Another run is writing" in capsys.readouterr().err


def test_pack_keeps_a_zip_of_the_same_name(trained, tmp_path):
    (tmp_path / "m.zip").write_text("mine")
    assert main(["pack", "--bundle", str(trained), "--output", str(tmp_path / "m")]) == 0
    assert (tmp_path / "m_earlier.zip").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "m.zip", "m_earlier.zip"]


def test_a_damaged_cache_entry_of_the_right_length_is_made_again(sites, tmp_path, caplog):
    dataset = PhotoDataset(read_datasets(sites.datasets).items("valid")[:1], size=(32, 32), cache_dir=tmp_path)
    expected = dataset[0]["image"]
    (entry,) = tmp_path.rglob("*.rgb")
    entry.write_bytes(bytes(entry.stat().st_size))
    np.testing.assert_array_equal(dataset[0]["image"], expected)
    assert "is damaged" in caplog.text and any(entry.read_bytes())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda info: info.update(referral_margin=float("nan")), "referral_margin: Input should be a finite"),
        (lambda info: info.update(thresholds={"Cataract": 0.9}), "no task 'Cataract'. Did you mean cataract"),
        (lambda info: info.update(referral={"glaucoma": 2, "dme": 1}), "grade from 1 to 1, got 2.\n.*no task 'dme'"),
        (lambda info: info.update(calibration={"amd": {"scale": 1, "bias": [0, 1]}}), "expected 1 bias"),
        (lambda info: info["tasks"].pop(), "another number of outputs"),
        (lambda info: info["network"]["arguments"].update(depth=3), "does not fit a PSScreenNet"),
        (lambda info: info["network"]["arguments"].update(head_width=8), r"does not fit .*model\.pt"),
        (lambda info: info["network"].update(name="GraphNet"), r"does not fit .*model\.pt"),
        (lambda info: info["network"]["arguments"].update(normalize="$1"), "would be code"),
        (lambda info: info["reference"]["spread"].pop(), "do not fit together"),
    ],
)
def test_a_description_that_contradicts_itself_or_the_weights_is_refused(edit, message, bundle):
    info = read_json(bundle / "models/model.json")
    edit(info)
    (bundle / "models/model.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match=message):
        Screener.from_bundle(bundle)


@pytest.mark.parametrize(
    ("settings", "status"),
    [({"seed": "$open('marker', 'w')"}, 1), ({"seed": [{"_target_": "os.abort"}]}, 1), ({"run": [], "loss": "x"}, 0)],
)
def test_no_text_of_a_model_becomes_code_in_a_packed_config(settings, status, bundle, tmp_path):
    info = read_json(bundle / "models/model.json")
    info["origin"]["settings"] |= settings
    (bundle / "models/model.json").write_text(json.dumps(info))
    assert main(["pack", "--bundle", str(bundle), "--output", str(tmp_path / "packed")]) == status
    trained = [read_json(path) for path in tmp_path.glob("packed/configs/train.json")]
    assert [(config["run"], config["loss"]) for config in trained] == [(["$@train#trainer.run()"], None)] * (1 - status)
