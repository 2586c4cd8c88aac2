"""A few timed steps of a run, from which its whole time and disk space are estimated."""

import gc
import logging
import math
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_psscreen.apps.study.runs import Run
from monai_psscreen.store import serialize

_PHOTOS, _WARM_STEPS, _TIMED_STEPS = 16, 2, 3


class Needs(NamedTuple):
    """Of one training with its evaluation; and of filling the cache, beyond what earlier trials put there."""

    seconds: float
    bytes: int
    cache_seconds: float
    cache_bytes: float


def try_out(run: Run, scratch: Path) -> Needs:
    """Nothing is written outside ``scratch``, whose cache the trials of one study share."""
    gc.collect()  # The last trial's trainer may still hold the GPU's memory.
    logging.getLogger(ConfigWorkflow.__module__).setLevel(logging.ERROR)
    # Without its handlers, the trainer neither fills the whole cache nor validates nor stores a model.
    changes: dict[str, Any] = {"bundle_root": str(scratch), "workers": 0, "compile": False, "train#handlers": []}
    if str(run.settings["cache_dir"]).lower() not in ("none", "null"):
        changes["cache_dir"] = str(scratch / "cache")
    files = list(map(str, run.configs))
    workflow = ConfigWorkflow(files, workflow_type=None, logging_file=False, **run.settings | changes)
    workflow.initialize()
    trainer, data = (workflow.parser.get_parsed_content(name) for name in ("train#trainer", "data"))
    epochs, steps = trainer.state.max_epochs, len(trainer.data_loader)
    validations = math.ceil(epochs / data.settings.val_interval)
    scored = validations * len(data.collection.split("valid")) + len(data.collection.split("test"))

    cache_seconds, cache_bytes = _caching_a_photo(trainer.data_loader.dataset, scratch / "cache")
    step_seconds = _time_steps(trainer)
    seconds = epochs * steps * step_seconds + scored * _scoring_a_photo(trainer)
    stored = [trainer.network.state_dict(), trainer.method.state_dict(), trainer.optimizer.state_dict()]
    photos = len(data.collection.records)
    return Needs(seconds, sum(len(serialize(each)) for each in stored), photos * cache_seconds, photos * cache_bytes)


def _caching_a_photo(dataset: Any, cache: Path) -> tuple[float, float]:
    """The seconds and bytes, from a sample of the training photos with all their views."""

    def size() -> int:
        return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())

    items, before = dataset.data, size()
    photos = sorted({item["fingerprint"] for item in items})[:_PHOTOS]  # Their hashes put them in a random order.
    dataset.data = [item for item in items if item["fingerprint"] in photos]
    start = time.perf_counter()
    dataset.fill_cache()
    seconds, dataset.data = time.perf_counter() - start, items
    return seconds / len(photos), (size() - before) / len(photos)


def _time_steps(trainer: Any) -> float:
    """Every step takes the same batch, because a real run reads from a full cache and this one would decode."""
    ends = []

    def note_end() -> None:
        trainer.state.output["loss"].item()  # This waits for a GPU.
        ends.append(time.perf_counter())

    trainer.add_event_handler(Events.ITERATION_COMPLETED, note_end)
    trainer.data_loader = [next(iter(trainer.data_loader))] * (_WARM_STEPS + _TIMED_STEPS)
    trainer.state.max_epochs, trainer.state.epoch_length = 1, len(trainer.data_loader)
    trainer.run()
    return float(statistics.median(np.diff(ends)[-_TIMED_STEPS:]))


@torch.no_grad()
def _scoring_a_photo(trainer: Any) -> float:
    for _ in range(2):  # The first pass warms up.
        start = time.perf_counter()
        logits = trainer.inferer(trainer.state.output["image"], trainer.network.eval()).cpu()
    return (time.perf_counter() - start) / len(logits)
