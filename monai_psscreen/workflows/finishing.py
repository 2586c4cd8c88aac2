"""When training ends: the kept model's referral policy, and what it remembers of its photos."""

import logging
from typing import Any

import numpy as np
import torch

from monai_psscreen.errors import InputError
from monai_psscreen.metrics.shift import Reference
from monai_psscreen.model_info import CalibrationInfo, ModelInfo
from monai_psscreen.networks.backbones.backbone import backbones_of
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import fit_policy
from monai_psscreen.referral.review import PolicyReview
from monai_psscreen.referral.sample import Sample, possible_classes
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.passes import score_dataset
from monai_psscreen.workflows.scoring import Scored
from monai_psscreen.workflows.training import TrainingData

logger = logging.getLogger(__name__)

_TRAINING_PHOTOS = 2000


def finish_model(
    model: StoredModel, data: TrainingData, training: Any, validation: Any, *, device: torch.device
) -> ModelInfo:
    """Return the whole description of a model that has just been trained.

    Args:
        training, validation: the run's datasets.

    Raises:
        InputError: if a fine-tuned model is not safe to use, and the settings do not force it.
    """
    plain = [position for position, item in enumerate(training.data) if not item.get("view")]
    # Fine-tuning may have only a few cases of a task, and all of them are needed for its threshold.
    chosen = plain if data.parent else sorted(np.random.default_rng(0).permutation(plain)[:_TRAINING_PHOTOS].tolist())
    trained_on, held_out = data.collection.split("train"), data.collection.split("valid")
    records = [trained_on[training.data[position]["index"]] for position in chosen] + held_out

    def score(stored: StoredModel) -> Scored:
        network = stored.load_network()
        for backbone in backbones_of(network):
            backbone.freeze(data.settings.frozen_stages)  # Only then does it take cached features.
        parts = [score_dataset(network, training, chosen, device=device)]
        if held_out:
            parts.append(score_dataset(network, validation, range(len(held_out)), device=device))
        return Scored.joined(parts)

    logits, pooled_features = score(model)
    sample = Sample(
        tasks=data.tasks,
        logits=logits,
        earlier_logits=score(data.parent).logits if data.parent else logits[:, :0],
        possible=possible_classes(data.tasks, [record.labels for record in records]),
        held_out=np.arange(len(records)) >= len(chosen),
        sites=np.array([data.collection.sites[record.dataset] for record in records]),
        weights=np.array([record.weight for record in records]),
    )
    policy, calibration = _fit(sample, data)
    info = model.info.with_decisions(policy, calibration)

    rates = policy.positive_rates(
        data.tasks, policy.classes(data.tasks, logits[: len(chosen)]), sample.weights[: len(chosen)]
    )
    if data.parent:
        info = info.with_origin(moved=_moved(sample, data.parent, policy))
        # These photos say nothing of how often a task that they cannot teach should fire.
        rates |= {name: rate for name, rate in data.parent.info.expected_rates().items() if name in data.kept_tasks}
    datasets = [record.dataset for record in records[: len(chosen)]]
    return info.model_copy(update={"reference": Reference.fit(pooled_features[: len(chosen)], datasets, rates)})


def _fit(sample: Sample, data: TrainingData) -> tuple[Decisions, CalibrationInfo | None]:
    aim, retrained = data.aim, [name for name in data.tasks if name not in data.kept_tasks]
    policy, fitted = fit_policy(sample, aim, data.earlier_policy, retrained=retrained)
    review = PolicyReview(sample, aim, data.earlier_policy, policy, changed=retrained)
    for line in review.table():
        logger.info("%s", line)

    objections = "; ".join(review.objections())
    if objections and data.parent and not data.settings.force:
        raise InputError(
            f"The fine-tuned model was not stored, because {objections}. Repeat the command with --resume true and "
            "--force true to store it all the same, or with --resume true and "
            + ("another --sensitivity." if aim.goal == "sensitivity" else "--fit_thresholds true to reach the target.")
        )
    if objections and aim.goal == "sensitivity":
        logger.warning("Take care with this model: %s.", objections)
    if not fitted:
        return policy, None

    split = "valid" if sample.held_out.any() else "train"
    records = data.collection.split(split)
    return policy, CalibrationInfo(
        split=split,
        datasets=list(dict.fromkeys(record.dataset for record in records)),
        photos=len(records),
        sensitivity=aim.targets(name for name in fitted if name in policy.rule(data.tasks)),
    )


def _moved(sample: Sample, parent: StoredModel, policy: Decisions) -> dict[str, dict[str, float]]:
    before = parent.decisions.all_probabilities(parent.tasks, sample.earlier_logits)
    after = policy.all_probabilities(parent.tasks, sample.logits)
    moved = {}
    for name, task in parent.tasks.items():
        shift = np.abs(after[name] - before[name]).max(1).mean()
        changed = np.mean(parent.decisions.decide(task, before[name]) != policy.decide(task, after[name]))
        moved[name] = {"probability": round(float(shift), 4), "decisions_changed": round(float(changed), 4)}
        message = "Fine-tuning moved %s by %.3f in probability, and changed %.1f%% of its decisions."
        logger.info(message, name, shift, 100 * changed)
    return moved
