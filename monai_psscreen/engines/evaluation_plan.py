"""What an evaluation scores: a stored model, and labelled photos that it has not trained on."""

import logging
from typing import Any

from monai_psscreen.data import read_datasets
from monai_psscreen.data.masks import refuse_bad_masks
from monai_psscreen.engines.finetuning import check_same_grades
from monai_psscreen.engines.runs import refuse_seen
from monai_psscreen.errors import InputError
from monai_psscreen.settings import LabelledSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

__all__ = ["EvaluationPlan"]

logger = logging.getLogger(__name__)


class EvaluationPlan:
    """Read the model's description and the data, and check that they fit.

    Attributes:
        model, collection: what is evaluated, and on what.
        decisions: the model's thresholds, with the referral rule in use.
    """

    def __init__(self, settings: LabelledSettings, *, _seen_flag: str = "--allow_seen true") -> None:
        self.settings: Any = settings
        self.model = model = StoredModel(settings.bundle_root)
        self.decisions = model._info.with_rule(settings.referral, model.tasks)
        self.collection = read_datasets(
            settings.datasets,
            tasks=Tasks({**DEFAULT_TASKS, **model.tasks}.values()),
            split_shares=model._info.origin.get("settings", {}).get("split_shares"),
        )
        if settings.site is not None:
            self.collection = self.collection.only_site(settings.site)
        self.collection.log()
        check_same_grades(model.tasks, self.collection.tasks)
        self._records = self.collection.split(settings.split, required=True)
        if model.structures:
            self.collection._require_structures(model.structures)
            refuse_bad_masks(self._records)

        labelled = {task for record in self._records for task in record.labels}
        self._unscored = sorted(labelled - set(model.tasks))
        if not labelled.intersection(model.tasks):
            raise InputError(f"The {settings.split} split labels none of the model's tasks: {', '.join(model.tasks)}.")
        if self._unscored:
            logger.warning("Not scored, because the model has no output for them: %s", ", ".join(self._unscored))
        self._seen = refuse_seen(model, self._records, allowed=settings.allow_seen, flag=_seen_flag)

    def cached_network(self, network: Any) -> Any:
        """The network, if it can go on from the cached features that it was trained on; or else None."""
        recipe = self.model._info.origin.get("settings", {})
        if not (self.settings.cache_dir and recipe.get("cached_views") and self.settings.runtime == "torch"):
            return None
        network.backbone.freeze(recipe["frozen_stages"])
        return network
