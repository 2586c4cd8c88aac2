"""What happens within one run. Each step is skipped if its result is there."""

import statistics
import sys
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from monai_psscreen.apps.jobs import run_configs
from monai_psscreen.apps.study.runs import Run
from monai_psscreen.bundle_support.command_line import show_cause
from monai_psscreen.data import read_datasets
from monai_psscreen.engines import load_runtime
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.metrics.summary import summarize
from monai_psscreen.networks.inferer import PhotoInferer
from monai_psscreen.networks.zero_shot import load_zero_shot
from monai_psscreen.reports.scores_table import SCORES, write_scores
from monai_psscreen.settings import resolve_device
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import read_photo
from monai_psscreen.utils.devices import tune_for
from monai_psscreen.utils.files import write_json, write_text
from monai_psscreen.utils.threads import map_in_threads


def complete(run: Run) -> None:
    try:
        device = resolve_device(run.settings.get("device", run.evaluation.get("device", "auto")))
        if run.configs:
            _train_and_evaluate(run, device)
        elif not run.finished:
            _score_zero_shot(run, device)
    except Exception as error:
        show_cause(type(error), error, error.__traceback__)
        sys.exit(1)


def _train_and_evaluate(run: Run, device: torch.device) -> None:
    if not run.trained.exists():
        run_configs(run.configs, run.settings | {"bundle_root": str(run.folder), "resume": True})
        write_text(run.trained, "")
    if not (run.results / "metrics.json").exists():
        settings = {"report": False, "device": str(device)} | run.evaluation
        run_configs(
            [run.evaluation_config], settings | {"bundle_root": str(run.folder), "output_dir": str(run.results)}
        )
    if run.costed and not run.cost.exists():
        write_json(run.cost, measure_cost(StoredModel(run.folder), device))


@torch.no_grad()
def measure_cost(model: StoredModel, device: torch.device) -> dict[str, float]:
    """Of inference: photos per second through the network alone, multiply-accumulates per photo, and parameters."""
    network, inferer = load_runtime(model, device=device), PhotoInferer()
    images = torch.rand(16, 3, *model.image_size, device=device)
    with FlopCounterMode(display=False) as counter:
        network(images[:1])
    tune_for(device)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        inferer(images, network).cpu()
        seconds.append(time.perf_counter() - start)
    return {
        "photos_per_second": len(images) / statistics.median(seconds[1:]),
        "GMAC": counter.get_total_flops() / 2e9,
        "parameters_million": sum(weight.numel() for weight in network.parameters()) / 1e6,
    }


@torch.no_grad()
def _score_zero_shot(run: Run, device: torch.device) -> None:
    """Each photo goes to one of the binary tasks that the split labels."""
    collection = read_datasets(run.evaluation["datasets"])
    records = collection.split(run.evaluation.get("split", "test"), required=True)
    labelled = {name for record in records for name in record.labels}
    tasks = [task for name, task in collection.tasks.items() if name in labelled and not task.graded]
    if len(tasks) < 2:
        raise InputError("A zero-shot model chooses among classes, so the data must label two binary tasks or more.")
    model = load_zero_shot(run.settings["zero_shot"], run.settings["weights"]).to(device)
    classes = model.embed_classes([(task.name.replace("_", " "), *task.descriptions[0]) for task in tasks])
    images = map_in_threads(lambda record: model.prepare(Image.fromarray(read_photo(record.path))), records)
    probabilities = torch.cat([model(image[None].to(device), classes) for image in images]).cpu().double().numpy()
    by_task = {
        task.name: TaskScores(
            task.possible(np.stack([task.encode(record.labels.get(task.name)) for record in records])),
            np.stack([1 - probabilities[:, column], probabilities[:, column]], axis=1),
            (probabilities.argmax(1) == column).astype(int),
        )
        for column, task in enumerate(tasks)
    }
    datasets, patients = np.array([record.unit for record in records], object).T
    scores = Scores(tasks=by_task, datasets=datasets, patients=patients, groups=collection.groups)
    write_scores(run.results / SCORES, scores, [record.name for record in records], model_id=run.settings["zero_shot"])
    write_json(run.results / "metrics.json", summarize(scores))
