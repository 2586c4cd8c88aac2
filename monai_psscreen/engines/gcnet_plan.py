"""What a run of the GCNet bundle starts from."""

import inspect
import logging
import math
from collections import Counter
from typing import Any

from monai_psscreen.data import Collection
from monai_psscreen.data.masks import keep_masks, refuse_bad_masks
from monai_psscreen.engines.training_plan import TrainingPlan
from monai_psscreen.errors import InputError
from monai_psscreen.networks.segmenting import SegmentingNetwork
from monai_psscreen.settings import GCNetSettings
from monai_psscreen.store import ModelInfo
from monai_psscreen.tasks import Tasks

__all__ = ["GCNetPlan"]

logger = logging.getLogger(__name__)


class GCNetPlan(TrainingPlan):
    """Also checks every mask, and keeps as many as the settings say.

    Attributes:
        structures: the background and the structures, each with its value in a mask file.
    """

    def __init__(self, settings: GCNetSettings) -> None:
        super().__init__(settings)
        self.structures = self.collection.structures
        if self._parent and self._parent.structures:
            self.structures = self._parent.structures
            self.collection._require_structures(self.structures)

    def _read(self, tasks: Tasks, **options: Any) -> Collection:
        settings = self.settings
        collection = super()._read(tasks, split_shares=settings.split_shares, **options)
        refuse_bad_masks(collection.records)
        if settings.max_masks is not None:
            keep_masks(collection.records, settings.max_masks, seed=settings.seed)
        return collection

    def strata(self) -> dict[str, Any]:
        """The sampler's ``datasets`` and ``quotas``.

        With ``balance``, photos are grouped by their labels and by whether they have a mask, and each group's share
        of its dataset's quota follows the root of its size.
        """
        records, quotas = self.collection.split("train"), self.collection.quotas()
        if not self.settings.balance:
            return {"datasets": [record.dataset for record in records], "quotas": quotas}
        groups = [(record.dataset, tuple(sorted(record.labels.items())), bool(record.mask)) for record in records]
        roots = {group: math.sqrt(size) for group, size in Counter(groups).items()}
        totals = {name: sum(root for group, root in roots.items() if group[0] == name) for name in quotas}
        shares = {group: root / totals[group[0]] * quotas[group[0]] for group, root in roots.items()}
        scale = 1000 / sum(shares.values())
        return {
            "datasets": list(map(ascii, groups)),
            "quotas": {ascii(group): math.ceil(scale * share) for group, share in shares.items()},
        }

    def _new_network(self, network_class: Any, options: dict[str, Any]) -> Any:
        settings = self.settings
        options = options | settings.model_dump(include={"backbone", "pretrained"})
        if not issubclass(network_class, SegmentingNetwork):
            return network_class(**options, image_size=settings.image_size)
        masks = sum(record.mask is not None for record in self.collection.split("train"))
        if not masks:
            raise InputError(
                f"No training photo of {settings.datasets} has a mask. Give masks: for a dataset, raise max_masks, or "
                "train without masks by adding configs/methods/resnet50.json."
            )
        logger.info("%d training photos have a mask.", masks)
        offered = {"width": settings.width, "dropout": 0.3 if settings.pseudo_masks == "ups" else 0.0}
        accepted = {key: value for key, value in offered.items() if key in inspect.signature(network_class).parameters}
        return network_class(
            **accepted | options, num_structures=len(self.structures), output_stride=settings.output_stride
        )

    def structures_of(self, network: Any) -> dict[str, int]:
        """None for a network that only classifies."""
        return self.structures if isinstance(network, SegmentingNetwork) else {}

    def _describe(self, network: Any, **facts: Any) -> ModelInfo:
        own = {"family": "gcnet", "structures": self.structures_of(network)}
        return super()._describe(network, **facts).model_copy(update=own)
