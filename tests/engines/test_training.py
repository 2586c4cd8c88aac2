import logging
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_psscreen import InputError
from monai_psscreen.store import StoredModel
from tests.helpers import (
    command,
    evaluate,
    open_workflow,
    read_csv,
    read_json,
    run,
    same_weights,
    train_until_killed,
    weights,
    write_datasets,
)


def final_state(bundle):
    (path,) = bundle.glob("runs/*/state.pt")
    return torch.load(path, weights_only=True)["method"]


def trainer_of(root, **settings):
    return open_workflow("train", bundle_root=root, **settings).parser.get_parsed_content("train#trainer")


def site(sites, name, labels, **keys):
    folder = sites.root / "data" / name
    entry = {"name": name, "images": folder / "photos", "table": folder / "labels.csv", "patient": "patient"}
    return entry | {"labels": labels} | keys


def test_a_run_leaves_a_model_and_its_record(trained):
    info = read_json(trained / "models/model.json")
    assert [task["name"] for task in info["tasks"]] == ["normal", "glaucoma", "cataract", "amd", "diabetic_retinopathy"]
    assert (info["format_version"], info["image_size"], info["origin"]["settings"]["pretrained"]) == (
        2,
        [48, 48],
        False,
    )
    (folder,) = (trained / "runs").iterdir()
    assert len(read_csv(folder / "splits.csv")) == 4 * 24
    tags = set(EventAccumulator(str(folder)).Reload().Tags()["scalars"])
    terms = ("classification", "feature_distillation", "self_distillation", "pseudo_label", "total")
    assert tags >= {*(f"loss/{term}" for term in terms), "pseudo_label_share/amd", "validation/mF"}


def test_the_same_seed_gives_the_same_weights_and_a_replaced_model_is_kept(trained, bundle, tiny, caplog):
    with caplog.at_level(logging.INFO, "monai_psscreen"):
        run("train", bundle_root=bundle, **tiny | {"seed": 1})
    assert not same_weights(weights(bundle), weights(trained))
    (replaced,) = bundle.glob("runs/002*/replaced")
    assert same_weights(StoredModel(replaced).load_network().state_dict(), weights(trained))
    log = (replaced.parent / "train.log").read_text()
    assert all(word in log for word in ("self_distillation", "pseudo_label_share/amd", "group meta: mF"))
    run("train", bundle_root=bundle, **tiny, cache_dir="none")
    assert same_weights(weights(bundle), weights(trained))


@pytest.mark.slow
def test_a_fresh_process_repeats_the_validation_figures(tiny, sites, tmp_path):
    trained = tmp_path / "trained"
    run("train", bundle_root=trained, fit_thresholds=False, **tiny)
    flags = {"bundle_root": trained, "dataset_dir": sites.root, "split": "valid", "output_dir": 2024, "report": "false"}
    subprocess.run(command("evaluate", **flags, device="cpu"), cwd=tmp_path, check=True)
    logged = read_json(trained / "models/model.json")["origin"]["validation"]
    assert logged["groups"]["meta"]["mF"] is not None
    assert {key: read_json(tmp_path / "2024/metrics.json")[key] for key in logged} == logged


@pytest.mark.parametrize(
    ("scores", "warmup", "kept"),
    [([0.9, 0.5, 0.7, 0.6], 1, 3), ([0.5, 0.9, 0.7], 5, 2), ([None, None], 0, 2)],
)
def test_which_epoch_is_kept(tiny, tmp_path, scores, warmup, kept):
    workflow = open_workflow("train", bundle_root=tmp_path, **tiny | {"epochs": len(scores), "warmup_epochs": warmup})
    trainer, validator = (workflow.parser.get_parsed_content(key) for key in ("train#trainer", "validate#evaluator"))

    @validator.on(Events.EPOCH_COMPLETED)
    def set_score():
        score = scores[trainer.state.epoch - 1]
        validator.state.metrics = {} if score is None else {"mF": score}

    trainer.run()
    assert read_json(tmp_path / "models/model.json")["origin"]["epoch"] == kept


def test_the_pseudo_label_term_waits_and_the_rate_steps_down(tiny, tmp_path):
    trainer = trainer_of(tmp_path, **tiny | {"epochs": 11, "steps_per_epoch": 1, "pseudo_label_threshold": 0.5})
    assert isinstance(trainer, SupervisedTrainer)
    shares, rates = [], []

    @trainer.on(Events.ITERATION_COMPLETED)
    def record():
        losses = trainer.state.output["losses"]
        rest = losses["classification"] + 0.05 * losses["feature_distillation"] + losses["self_distillation"]
        shares.append(((losses["total"] - rest) / losses["pseudo_label"]).item())

    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run()
    assert shares == pytest.approx([0] + [0.6] * 10, abs=1e-4)
    assert rates == pytest.approx([1e-3] * 10 + [1e-4])


def test_training_sees_implied_and_hidden_labels(tiny, tmp_path):
    def labels(**settings):
        dataset = trainer_of(tmp_path, **tiny, **settings).data_loader.dataset
        return torch.stack([dataset[index]["label"] for index in range(len(dataset))])

    completed, given, hidden = labels(), labels(complete_labels="false"), labels(hide_labels=0.5)
    normal = completed[:, 0] == 1
    assert completed[normal].all() and not given[normal].all()
    assert torch.equal(completed[~normal], given[~normal])
    assert 0.3 < hidden[~normal].abs().sum() / given[~normal].abs().sum() < 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"pretrained": "flase"}, "flase is not a file"),
        ({"backbone": "resnet19"}, "no model called 'resnet19'"),
        ({"device": "gpu"}, "device: expected"),
        ({"datasets": "nowhere.yaml"}, r"nowhere\.yaml"),
    ],
)
def test_bad_settings_stop_before_anything_but_the_cache_is_written(tiny, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run("train", bundle_root=tmp_path, **tiny | settings)
    assert {path.name for path in tmp_path.iterdir()} <= {"cache"}


def test_an_unreadable_photo_stops_training_at_the_start(tiny, sites, tmp_path):
    photos = shutil.copytree(sites.root / "data/east/photos", tmp_path / "photos")
    (photos / "003_left.jpg").write_text("no photo")
    datasets = write_datasets(tmp_path / "d.yaml", site(sites, "east", {"amd": "amd"}, images=photos, split="train"))
    with pytest.raises(InputError, match=r"003_left\.jpg: not a JPEG"):
        run("train", bundle_root=tmp_path, **tiny | {"datasets": datasets})


@pytest.mark.slow
def test_the_command_line_shows_the_cause_without_a_traceback(tmp_path):
    done = subprocess.run(command("inference", dataset_dir="."), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Error: There is no trained model" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("file", ["model.json", "state.pt"])
def test_a_run_killed_during_a_save_resumes_to_the_same_weights(trained, tiny, tmp_path, file):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["monai_psscreen.engines.trainer", "transformers.models.bert.modeling_bert"])
    killed = context.Process(target=train_until_killed, args=[file], kwargs={"bundle_root": tmp_path, **tiny})
    killed.start()
    killed.join()
    assert killed.exitcode == -signal.SIGKILL
    (best,) = tmp_path.glob("runs/*")
    assert same_weights(StoredModel(best).load_network().state_dict(), weights(trained))
    assert not (tmp_path / "models").exists()
    run("train", bundle_root=tmp_path, resume="true", **tiny)
    assert same_weights(final_state(tmp_path), final_state(trained))
    assert same_weights(weights(tmp_path), weights(trained))
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("step", [1, 5])
def test_a_run_interrupted_within_an_epoch_resumes_to_the_same_weights(trained, tiny, tmp_path, step):
    trainer = trainer_of(tmp_path, **tiny)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=step), lambda: sys.exit("interrupted"))
    with pytest.raises(SystemExit):
        trainer.run()
    run("train", bundle_root=tmp_path, resume=True, **tiny)
    assert same_weights(final_state(tmp_path), final_state(trained))


def test_resuming_a_finished_run_changes_nothing_and_other_settings_are_refused(trained, bundle, tiny):
    run("train", bundle_root=bundle, resume=True, **tiny)
    assert same_weights(final_state(bundle), final_state(trained))
    with pytest.raises(InputError, match=r"learning_rate was 0\.001 and is now 0\.1"):
        run("train", bundle_root=bundle, resume=True, **tiny | {"learning_rate": 0.1})
    run("train", bundle_root=bundle, resume=True, **tiny | {"epochs": 3})
    assert not same_weights(final_state(bundle), final_state(trained))


def test_an_error_within_a_step_is_raised_and_logged(tiny, tmp_path):
    trainer = trainer_of(tmp_path, **tiny)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert "Stopped: ZeroDivisionError" in next(tmp_path.glob("runs/*/train.log")).read_text()


def test_a_diverging_run_leaves_the_last_good_model(trained, bundle, tiny):
    with pytest.raises(InputError, match=r"not finite.*learning_rate"):
        run("train", bundle_root=bundle, **tiny | {"learning_rate": 1e30})
    assert same_weights(StoredModel(bundle).load_network().state_dict(), weights(trained))


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize("file", ["model.pt", "model.json"])
def test_a_full_disk_leaves_the_last_good_model(trained, bundle, tiny, file):
    trainer = trainer_of(bundle, **tiny, seed=1)
    (bundle / "models" / f"{file}.partial").symlink_to("/dev/full")
    with pytest.raises(InputError, match="No space left on device"):
        trainer.run()
    assert same_weights(StoredModel(bundle).load_network().state_dict(), weights(trained))
    run("train", bundle_root=bundle, resume=True, **tiny, seed=1)
    assert StoredModel(bundle).info.origin.settings["seed"] == 1


def test_photos_that_were_trained_on_are_refused(trained, sites, tmp_path):
    renamed = write_datasets(tmp_path / "d.yaml", site(sites, "east", {"amd": "amd"}, split="test") | {"name": "new"})
    with pytest.raises(InputError, match=r"trained on \d+ of these 24 photos.*--allow_seen true"):
        evaluate(trained, tmp_path, datasets=renamed)
    assert evaluate(trained, tmp_path, datasets=renamed, allow_seen="true")["photos_trained_on"] > 0


def test_fine_tuning_keeps_the_old_tasks_and_adds_new_ones(trained, tiny, sites, tmp_path):
    labels = {"right_eye": {"column": "eye", "values": {"left": 0, "right": 1}}, "pathologic_myopia": "amd"}
    entry = site(sites, "new_clinic", labels | {"glaucoma": "glaucoma"}, split="train")
    datasets = write_datasets(tmp_path / "d.yaml", entry, tasks={"right_eye": {"descriptions": ["right eye"]}})
    trainer = trainer_of(tmp_path, **tiny | {"datasets": datasets, "finetune": trained, "image_size": 512})
    images, parent = torch.rand(2, 3, 48, 48), StoredModel(trained)
    np.testing.assert_allclose(
        trainer.network.eval()(images).detach()[:, :9], parent.load_network()(images).detach(), atol=1e-5
    )
    trainer.run()
    tuned = StoredModel(tmp_path)
    assert (list(tuned.tasks), tuned.image_size) == ([*parent.tasks, "pathologic_myopia", "right_eye"], (48, 48))
    assert tuned.load_network()(images).shape == (2, 11)
    with pytest.raises(InputError, match="trained on"):  # the first model's photos count too
        evaluate(tmp_path, tmp_path / "eval", datasets=sites.datasets, split="train")


def test_fine_tuning_a_model_without_its_record_gives_no_all_clear(bundle, tiny, sites):
    shutil.rmtree(bundle / "runs")
    run("train", bundle_root=bundle / "tuned", finetune=bundle, force=True, **tiny)
    assert evaluate(bundle / "tuned", bundle / "eval", datasets=sites.datasets)["photos_trained_on"] is None


def test_a_model_that_does_not_match_its_description_is_refused(bundle):
    description = bundle / "models/model.json"
    text = description.read_text()
    for old, new, message in [
        ('"format_version": 2', '"format_version": 3', "Upgrade"),
        ('"weights_sha256": "', '"weights_sha256": "0', "is not the file"),
        ('"PSScreenNet"', '"embed_descriptions"', "has no network"),
    ]:
        description.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            StoredModel(bundle).load_network()


def test_resuming_notices_a_setting_that_was_an_empty_list(tiny, bundle):
    names = list(StoredModel(bundle).tasks)
    with pytest.raises(InputError, match=r"task_names was \[\] and is now"):
        run("train", bundle_root=bundle, resume=True, task_names=names, **tiny)
