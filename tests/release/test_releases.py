"""What users hold of each release keeps working: its models, run state, studies and datasets files.

The configs of ce7ef10 work too. Those of 819291d need ``psscreen upgrade``. Both were recorded on the same data.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai import bundle as zoo

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.settings import TrainingSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.runs import RUN_VERSION, run_version
from tests.helpers import CONFIGS, open_workflow, probabilities, read_csv, read_json, run, same_weights, weights
from tests.release.record import MODELS

pytestmark = pytest.mark.filterwarnings("ignore:parsing config")

HERE = Path(__file__).parent
FIRST, SECOND = "819291d", "ce7ef10"
PHOTOS = {"dataset_dir": "data/new_clinic/photos", "patient_from_name": r"(\d+)_"}


@pytest.fixture
def release(request, text_encoder, tmp_path, monkeypatch):
    """A copy of a release's files, as the working folder."""
    folder = shutil.copytree(HERE / request.param, tmp_path / request.param)
    (folder / "text_encoder").symlink_to(text_encoder)
    shutil.copytree(HERE / FIRST / "data", folder / "data", dirs_exist_ok=True)
    shutil.copy(HERE / FIRST / "datasets.yaml", folder)
    (folder / "bundle/configs/logging.conf").unlink(missing_ok=True)  # It would replace pytest's handlers.
    monkeypatch.chdir(folder)
    return folder


def of(*releases):
    return pytest.mark.parametrize("release", releases, indirect=True)


def usable_bundle(release):
    return release / "bundle" if release.name == SECOND else CONFIGS.parent


def holds(now, before):
    """Whether JSON has all that it had. It may have gained keys."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    return len(now) == len(before) and all(map(holds, now, before)) if isinstance(before, list) else now == before


def assert_trains_to(recorded, trainer):
    """The weights end far nearer to the recorded ones than they start, which a run that learns nothing would fail."""

    def distance():
        target = weights(recorded)
        return torch.cat(
            [(value - target[name]).flatten() for name, value in trainer.network.named_parameters()]
        ).norm()

    before = distance()
    trainer.run()
    assert distance() < 0.02 * before


@of(FIRST)
@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_the_same_results(model, release):
    run("inference", bundle_root=model, output_dir="now", heatmaps=1, **PHOTOS)
    before, now = (read_csv(release / folder / "predictions.csv") for folder in (f"{model}/results", "now"))
    assert list(now[0])[: len(before[0])] == list(before[0])
    np.testing.assert_allclose(*(list(map(probabilities, rows)) for rows in (before, now)), atol=1e-5)
    assert holds(read_csv(release / "now/patients.csv"), read_csv(release / model / "results/patients.csv"))


@of(SECOND)
@pytest.mark.parametrize("name", ["psscreen", "robust", "calibrated"])
def test_a_model_decides_as_it_did_with_its_own_configs_once_it_is_written_anew(name, release):
    model = StoredModel(name)
    model.update(model.info)
    assert read_json(release / name / "models/model.json")["format_version"] == 2
    run(release / "bundle/configs/inference", bundle_root=name, output_dir="now", report=False, **PHOTOS)
    before, now = (read_csv(release / folder / "predictions.csv") for folder in (f"{name}/results", "now"))
    for old, new in zip(before, now, strict=True):
        judged = [column for column in old if new[column] and (column in model.tasks or "_probability" in column)]
        assert len(judged) >= 12
        np.testing.assert_allclose(*([float(row[column]) for column in judged] for row in (old, new)), atol=1e-5)
    before, now = (read_csv(release / folder / "patients.csv") for folder in (f"{name}/results", "now"))
    assert [row["decision"] for row in before] == [row["decision"] for row in now]


@of(FIRST)
@pytest.mark.parametrize("model", MODELS)
def test_a_model_opens_whole_evaluates_packs_and_fine_tunes(model, release):
    description = read_json(release / model / "models/model.json")
    stored = StoredModel(model)
    stored.update(stored.info)
    assert holds(read_json(release / model / "models/model.json"), description | {"format_version": 2})
    held = HERE / SECOND / "bundle/configs/evaluate"
    run(held, bundle_root=model, datasets="datasets.yaml", resamples=100, report=False)

    assert main(["pack", "--bundle", model, "--output", "packed"]) == 0
    assert same_weights(zoo.load("packed", bundle_dir=release, device="cpu").state_dict(), weights(release / model))
    flags = {"datasets": "datasets.yaml"} | ({} if model == "gcnet" else {"text_encoder": "text_encoder"})
    run(release / "packed/configs/train", bundle_root="tuned", finetune="packed", epochs=1, **flags)
    assert StoredModel("tuned").info.origin.method == description["origin"]["method"]


@of(SECOND)
def test_a_stored_rule_and_margin_stay_and_reset_goes_back_to_training(release):
    path = release / "calibrated/models/model.json"
    path.write_text(path.read_text().replace('"referral_margin": 0.0', '"referral_margin": 0.5'))
    model = StoredModel("calibrated")
    assert (model.decisions.rule(model.tasks), model.decisions.referral_margin) == ({"amd": 1, "glaucoma": 1}, 0.5)
    assert main(["calibrate", "--bundle", "calibrated", "--reset"]) == 0
    assert StoredModel("calibrated").decisions == Decisions.default(model.tasks)
    assert StoredModel("calibrated").info.id == StoredModel("psscreen").info.id


@pytest.mark.parametrize(
    ("release", "model"), [(FIRST, "psscreen"), (FIRST, "gcnet"), (SECOND, "psscreen")], indirect=["release"]
)
def test_the_same_command_trains_the_same_weights(model, release):
    files, flags = MODELS[model]
    configs = [usable_bundle(release) / name.removesuffix(".json") for name in files]
    if release.name == FIRST:  # It normalised photos with ImageNet's statistics, whatever the backbone.
        flags = flags | {"network#network": "@network_def"}
    workflow = open_workflow(*configs, bundle_root="again", **flags)
    assert_trains_to(release / model, workflow.parser.get_parsed_content("train#trainer"))


@of(FIRST, SECOND)
def test_a_run_resumes_as_its_version_and_another_recipe_is_refused(release):
    train = usable_bundle(release) / "configs/train"
    flags = MODELS["psscreen"][1] | {"bundle_root": "interrupted", "resume": True}
    with pytest.raises(InputError, match="seed was 0"):
        run(train, **flags | {"seed": 1})
    trainer = open_workflow(train, **flags).parser.get_parsed_content("train#trainer")
    steps = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: steps.append(trainer.state.iteration))
    assert_trains_to(release / "psscreen", trainer)
    assert steps == [4, 5, 6]
    assert run_version(TrainingSettings(bundle_root="interrupted", resume=True)) == {FIRST: 1, SECOND: 2}[release.name]
    assert run_version(TrainingSettings(bundle_root="interrupted")) == RUN_VERSION


@of(SECOND)
def test_held_configs_take_the_short_command_and_the_settings_that_came_later(release, capsys):
    flags = MODELS["robust"][1] | {"epochs": 1, "fit_thresholds": True, "sensitivity": 0.6}
    assert main(["train", "--bundle", "bundle", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    assert "train.json, bundle/configs/quick.json, bundle/configs/robust.json" in capsys.readouterr().out
    assert set(StoredModel("bundle").info.origin.calibration.sensitivity.values()) == {0.6}
    assert "TwoViewNet" in next(release.glob("bundle/runs/*/wiring.json")).read_text()


@of(FIRST)
def test_a_study_repeats_no_run_but_notices_another_setting(release, capsys, monkeypatch):
    line = ["study", "study.yaml", "--bundle", str(CONFIGS.parent), "--output", "study"]
    before, study = read_csv(release / "study/study.csv"), release / "study.yaml"
    # That release did not fit thresholds by default.
    study.write_text(study.read_text().replace("settings:\n", "settings:\n  fit_thresholds: false\n"))
    assert main(line) == 0
    assert "finished earlier" in capsys.readouterr().out
    assert [row["mean"] for row in read_csv(release / "study/study.csv")][:3] == [row["mean"] for row in before]

    study.write_text(study.read_text().replace("stages: 1", "stages: 2"))
    monkeypatch.setattr("monai_psscreen.apps.study.run_all", lambda runs: sys.exit(runs[0].finished))
    with pytest.raises(SystemExit, match="False"):
        main(line)


@of(FIRST)
def test_an_outdated_config_or_overlay_points_to_upgrade(release):
    held = release / "bundle/configs"
    for configs in ([held / "inference"], [held / "train"], ["train", held / "robust"]):
        with pytest.raises(InputError, match=r"\A[^\n]*psscreen upgrade --bundle[^\n]*\Z"):
            run(*configs, bundle_root="psscreen")


@of(FIRST, SECOND)
def test_upgrade_refreshes_the_stock_configs_keeps_copies_and_names_only_the_edits(release, capsys):
    configs = release / "bundle/configs"
    train = read_json(configs / "train.json") | {"epochs": 8}
    train["train"]["inferer"]["precision"] = "float32"
    del train["training"]
    (configs / "train.json").write_text(json.dumps(train))
    (configs / "mine.yaml").write_text("method#tasks: $@plan.tasks")
    (configs / "metadata.json").write_text('{"name": "mine"}')
    before = {path.name: path.read_bytes() for path in configs.iterdir()}

    assert main(["upgrade", "--bundle", "bundle"]) == 0
    output = capsys.readouterr().out
    edits = [line.partition("not carried over: ")[2].split()[:3] for line in output.splitlines() if "Your edit" in line]
    assert edits == [["epochs", "was", "8"], ["train#inferer", "was", '{"_target_":'], ["training", "was", "removed"]]
    assert "mine.yaml uses @plan" in output
    for name in ("train.json", "inference.json", "robust.json"):
        assert (configs / name).read_bytes() == (CONFIGS / name).read_bytes()
        assert (release / "bundle/configs_before_upgrade" / name).read_bytes() == before[name]
    assert all((configs / name).read_bytes() == before[name] for name in ("mine.yaml", "metadata.json"))

    assert main(["upgrade", "--bundle", "bundle"]) == 0
    assert "is up to date" in capsys.readouterr().out
    (configs / "train.json").write_text(json.dumps(train | {"epochs": 9}))
    assert main(["upgrade", "--bundle", "bundle"]) == 0
    assert read_json(release / "bundle/configs_before_upgrade/train.json")["epochs"] == 8
    assert read_json(release / "bundle/configs_before_upgrade_2/train.json")["epochs"] == 9


@of(FIRST)
def test_upgrade_takes_nothing_that_an_old_release_packed_for_an_edit(release, capsys):
    info, configs = StoredModel("robust").info, release / "bundle/configs"
    packed = read_json(configs / "train.json") | read_json(configs / "robust.json") | info.origin.settings
    packed |= {"network_def": info.network_config(), "image_size": list(info.image_size)}
    (release / "robust/configs").mkdir(exist_ok=True)
    (release / "robust/configs/train.json").write_text(json.dumps(packed | {"text_encoder": "mine"}))
    assert main(["upgrade", "--bundle", "robust"]) == 0
    edits = [line for line in capsys.readouterr().out.splitlines() if "Your edit" in line]
    assert [line.partition("carried over: ")[2] for line in edits] == ['text_encoder was "mine"']


@of(FIRST)
def test_upgrade_keeps_a_packed_gcnet_bundle_packed_and_of_its_family(release):
    assert main(["pack", "--bundle", "gcnet", "--output", "packed"]) == 0
    fitted = {path: read_json(path) for path in release.glob("packed/configs/**/*.json")}
    shutil.copy(release / "bundle/configs/inference.json", "packed/configs")
    assert main(["upgrade", "--bundle", "packed"]) == 0
    assert {path: read_json(path) for path in release.glob("packed/configs/**/*.json")} == fitted
