"""A job for NVIDIA FLARE's own server, and its simulation with the sites of one datasets file."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import torch

from monai_psscreen.apps.federation.clinic import LOG, store_as_trained
from monai_psscreen.errors import InputError
from monai_psscreen.model_info import refuse_code
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.files import write_json
from monai_psscreen.workflows import RunRecord

logger = logging.getLogger(__name__)


def federated_job(clinics: Mapping[str, Mapping[str, Any]], *, rounds: int) -> Any:
    """FLARE's ``FedJob`` for federated averaging, in which a clinic counts by its training photos.

    Args:
        clinics: for each of FLARE's sites, the arguments of :class:`Clinic` but ``name``.
        rounds: of one epoch each, so the same as the setting ``epochs``.
    """
    try:
        from nvflare.app_common.executors.client_api_executor import ClientAPIExecutor
        from nvflare.app_common.workflows.fedavg import FedAvg
        from nvflare.client.config import ExchangeFormat
        from nvflare.job_config.api import FedJob

        from monai_psscreen.apps.federation.flare_server import DifferenceAggregator
    except ImportError as error:
        raise InputError('This needs FLARE 2.9. In the project\'s folder, run: pip install ".[flare]"') from error

    job = FedJob(name="psscreen", min_clients=len(clinics), mandatory_clients=list(clinics))
    aggregator = DifferenceAggregator()
    job.to_server(FedAvg(num_clients=len(clinics), num_rounds=rounds + 1, persistor_id="", aggregator=aggregator))
    script = Path(__file__).with_name("flare_client.py")
    for site, arguments in clinics.items():
        # FLARE's ScriptRunner would name the script by its path on this machine, which no clinic has.
        executor = ClientAPIExecutor(
            execution_mode="in_process",
            task_script_path=script.name,
            task_script_args=quote(json.dumps(arguments, default=str)),  # FLARE splits at spaces, and fills in braces
            params_exchange_format=ExchangeFormat.NUMPY,
        )
        job.to(executor, site)
        job.add_file_to(str(script), site)
    return job


def simulate(trainer: Any, *, plan: RunRecord) -> None:
    """Train each training site as a clinic in a process of its own, and store the result as this bundle's model.

    The clinics' bundles and FLARE's logs are left in the run's folder.

    Args:
        trainer: the one that would train on all the sites' photos. It only validates and stores.
        plan: the run's record.
    """
    data, folder = plan.data, plan.folder.resolve()
    site_of = data.collection.sites
    sites = list(dict.fromkeys(site_of[record.dataset] for record in data.collection.split("train")))
    if len(sites) < 2:
        raise InputError(f"A federation needs two training sites or more, and there is only {sites[0]}.")
    if data.settings.resume:
        raise InputError("A federated run cannot resume. Leave --resume out.")
    bundles = {f"site-{number}": folder / "clinics" / f"site-{number}" for number in range(1, len(sites) + 1)}
    job = federated_job({name: {"bundle": bundle} for name, bundle in bundles.items()}, rounds=trainer.state.max_epochs)
    for (name, bundle), site in zip(bundles.items(), sites, strict=True):
        logger.info("The clinic %s is %s.", name, site)
        others = sorted({*site_of.values(), *data.settings.held_out_sites} - {site})
        write_json(bundle / "configs" / "train.json", _clinic_config(plan, held_out=others))
    with TemporaryDirectory() as workspace:  # the simulator fails on a path with a space, as the bundle's may be
        job.simulator_run(workspace, log_config="concise")
        shutil.copytree(workspace, folder / "flare")
    results = [StoredModel(bundle).weights_path for bundle in bundles.values()]
    if not all(path.is_file() for path in results):
        raise InputError(
            f"The federation did not finish. The reason is in a clinic's {LOG} under {folder / 'clinics'}, or in the "
            f"server's log.txt under {folder / 'flare'}."
        )
    store_as_trained(trainer, plan, torch.load(results[0], weights_only=True))


def _clinic_config(plan: RunRecord, *, held_out: list[str]) -> dict[str, Any]:
    """The run's own config with all its overrides, for a process that works in another folder."""
    assert plan.config is not None
    settings = dict(plan.data.settings)
    encoder = settings.get("text_encoder")
    if encoder and Path(encoder).is_dir():
        settings["text_encoder"] = Path(encoder)
    paths = {key: str(value.resolve()) for key, value in settings.items() if isinstance(value, Path)}
    own = {"task_names": list(plan.data.tasks), "held_out_sites": held_out}
    refuse_code(held_out, "site")
    return {key: value for key, value in plan.config.get().items() if key != "_meta_"} | paths | own
