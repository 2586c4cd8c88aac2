"""What an evaluation scores: a stored model, and labelled photos that it has not trained on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_psscreen.data import Collection, Record, read_datasets
from monai_psscreen.data.labels.annotations import refuse_bad_masks
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.settings import EvaluationSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks
from monai_psscreen.workflows.runs import own_cache, refuse_seen

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model, and data that fits it.

    Args:
        decisions: the model's thresholds, with the referral rule in use.
        records: the photos of the split.
        unscored: the labelled tasks that the model has no output for.
        seen: how many of the photos the model trained on; None if that is not known.
    """

    settings: EvaluationSettings
    model: StoredModel
    decisions: Decisions
    collection: Collection
    records: list[Record]
    unscored: list[str]
    seen: int | None

    def cached_network(self, network: Any) -> Any:
        """The network, if it can go on from the cached features that it was trained on; or else None."""
        usable = self.settings.cache_dir and self.settings.runtime == "torch"
        return ready_for_cache(self.model, network) if usable else None


def open_evaluation(settings: EvaluationSettings, *, seen_flag: str = "--allow_seen true") -> Evaluation:
    """Read the model's description and the data, and check that they fit.

    Args:
        seen_flag: how the user allows photos that the model trained on, for the message that refuses them.
    """
    model = StoredModel(settings.bundle_root)
    decisions = model.decisions.with_rule(settings.referral, model.tasks)
    collection = read_datasets_for(model, settings.datasets, cache_dir=settings.cache_dir or own_cache(model))
    if settings.site is not None:
        collection = collection.only_site(settings.site)
    collection.log()
    records = collection.split(settings.split, required=True)
    if model.structures:
        collection.require_structures(model.structures)
        refuse_bad_masks(records)

    labelled = {task for record in records for task in record.labels}
    if not labelled.intersection(model.tasks):
        raise InputError(f"The {settings.split} split labels none of the model's tasks: {', '.join(model.tasks)}.")
    unscored = sorted(labelled - set(model.tasks))
    if unscored:
        logger.warning("Not scored, because the model has no output for them: %s", ", ".join(unscored))
    return Evaluation(
        settings=settings,
        model=model,
        decisions=decisions,
        collection=collection,
        records=records,
        unscored=unscored,
        seen=refuse_seen(model, records, allowed=settings.allow_seen, flag=seen_flag),
    )


def read_datasets_for(model: StoredModel, path: Path, *, cache_dir: Path | None) -> Collection:
    """With the model's tasks, and split as its training split them."""
    known = Tasks([*DEFAULT_TASKS.values(), *model.tasks.values()])
    shares = model.info.origin.settings.get("split_shares")
    collection = read_datasets(path, tasks=known, split_shares=shares, cache_dir=cache_dir)
    model.tasks.require_same_grades(collection.tasks)
    return collection


def score_records(
    records: Sequence[Record], logits: np.ndarray, *, tasks: Tasks, decisions: Decisions, groups: Mapping[str, str]
) -> Scores:
    columns = dict.fromkeys(column for record in records for column in record.subgroups)
    weights = np.array([record.weight for record in records])
    scores = Scores.from_logits(
        logits,
        np.stack([tasks.encode(record.labels) for record in records]),
        tasks=tasks,
        decisions=decisions,
        datasets=[record.dataset for record in records],
        groups=groups,
        patients=[record.unit[1] for record in records],
        subgroups={column: [record.subgroups.get(column) for record in records] for column in columns},
    )
    return replace(scores, weights=weights) if np.any(weights != 1) else scores


def ready_for_cache(model: StoredModel, network: Any) -> Any:
    """The model's network, if it can go on from the cached features that it was trained on; or else None."""
    recipe = model.info.origin.settings
    if not recipe.get("cached_views"):
        return None
    network.backbone.freeze(recipe["frozen_stages"])
    return network
