"""What users hold of each release keeps working: its configs, models, run state, studies and public names."""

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
from monai_psscreen.store import StoredModel
from tests.helpers import CONFIGS, open_workflow, probabilities, read_csv, read_json, run, same_weights, weights
from tests.release.record import MODELS, public_names

pytestmark = pytest.mark.filterwarnings("ignore:parsing config")

PHOTOS = {"dataset_dir": "data/new_clinic/photos", "patient_from_name": r"(\d+)_"}


@pytest.fixture(params=["819291d"])
def release(request, text_encoder, tmp_path, monkeypatch):
    """A copy of the release's files, as the working folder."""
    folder = shutil.copytree(Path(__file__).parent / request.param, tmp_path / "release")
    (folder / "text_encoder").symlink_to(text_encoder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(params=["held", "installed"])
def configs(request, release):
    """The bundle as users hold it, and as it is now."""
    return release / "bundle" if request.param == "held" else CONFIGS.parent


def holds(now, before):
    """Whether JSON has all that it had. It may have gained keys."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    return len(now) == len(before) and all(map(holds, now, before)) if isinstance(before, list) else now == before


def test_every_public_name_keeps_its_parameters(release):
    now = public_names()
    for name, released in read_json(release / "names.json").items():
        assert name in now
        before, after = ({line.split()[0]: line.split()[1:] for line in each} for each in (released, now[name]))
        for parameter, (kind, *required) in before.items():
            if not parameter.startswith("_") and not kind.startswith("VAR_"):
                assert after.get(parameter) in ([kind], [kind, *required]), (name, parameter)
        positional = [[each for each in side if side[each][0].startswith("POSITIONAL")] for side in (before, after)]
        assert positional[1][: len(positional[0])] == positional[0], name
        assert all(len(after[new]) == 1 or after[new][0].startswith("VAR_") for new in after.keys() - before.keys()), (
            name
        )


def test_every_config_key_is_still_there(release):
    for path in (release / "bundle").rglob("*.json"):
        if path.stem in ("train", "evaluate", "inference"):
            now = zoo.ConfigParser(read_json(CONFIGS.parent / path.relative_to(release / "bundle")))
            held = read_json(path)
            keys = [*held, *(f"{part}#{key}" for part in ("train", "validate") for key in held.get(part, ()))]
            assert [key for key in keys if key not in now] == []


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_the_same_results(model, configs, release):
    run(configs / "configs/inference", bundle_root=model, output_dir="now", heatmaps=1, **PHOTOS)
    before, now = (read_csv(release / folder / "predictions.csv") for folder in (f"{model}/results", "now"))
    assert list(now[0])[: len(before[0])] == list(before[0])
    np.testing.assert_allclose(*(list(map(probabilities, rows)) for rows in (before, now)), atol=1e-5)
    assert holds(read_csv(release / "now/patients.csv"), read_csv(release / model / "results/patients.csv"))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_opens_whole_evaluates_packs_and_fine_tunes(model, release):
    description = read_json(release / model / "models/model.json")
    stored = StoredModel(model)
    stored.update(stored.info)
    assert holds(read_json(release / model / "models/model.json"), description | {"format_version": 2})
    run(release / "bundle/configs/evaluate", bundle_root=model, datasets="datasets.yaml", resamples=100, report=False)

    assert main(["pack", "--bundle", model, "--output", "packed"]) == 0
    assert same_weights(zoo.load("packed", bundle_dir=release, device="cpu").state_dict(), weights(release / model))
    flags = {"datasets": "datasets.yaml"} | ({} if model == "gcnet" else {"text_encoder": "text_encoder"})
    run(release / "packed/configs/train", bundle_root="tuned", finetune="packed", epochs=1, **flags)
    assert StoredModel("tuned").info.origin.method == description["origin"]["method"]


@pytest.mark.parametrize("model", MODELS)
def test_the_held_configs_train_the_same_model(model, release):
    files, flags = MODELS[model]
    run(*(release / "bundle" / name.removesuffix(".json") for name in files), bundle_root="again", **flags)
    torch.testing.assert_close(weights(release / "again"), weights(release / model), atol=0.02, rtol=0.02)


def test_a_run_resumes_and_another_recipe_is_refused(configs, release):
    flags = MODELS["psscreen"][1] | {"bundle_root": "interrupted", "resume": True}
    with pytest.raises(InputError, match="seed was 0"):
        run(configs / "configs/train", **flags | {"seed": 1})
    trainer = open_workflow(configs / "configs/train", **flags).parser.get_parsed_content("train#trainer")
    steps = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: steps.append(trainer.state.iteration))
    trainer.run()
    assert steps == [4, 5, 6]
    torch.testing.assert_close(weights(release / "interrupted"), weights(release / "psscreen"), atol=0.01, rtol=0.01)


@pytest.mark.parametrize("overlay", ["methods/sst", "methods/boostlu", "robust"])
def test_a_held_overlay_works_on_the_installed_bundle(overlay, release):
    flags = MODELS["psscreen"][1] | {"epochs": 1, "cache_dir": "cache"}
    run("train", release / "bundle/configs" / overlay, bundle_root="mixed", **flags)
    wanted = read_json(release / f"bundle/configs/{overlay}.json")["method"]["_target_"]
    assert wanted.endswith(f".{StoredModel('mixed').info.origin.method}")


def test_a_study_repeats_no_run_but_notices_another_setting(configs, release, capsys, monkeypatch):
    line = ["study", "study.yaml", "--bundle", str(configs), "--output", "study"]
    before, study = read_csv(release / "study/study.csv"), release / "study.yaml"
    if configs != release / "bundle":  # The installed configs fit thresholds by default.
        study.write_text(study.read_text().replace("settings:\n", "settings:\n  fit_thresholds: false\n"))
    assert main(line) == 0
    assert "finished earlier" in capsys.readouterr().out
    assert [row["mean"] for row in read_csv(release / "study/study.csv")][:3] == [row["mean"] for row in before]

    study.write_text(study.read_text().replace("stages: 1", "stages: 2"))
    monkeypatch.setattr("monai_psscreen.apps.study.run_all", lambda runs: sys.exit(runs[0].finished))
    with pytest.raises(SystemExit, match="False"):
        main(line)
