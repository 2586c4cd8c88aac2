"""When training ends: what the kept model remembers of its photos, and what fine-tuning has moved."""

import logging
from typing import Any

import numpy as np

from monai_psscreen.engines.passes import score_dataset
from monai_psscreen.metrics.shift import Reference
from monai_psscreen.networks import Backbone
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows import TrainingData

logger = logging.getLogger(__name__)

_PHOTOS = 2000


def add_reference(model: StoredModel, data: TrainingData, trainer: Any) -> None:
    """From a sample of the training photos, as the trainer's dataset gives them before any augmentation."""
    records, dataset = data.collection.split("train"), trainer.data_loader.dataset
    plain = [position for position, item in enumerate(dataset.data) if not item.get("view")]
    sample = np.sort(np.random.default_rng(0).permutation(plain)[:_PHOTOS]).tolist()

    def scored(stored: StoredModel) -> Any:
        network = stored.load_network()
        for backbone in (module for module in network.modules() if isinstance(module, Backbone)):
            backbone.freeze(data.settings.frozen_stages)  # so that it takes cached features
        return score_dataset(network, dataset, sample, device=trainer.state.device)

    logits, sketches = scored(model)
    rates = model.decisions.positive_rates(model.tasks, model.decisions.classes(model.tasks, logits))
    datasets = [records[dataset.data[position]["index"]].dataset for position in sample]
    update: dict[str, Any] = {}
    if data.parent:
        moved = _moved(data.parent, scored(data.parent).logits, model, logits)
        update["origin"] = model.info.origin.model_copy(update={"moved": moved})
        # These photos say nothing of how often a task that they do not label should fire.
        rates |= {
            name: rate for name, rate in data.parent.info.expected_rates().items() if name in data.unlabelled_tasks
        }
    model.update(model.info.model_copy(update=update | {"reference": Reference.fit(sketches, datasets, rates)}))


def _moved(
    parent: StoredModel, before: np.ndarray, model: StoredModel, after: np.ndarray
) -> dict[str, dict[str, float]]:
    moved = {}
    for name, task in parent.tasks.items():
        own, sides = parent.tasks.outputs(name), (parent.decisions, model.decisions)
        old, new = (
            side.probabilities(task, logits[:, own]) for side, logits in zip(sides, (before, after), strict=True)
        )
        shift, changed = (
            np.abs(new - old).max(1).mean(),
            np.mean(sides[0].decide(task, old) != sides[1].decide(task, new)),
        )
        moved[name] = {"probability": round(float(shift), 4), "decisions_changed": round(float(changed), 4)}
        logger.info(
            "Fine-tuning moved %s by %.3f in probability, and changed %.1f%% of its decisions.",
            name,
            shift,
            100 * changed,
        )
    return moved
