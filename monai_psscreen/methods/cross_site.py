"""The robust recipe's method: PSScreen, kept from learning which site a photo is from."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat

from monai_psscreen.data import PhotoDataset
from monai_psscreen.methods.robust import RobustPSScreen
from monai_psscreen.networks import TwoViewNet
from monai_psscreen.settings import Validated
from monai_psscreen.tasks import NEGATIVE, POSITIVE, UNKNOWN, Task
from monai_psscreen.transforms.augmentation import to_unit_range

__all__ = ["CrossSitePSScreen"]

logger = logging.getLogger(__name__)


class CrossSitePSScreen(RobustPSScreen):
    """Adds three things to :class:`RobustPSScreen`.

    In training, each site's logits are offset by how common each class is there (logit adjustment; Menon et al., ICLR
    2021), so recognising a site gains the network nothing. The perturbed stream sees the photo through another camera,
    and must give the same logits. And an eye with another disease is no example of a healthy disc, or the haze of
    cataract would be learnt as a sign of one.

    Args:
        dataset: the training photos, as :meth:`TrainingData.views` lists them.
        quotas: the sampler's, which decide how common a class looks.
        site_offsets: false leaves them out.
        consistency_weight: of the squared distance between the streams' logits. A disc task gets ten times this.
        options: see :class:`RobustPSScreen`.
    """

    offsets: torch.Tensor
    strengths: torch.Tensor

    def __init__(
        self,
        network: TwoViewNet,
        *,
        dataset: PhotoDataset,
        quotas: Mapping[str, int] | None = None,
        site_offsets: bool = True,
        consistency_weight: float = 0.2,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        own = _Options(site_offsets=site_offsets, consistency_weight=consistency_weight)
        self.options |= dict(own)
        self._two_streams = bool(own.consistency_weight or any(self._weights))
        strengths = torch.zeros(self._tasks.num_outputs)
        for name, task in self._tasks.items():  # ordered grades move together, so one of them stands for all
            strengths[self._tasks.outputs(name).start + 2 * task.graded] = 10 if task.view == "disc" else 1
        self.register_buffer("strengths", strengths / len(self._tasks), persistent=False)

        plain = [position for position, item in enumerate(dataset.data) if not item.get("view")]
        items, labels = [dataset.data[position] for position in plain], self._trusted(dataset.labels()[plain])
        sizes = Counter(item["dataset"] for item in items)
        weights = np.array([(quotas[item["dataset"]] if quotas else 1) / sizes[item["dataset"]] for item in items])
        offsets = np.zeros(labels.shape, np.float32)
        for name, task in self._tasks.items() if own.site_offsets else ():
            outputs, sites = self._tasks.outputs(name), np.array([item["site"] for item in items])
            offsets[:, outputs] = _site_offsets(task, labels[:, outputs].numpy(), sites, weights / weights.mean())
        self.register_buffer("offsets", torch.from_numpy(offsets), persistent=False)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        labels, offsets = self._trusted(batch["label"]).repeat(2, 1), self.offsets[batch["index"]]
        features, logits = self.network.forward_branches(batch["image"])
        at_site = self._one_against_rest((logits + offsets).flatten(0, 1))
        if not self._two_streams:
            classification = self._classification(at_site, labels)
            return {"classification": classification, "total": classification}
        changed = to_unit_range(batch.get("perturbed", batch["image"]))
        perturbed, perturbed_logits = self.network.forward_branches(changed, perturb=True)
        perturbed_at_site = self._one_against_rest((perturbed_logits + offsets).flatten(0, 1))
        terms = self.losses(features, perturbed, at_site, perturbed_at_site, labels)
        consistency = (self.strengths * (logits - perturbed_logits).square().mean((0, 1))).sum()
        total = terms.pop("total") + self.options["consistency_weight"] * consistency
        return terms | {"consistency": consistency, "total": total}

    def _trusted(self, labels: torch.Tensor) -> torch.Tensor:
        """Without the disc tasks' negatives in eyes that have another disease."""
        by_task = {name: labels[:, self._tasks.outputs(name)] for name in self._tasks}
        ill = torch.zeros_like(labels[:, :1], dtype=torch.bool)
        for name, task in self._tasks.items():
            if task.absent_when_normal and task.view != "disc":
                ill |= by_task[name][:, :1] == (NEGATIVE if task.graded else POSITIVE)
        for name, task in self._tasks.items():
            if task.view == "disc" and not task.graded:
                by_task[name] = torch.where(ill & (by_task[name] == NEGATIVE), UNKNOWN, by_task[name])
        return torch.cat(list(by_task.values()), 1)


class _Options(Validated):
    site_offsets: bool
    consistency_weight: NonNegativeFloat


def _site_offsets(task: Task, codes: np.ndarray, sites: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each photo, its site's log prior odds less those of all sites. Zero where a site lacks the task."""
    possible = task.possible(codes)
    known = np.asarray(~possible.all(1))
    shares = possible / possible.sum(1, keepdims=True) * (known * weights)[:, None]  # a coarse grade is shared out

    def log_odds(photos: np.ndarray) -> np.ndarray:
        counts = shares[photos].sum(0) + 1
        return np.log(counts / counts[0])[-task.num_outputs :]

    offsets, labelling = np.zeros(codes.shape), np.unique(sites[known])
    if len(labelling) > 1 and all(possible[known & (sites == site)].all(0).any() for site in labelling):
        logger.warning(
            "No site has two classes of %s, so it can only be learnt by telling sites apart, and will not hold at a "
            "new one. If these datasets come from one camera, give them the same site:.",
            task.name,
        )
        return offsets
    for site in labelling:
        own = np.asarray(sites == site)
        offsets[own] = log_odds(own) - log_odds(known)
    return offsets
