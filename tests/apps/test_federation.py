"""Clinics that share no photos: through MONAI's MonaiAlgo, through Clinic, and on NVIDIA FLARE's simulator."""

import numpy as np
import pytest
import torch
import yaml
from monai.fl.client import MonaiAlgo
from monai.fl.utils.constants import ExtraItems, ModelType
from monai.fl.utils.exchange_object import ExchangeObject

from monai_psscreen import InputError
from monai_psscreen.apps.federation import Clinic
from monai_psscreen.apps.init import copy_bundle
from monai_psscreen.store import StoredModel
from tests.helpers import draw_discs, least_auc, run, same_weights, weights, write_datasets

pytestmark = pytest.mark.filterwarnings("ignore:executing the bundle config", "ignore:parsing config")

TASKS = ["amd", "glaucoma"]


@pytest.fixture
def clinic_files(spots, tmp_path):
    """Makes the bundle of site a, which labels amd, or of b, which labels glaucoma. Also returns their settings."""

    def make(site, **changes):
        copy_bundle(tmp_path / site, with_datasets=False)
        own = [entry for entry in yaml.safe_load(spots["datasets"].read_text())["datasets"] if entry["name"] == site]
        write_datasets(tmp_path / site / "datasets.yaml", *own)
        settings = spots | {"task_names": TASKS, "steps_per_epoch": 2, "schedule": "cosine"} | changes
        del settings["datasets"], settings["cache_dir"]
        return tmp_path / site, settings | {"text_encoder": str(settings["text_encoder"])}

    return make


def started(bundle, settings):
    algo = MonaiAlgo(str(bundle), train_kwargs=settings)
    algo.initialize({ExtraItems.CLIENT_NAME: bundle.name})
    return algo, {name: value.clone() for name, value in algo.trainer.network.state_dict().items()}


def test_monai_algo_with_its_default_files(clinic_files, caplog):
    bundle, settings = clinic_files("a", epochs=2)
    (algo, shared), rates = started(bundle, settings), []
    before = algo.evaluate(ExchangeObject(weights=shared)).metrics
    for _ in range(4):
        algo.train(ExchangeObject(weights=shared))
        rates.append(algo.trainer.optimizer.param_groups[0]["lr"])
        difference = algo.get_weights().weights
        amd, glaucoma = difference["classifier.weight"].abs().sum(1)
        assert amd > 0 == glaucoma
        shared = {name: value + difference[name] for name, value in shared.items()}
    assert rates == pytest.approx([0.005, 0, 0.005, 0]) and "starts again" in caplog.text

    assert algo.evaluate(ExchangeObject(weights=shared)).metrics.keys() == before.keys() >= {"mF", "mAUC"}
    assert len(algo.evaluator.state.logits) == 12 and not (bundle / "eval").exists()
    np.testing.assert_allclose(algo.evaluator.state.logits, validator(algo).state.logits, atol=1e-4)
    torch.testing.assert_close(algo.get_weights({ExtraItems.MODEL_TYPE: ModelType.FINAL_MODEL}).weights, shared)
    assert same_weights(algo.get_weights({ExtraItems.MODEL_TYPE: ModelType.BEST_MODEL}).weights, weights(bundle))
    algo.finalize()


def validator(algo):
    return algo.train_workflow.parser.get_parsed_content("validate#evaluator")


def test_monai_algo_trains_and_evaluates_gcnet(tmp_path):
    copy_bundle(tmp_path, model="gcnet", with_datasets=False)
    write_datasets(tmp_path / "datasets.yaml", draw_discs(tmp_path))
    settings = {"backbone": "test_resnet", "pretrained": False, "width": 0.01, "output_stride": 32, "image_size": 32}
    algo, shared = started(tmp_path, settings | {"steps_per_epoch": 1, "task_names": TASKS, "device": "cpu"})
    algo.train(ExchangeObject(weights=shared))
    amd, glaucoma = algo.get_weights().weights["classifier.8.weight"].abs().sum(1)
    assert glaucoma > 0 == amd and "mAUC" in algo.evaluate(ExchangeObject(weights=shared)).metrics


def test_clinics_send_only_what_they_train_and_each_keeps_a_model_of_all_tasks(clinic_files, spots):
    files = {site: clinic_files(site, epochs=8, steps_per_epoch=5, frozen_stages=1, stages=2) for site in "ab"}
    clinics, shared = [Clinic(bundle, name=site, **settings) for site, (bundle, settings) in files.items()], {}
    for _ in range(8):
        sent = [clinic.train(shared) for clinic in clinics]
        shared = {name: np.mean([each[name] for each in sent if name in each], 0) for name in sent[0] | sent[1]}
    for task, own in zip(TASKS, sent, strict=True):
        assert {name for name in own if "/" in name} == {f"{task}/classifier.weight", f"{task}/classifier.bias"}
        assert {name.split(".")[2] for name in own if name.startswith("backbone")} == {"3"}
        assert "decoupling.text_embeddings" not in own

    for clinic in clinics:
        clinic.keep(shared)
    first, second = (weights(bundle) for bundle, _ in files.values())
    assert same_weights(first, second)
    np.testing.assert_array_equal(first["classifier.weight"][1:], sent[1]["glaucoma/classifier.weight"])
    info = StoredModel(files["a"][0]).info
    assert not info.untaught_tasks() and info.origin.datasets["the other clinics"].photos == 36
    assert least_auc(files["a"][0], spots["datasets"]) > 0.9


def test_clinics_that_would_not_fit_each_other_are_refused(clinic_files):
    bundle, settings = clinic_files("a")
    with pytest.raises(InputError, match="same task_names"):
        Clinic(bundle, name="a", **settings | {"task_names": []})
    with pytest.raises(InputError, match=r"cataract/classifier\.bias, hidden\.bias"):
        Clinic(bundle, name="a", **settings).train(
            {"cataract/classifier.bias": np.zeros(1), "hidden.bias": np.zeros(3)}
        )


def test_one_site_is_no_federation(spots, tmp_path):
    with pytest.raises(InputError, match="only a"):
        run("train", "federated", bundle_root=tmp_path, held_out_sites=["b"], **spots)


@pytest.mark.slow
def test_the_simulation_on_flare_learns_both_sites_tasks(spots, tmp_path):
    pytest.importorskip("nvflare", reason="needs the extra flare")
    root = tmp_path / "my bundle"
    # Averaged batch norms fit the averaged weights only once the learning rate has fallen.
    run("train", "federated", bundle_root=root, **spots | {"epochs": 5, "steps_per_epoch": 10, "schedule": "cosine"})
    clinics = sorted(root.glob("runs/*/clinics/*"))
    assert [list(StoredModel(each).info.origin.datasets) for each in clinics] == [
        [site, "the other clinics"] for site in "ab"
    ]
    assert all(same_weights(weights(root), weights(each)) for each in clinics)
    assert StoredModel(clinics[0]).info.origin.datasets["the other clinics"].photos == 36  # a mean over its senders
    assert least_auc(root, spots["datasets"]) > 0.9
