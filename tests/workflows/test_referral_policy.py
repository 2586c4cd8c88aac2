"""Training, fine-tuning and calibration each leave one whole policy, and every model can be put back."""

import json
import shutil
import sys
from collections import defaultdict

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ignite.engine import Events

from monai_psscreen import InputError
from monai_psscreen.apps.demo import Site, draw_sites
from monai_psscreen.cli import main
from monai_psscreen.data.synthetic import Camera
from monai_psscreen.store import StoredModel
from tests.helpers import (
    evaluate,
    open_workflow,
    read_csv,
    read_json,
    run,
    same_weights,
    screen,
    weights,
    write_datasets,
)

DR = "diabetic_retinopathy"
YES_OR_NO = {"column": DR, "values": {grade: [1, 2, 3, 4] for grade in (1, 2, 3, 4)}}


class Clinic:
    """Drawn eyes, in which a tiny network learns to see cataract, and the commands that change a model."""

    def __init__(self, folder, tiny):
        camera, tasks = Camera((200, 85, 40)), ("cataract", "amd", DR)
        draw_sites(folder, seed=4, sites={"old": Site(camera, tasks, 60), "new": Site(camera, tasks, 50)})
        self.folder, self.photos = folder, folder / "screened"
        self.photos.mkdir()
        for path in sorted((folder / "data/new/photos").iterdir())[:24]:
            shutil.copy(path, self.photos)
        self.recipe = tiny | {"backbone": "test_resnet", "stages": 1, "keep": "last", "cache_dir": folder / "cache"}

    def datasets(self, site, labels, **keys):
        data = self.folder / "data" / site
        entry = {"name": site, "images": data / "photos", "table": data / "labels.csv", "patient": "patient"}
        return write_datasets(self.folder / "now.yaml", entry | {"labels": labels} | keys)

    def train(self, bundle, **more):
        datasets = self.datasets("old", {"cataract": "cataract", DR: DR})
        run("train", bundle_root=bundle, **self.recipe | {"datasets": datasets} | more)

    def fine_tune(self, bundle, labels, **more):
        datasets = self.datasets("new", labels)
        run("train", bundle_root=bundle, finetune=bundle, **self.recipe | {"datasets": datasets, "epochs": 1} | more)

    def calibrate(self, bundle, labels, *flags):
        datasets = self.datasets("new", labels, split="valid")
        return main(["calibrate", "--bundle", str(bundle), "--datasets", str(datasets), "--allow-seen", *flags])

    def set_rate(self, bundle, rate):
        return main(["calibrate", "--bundle", str(bundle), "--photos", str(self.photos), "--rate", rate])


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, tiny):
    return Clinic(tmp_path_factory.mktemp("clinic"), tiny)


@pytest.fixture(scope="module")
def first(clinic, tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    clinic.train(root, steps_per_epoch=25, batch_size=12, learning_rate=0.01)
    return root


@pytest.fixture
def model(first, tmp_path):
    return shutil.copytree(first, tmp_path / "model")


def model_id(bundle):
    return StoredModel(bundle).info.id


def test_training_fits_a_policy_unless_the_papers_thresholds_are_asked_for(first, clinic, tmp_path):
    info = StoredModel(first).info
    assert info.origin.calibration.sensitivity == {"cataract": 0.9, DR: 0.9}
    assert info.calibration.keys() == info.thresholds.keys() == {"cataract", DR}
    clinic.train(tmp_path, fit_thresholds=False)
    assert StoredModel(tmp_path).decisions.model_dump(exclude_defaults=True) == {"thresholds": {"cataract": 0.5}}


def test_calibration_previews_and_stores_a_poor_result_only_when_forced(first, model, clinic, capsys):
    assert clinic.calibrate(model, {"cataract": "cataract"}, "--exclude", DR, "--dry-run") == 0
    (row,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("cataract")]
    assert row.count(" -> ") == 2
    unrelated = {"cataract": {"column": "eye", "values": {"left": 0, "right": 1}}}
    assert clinic.calibrate(model, unrelated, "--sensitivity", "cataract:0.97") == 1
    assert "refers nearly everyone" in capsys.readouterr().err
    assert model_id(model) == model_id(first) and not StoredModel(model).earlier()

    assert clinic.calibrate(model, unrelated, "--sensitivity", "cataract:0.97", "--force") == 0
    assert StoredModel(model).info.origin.calibration.sensitivity == {"cataract": 0.97}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sensitivity", "90"], "less than 1"),
        (["--sensitivity", "catract:0.9"], "Did you mean"),
        (["--sensitivity", "0.9", "--sensitivity", "0.8"], "one fraction"),
        (["--sensitivity", f"{DR}:0.9"], "takes 5 positives"),
        (["--exclude", "cataract", "--referral", "cataract"], "cannot both"),
        (["--reset"], "no effect"),
    ],
)
def test_a_flag_takes_effect_or_is_refused(flags, message, first, model, clinic, capsys):
    assert clinic.calibrate(model, {"cataract": "cataract"}, *flags) == 1
    assert message in capsys.readouterr().err and model_id(model) == model_id(first)


def test_an_earlier_margin_does_not_outlive_a_calibration(model, clinic, tmp_path):
    direct = shutil.copytree(model, tmp_path / "direct")
    assert clinic.set_rate(model, "referral:0.1") == 0 and StoredModel(model).decisions.referral_margin > 0
    for bundle in (model, direct):
        assert clinic.calibrate(bundle, {DR: YES_OR_NO}, "--sensitivity", "0.9", "--force") == 0
    assert model_id(model) == model_id(direct)


def test_a_disease_that_fine_tuning_adds_refers_under_an_earlier_rule(model, clinic):
    flags = ["--referral", f"{DR}:1", "--referral", "cataract", "--force"]
    assert clinic.calibrate(model, {"cataract": "cataract"}, *flags) == 0
    before = StoredModel(model).decisions
    clinic.fine_tune(model, {"amd": "amd"}, force=True, fit_thresholds=False)
    tuned = StoredModel(model)
    assert tuned.decisions.rule(tuned.tasks) == {"cataract": 1, DR: 1, "amd": 1}
    assert tuned.decisions.part(tuned.tasks["cataract"]) == before.part(tuned.tasks["cataract"])
    assert tuned.info.reference is not None and "amd" in tuned.decisions.calibration


def test_fine_tuning_in_place_gives_what_it_gives_in_another_folder(first, model, clinic, tmp_path):
    clinic.fine_tune(model, {DR: YES_OR_NO}, force=True)
    recipe = clinic.recipe | {"datasets": clinic.folder / "now.yaml", "epochs": 1, "force": True}
    run("train", bundle_root=tmp_path / "other", finetune=first, **recipe)
    here, there = (StoredModel(bundle).info for bundle in (model, tmp_path / "other"))
    assert (here.id, here.origin.moved) == (there.id, there.origin.moved) and here.origin.moved[DR]["probability"] > 0


def test_a_sample_without_the_disease_leaves_it_as_it_was(first, model, clinic, caplog):
    clinic.fine_tune(model, {DR: {"column": "eye", "values": {"left": 0, "right": 0}}}, force=True)
    assert same_weights(weights(model), weights(first)) and model_id(model) == model_id(first)
    assert f"{DR} stays as it is" in caplog.text


def test_fine_tuning_that_misses_the_target_is_stored_only_when_forced(first, model, clinic):
    with pytest.raises(InputError, match=f"not stored, because it finds .* cases of {DR}"):
        clinic.fine_tune(model, {DR: DR}, fit_thresholds="f1")
    assert model_id(model) == model_id(first)
    clinic.fine_tune(model, {DR: DR}, fit_thresholds="f1", resume=True, force=True)
    assert model_id(model) != model_id(first)


def test_an_unfinished_run_leaves_the_model_in_use(first, model, clinic):
    recipe = clinic.recipe | {"datasets": clinic.datasets("old", {"amd": "amd"})}
    trainer = open_workflow("train", bundle_root=model, **recipe).parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: sys.exit("killed"))
    with pytest.raises(SystemExit):
        trainer.run()
    assert model_id(model) == model_id(first)
    run("train", bundle_root=model, resume=True, **recipe)
    assert list(StoredModel(model).tasks) == ["amd"]


def test_every_model_can_be_put_back_and_the_outputs_say_which_was_used(first, model, clinic, tmp_path, capsys):
    ids = [model_id(model)]
    for change in (lambda: clinic.set_rate(model, "cataract:0.3"), lambda: clinic.train(model, seed=1)):
        change()
        ids.append(model_id(model))
    assert len(set(ids)) == 3
    (model / "models/model.pt").write_bytes(b"damaged")
    assert main(["restore", "--bundle", str(model), ids[1]]) == 0

    rows = screen(model, clinic.photos, tmp_path / "out", patient_from_name=r"(\d+)_")
    metrics = evaluate(model, tmp_path / "eval", datasets=clinic.datasets("new", {DR: DR}, split="test"))
    tables = [*rows.values(), *read_csv(tmp_path / "out/patients.csv"), *read_csv(tmp_path / "eval/scores.csv")]
    summary = read_json(tmp_path / "out/summary.json")
    assert {row["model"] for row in tables} == {metrics["model_id"], summary["model_id"]} == {ids[1]}

    assert main(["calibrate", "--bundle", str(model), "--reset"]) == 0
    assert read_json(model / "models/model.json") == read_json(first / "models/model.json")
    capsys.readouterr()
    assert main(["restore", "--bundle", str(model)]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert listed == [ids[0], ids[1], "missing", ids[1], ids[0]]
    assert main(["restore", "--bundle", str(model), "0123"]) == 1


STEPS = ["train", "fine-tune", "add amd", "calibrate", "rule", "exclude", "rate", "margin", "reset"]


@pytest.mark.slow
@settings(max_examples=10)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=2, max_size=4))
@example(steps=["rule", "exclude", "add amd", "reset"])
@example(steps=["margin", "calibrate", "margin", "fine-tune"])
def test_after_any_sequence_of_changes_patients_follow_from_predictions(steps, first, clinic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequence")
    model, cataract = shutil.copytree(first, folder / "model"), {"cataract": "cataract"}
    commands = {
        "train": lambda: clinic.train(model, epochs=1),
        "fine-tune": lambda: clinic.fine_tune(model, {DR: YES_OR_NO}, force=True),
        "add amd": lambda: clinic.fine_tune(model, {"amd": "amd"}, force=True),
        "calibrate": lambda: clinic.calibrate(model, {DR: YES_OR_NO}, "--sensitivity", "0.3", "--force"),
        "rule": lambda: clinic.calibrate(model, cataract, "--referral", f"{DR}:3", "--force"),
        "exclude": lambda: clinic.calibrate(model, cataract, "--exclude", "cataract", "--force"),
        "rate": lambda: clinic.set_rate(model, f"{DR}:0.2"),
        "margin": lambda: clinic.set_rate(model, "referral:0.1"),
        "reset": lambda: main(["calibrate", "--bundle", str(model), "--reset"]),
    }
    # What the user has asked for, kept apart from the model's own account of it. 9 is a grade that nothing reaches.
    asked, as_trained = {DR: 2}, {DR: 2}
    for step in steps:
        assert not commands[step]()
        asked = {
            "train": {DR: 2},
            "rule": asked | {DR: 3},
            "exclude": asked | {"cataract": 9},
            "reset": as_trained,
        }.get(step, asked)
        if step in ("train", "fine-tune", "add amd"):
            as_trained = asked

    by_patient = defaultdict(set)
    tasks = [task["name"] for task in json.loads((model / "models/model.json").read_bytes())["tasks"]]
    for name, row in screen(model, clinic.photos, folder / "out", patient_from_name=r"(\d+)_").items():
        by_patient[name[:3]].add(row["decision"])
        if steps[-1] != "margin" and not row["message"]:
            assert (row["decision"] == "refer") == any(int(row[task]) >= asked.get(task, 1) for task in tasks)
    worst = {
        patient: next(each for each in ("refer", "retake", "no referral") if each in decisions)
        for patient, decisions in by_patient.items()
    }
    assert {row["patient"]: row["decision"] for row in read_csv(folder / "out/patients.csv")} == worst
