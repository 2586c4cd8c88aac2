"""Clinics that share no photos: through MONAI's MonaiAlgo, through Clinic, and on a provisioned NVIDIA FLARE system."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from monai.fl.client import MonaiAlgo
from monai.fl.utils.constants import ExtraItems, ModelType
from monai.fl.utils.exchange_object import ExchangeObject

import monai_psscreen
from monai_psscreen import InputError
from monai_psscreen.apps.federation import Clinic, federated_job
from monai_psscreen.apps.federation.traits import describe_start, disagreement
from monai_psscreen.apps.init import copy_bundle
from monai_psscreen.store import StoredModel
from tests.flare_system import FlareSystem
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


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "in starting weights"), ({"image_size": 48}, "image_size"), ({"normalize": True}, "normalize")],
)
def test_clinics_that_start_differently_are_not_averaged(change, message, clinic_files):
    files = {"a": clinic_files("a"), "b": clinic_files("b", **change)}
    clinics = [Clinic(bundle, name=site, **settings) for site, (bundle, settings) in files.items()]
    with pytest.raises(InputError, match=message):
        clinics[0].train(clinics[1].train({}))
    with pytest.raises(ValueError, match=f"clinics 0 and 1 differ.*{message}"):
        flare_round(clinics)


def test_weights_that_differ_only_by_rounding_count_as_the_same():
    random = np.random.default_rng(0)
    start = [random.normal(size=shape) for shape in [(300, 400), (3,), (1,)]] + [np.zeros(8)]

    def changed_by(share):
        other = [each * (1 + share * random.normal(size=each.shape)) for each in start]
        return disagreement(describe_start(start, {}), describe_start(other, {}))

    assert changed_by(1e-5) is None and changed_by(0.02)


def flare_round(clinics, privacy=None):
    """What the server hands out after the first round, without a network between the job's two scripts."""
    pytest.importorskip("nvflare", reason="needs the extra flare")
    from nvflare.apis.fl_context import FLContext
    from nvflare.app_common.utils.fl_model_utils import FLModelUtils
    from nvflare.client import FLModel

    from monai_psscreen.apps.federation.flare_client import answer
    from monai_psscreen.apps.federation.flare_server import DifferenceAggregator

    server = DifferenceAggregator()
    for name, clinic in enumerate(clinics):
        sent = FLModelUtils.to_shareable(answer(clinic, FLModel(params={}, current_round=0, total_rounds=2)))
        result = FLModelUtils.from_shareable(privacy.process(sent, FLContext()) if privacy else sent)
        result.meta["client_name"] = name
        server.accept_model(result)
    return server.aggregate_model()


def test_a_privacy_filter_thins_out_the_update_and_not_the_weights(clinic_files):
    filters = pytest.importorskip("nvflare.app_common.filters", reason="needs the extra flare")
    bundle, settings = clinic_files("a")
    clinic = Clinic(bundle, name="a", **settings)
    result = flare_round([clinic], filters.SVTPrivacy())
    start = np.concatenate([clinic.start[name].ravel() for name in result.params])
    moved = np.concatenate([each.ravel() for each in result.params.values()])
    assert 0.05 < np.mean(moved != 0) < 0.11 and np.corrcoef(start, start + moved)[0, 1] > 0.999
    assert result.meta == {"photos": 36}


def test_one_site_is_no_federation(spots, tmp_path):
    with pytest.raises(InputError, match="only a"):
        run("train", "federated", bundle_root=tmp_path, held_out_sites=["b"], **spots)


@pytest.fixture(scope="module")
def flare(tmp_path_factory):
    pytest.importorskip("nvflare", reason="needs the extra flare")
    with FlareSystem(tmp_path_factory.mktemp("flare"), clients=["site-1", "site-2"]) as system:
        yield system


@pytest.mark.slow
def test_a_moved_job_learns_both_sites_tasks_through_a_privacy_filter(flare, spots, tmp_path, monkeypatch):
    from nvflare import FilterType
    from nvflare.app_common.filters import PercentilePrivacy

    def run_elsewhere(job, *_, **__):
        for site in flare.clients:
            job.to(PercentilePrivacy(gamma=0.1), site, tasks=["train"], filter_type=FilterType.TASK_RESULT)
        job.export_job(str(tmp_path / "exported"))
        moved = shutil.move(tmp_path / "exported/psscreen", tmp_path / "moved")
        files = [path for path in moved.rglob("*") if path.is_file()]
        scripts = sorted(path.stem for path in files if path.suffix == ".py")
        assert scripts == ["flare_client", "flare_client", "flare_server", "traits"]
        assert not [path for path in files if str(Path(monai_psscreen.__file__).parent) in path.read_text()]
        assert flare.run(moved) == "FINISHED:COMPLETED"

    # The recipe's job goes to the provisioned system in place of FLARE's simulator.
    monkeypatch.setattr("nvflare.FedJob.simulator_run", run_elsewhere)
    root = tmp_path / "my bundle"
    # Averaged batch norms fit the averaged weights only once the learning rate has fallen.
    run("train", "federated", bundle_root=root, **spots | {"epochs": 5, "steps_per_epoch": 10, "schedule": "cosine"})
    clinics = sorted(root.glob("runs/*/clinics/*"))
    assert [list(StoredModel(each).info.origin.datasets) for each in clinics] == [
        [site, "the other clinics"] for site in "ab"
    ]
    assert all(same_weights(weights(root), weights(each)) for each in clinics)
    assert StoredModel(clinics[0]).info.origin.datasets["the other clinics"].photos == 36
    assert least_auc(root, spots["datasets"]) > 0.9
    assert flare.listening_on() == {"127.0.0.1"}


@pytest.mark.slow
def test_the_name_of_a_photo_stays_at_its_clinic(flare, clinic_files, tmp_path):
    """The photo is damaged, so the fault comes while training runs, where ignite logs it too."""
    bundle, settings = clinic_files("a")
    (entry,) = yaml.safe_load((bundle / "datasets.yaml").read_text())["datasets"]
    photos = shutil.copytree(entry["images"], bundle / "photos")
    (photos / "Smith_Anna.png").write_bytes((photos / "0.png").read_bytes()[:200])
    (bundle / "labels.csv").write_text(Path(entry["table"]).read_text() + "\nSmith_Anna,1,0,train")
    write_datasets(bundle / "datasets.yaml", entry | {"images": photos, "table": bundle / "labels.csv"})
    federated_job({"site-1": settings | {"bundle": bundle}}, rounds=1).export_job(str(tmp_path))

    assert flare.run(tmp_path / "psscreen") != "FINISHED:COMPLETED"
    assert "Smith_Anna" in (bundle / "runs/federation.log").read_text()
    assert flare.files_with("The clinic has stopped", of="localhost")
    assert not flare.files_with("Smith_Anna")
