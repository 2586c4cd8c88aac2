"""The recommended method: PSScreen's losses on two classifiers, kept from learning which site a photo is from."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat

from monai_psscreen.data import PhotoDataset
from monai_psscreen.errors import InputError
from monai_psscreen.methods.psscreen import PSScreen
from monai_psscreen.networks import RobustNet
from monai_psscreen.networks.psscreen.probe import GlobalLinear
from monai_psscreen.referral.decisions import default_grade
from monai_psscreen.settings import Validated
from monai_psscreen.tasks import NEGATIVE, OTHER_DISEASE, POSITIVE, UNKNOWN, Task

logger = logging.getLogger(__name__)


class RobustPSScreen(PSScreen):
    """Each of a :class:`RobustNet`'s two classifiers gets PSScreen's losses, so that neither leans on the other.

    Args:
        global_weight_decay: for the linear classifiers, which have many weights for few labels.
        site_offsets: add each site's class priors to its logits in training (logit adjustment; Menon et al., ICLR
            2021), so that recognising a site gains the network nothing.
        dataset: for those priors; the training photos, as :meth:`TrainingData.views` lists them.
        quotas: the sampler's, which decide how common a class looks.
        consistency_weight: of the squared distance between the two streams' logits. A disc task gets ten times this.
            The perturbed stream takes the batch's ``perturbed``, the photo through another camera, if there is one.
        ignore_disc_negatives: ignore a disc task's negative label in an eye with another disease. The haze of
            cataract would otherwise be learnt as a sign of a healthy disc.
        options: see :class:`PSScreen`.
    """

    network_type = RobustNet
    site_priors: torch.Tensor
    consistency_scales: torch.Tensor

    def __init__(
        self,
        network: Any,
        *,
        global_weight_decay: float = 0.004,
        site_offsets: bool = False,
        dataset: PhotoDataset | None = None,
        quotas: Mapping[str, int] | None = None,
        consistency_weight: float = 0.0,
        ignore_disc_negatives: bool = False,
        **options: Any,
    ) -> None:
        # Balancing halves the weight of `normal`, which the losses of all the diseases then outvote through the gate.
        options.setdefault("balance_normal", False)
        super().__init__(network, **options)
        own = _Options(
            global_weight_decay=global_weight_decay,
            site_offsets=site_offsets,
            consistency_weight=consistency_weight,
            ignore_disc_negatives=ignore_disc_negatives,
        )
        self.options = dict(own)
        scales = torch.zeros(self._tasks.num_outputs)
        for name, task in self._tasks.items():  # Ordered grades move together, so grade 2 stands for all of them.
            scales[self._tasks.outputs(name).start + 2 * task.graded] = 10 if task.view == "disc" else 1
        self.register_buffer("consistency_scales", scales / len(self._tasks), persistent=False)
        if own.site_offsets:
            self.register_buffer("site_priors", self._site_priors(dataset, quotas), persistent=False)

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        (group,) = super().parameter_groups(learning_rate)
        own = [layer.weight for layer in self.network.modules() if isinstance(layer, GlobalLinear)]
        return [
            group | {"params": [weight for weight in group["params"] if weight not in set(own)]},
            group | {"params": own, "weight_decay": self.options["global_weight_decay"]},
        ]

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        labels = self._usable(batch["label"]).repeat(2, 1)
        priors = self.site_priors[batch["index"]] if self.options["site_offsets"] else 0
        logits, features, _ = self.network.forward_classifiers(self.network.forward_features(batch["image"]))
        adjusted = self._one_against_rest((logits + priors).flatten(0, 1))
        if not self.options["consistency_weight"] and not any(self._weights):
            classification = self._classification(adjusted, labels)
            return {"classification": classification, "total": classification}
        second_stream = self.network.forward_features(batch.get("perturbed", batch["image"]), perturb=True)
        perturbed_logits, perturbed_features, _ = self.network.forward_classifiers(second_stream)
        perturbed_adjusted = self._one_against_rest((perturbed_logits + priors).flatten(0, 1))
        terms = self.losses(features, perturbed_features, adjusted, perturbed_adjusted, labels)
        consistency = (self.consistency_scales * (logits - perturbed_logits).square().mean((0, 1))).sum()
        total = terms.pop("total") + self.options["consistency_weight"] * consistency
        return terms | {"consistency": consistency, "total": total}

    def _one_against_rest(self, logits: torch.Tensor) -> torch.Tensor:
        """PSScreen's losses take each grade as a binary output; ordered grades share one softmax."""
        parts = []
        for name, task in self._tasks.items():
            own = logits[:, self._tasks.outputs(name)]
            if task.graded:
                itself = torch.eye(task.num_outputs, dtype=torch.bool, device=own.device)
                own = own - own.unsqueeze(1).masked_fill(itself, -torch.inf).logsumexp(2)
            parts.append(own)
        return torch.cat(parts, dim=1)

    def _usable(self, labels: torch.Tensor) -> torch.Tensor:
        by_task = {name: labels[:, self._tasks.outputs(name)] for name in self._tasks}
        if OTHER_DISEASE in by_task:
            # Eyes with unnamed diseases are few, and come from few cameras. The output holds up far better at a new
            # site if it learns from every referable eye what an abnormal one looks like.
            for name, task in self._tasks.items():
                if task.rules_out_other_disease:
                    below = by_task[name][:, : default_grade(name, task.num_classes)]
                    referable = (below == (NEGATIVE if task.graded else POSITIVE)).all(1, keepdim=True)
                    by_task[OTHER_DISEASE] = torch.where(referable, POSITIVE, by_task[OTHER_DISEASE])
        diseased = torch.zeros_like(labels[:, :1], dtype=torch.bool)
        for name, task in self._tasks.items():
            if task.absent_when_normal and task.view != "disc":
                diseased |= by_task[name][:, :1] == (NEGATIVE if task.graded else POSITIVE)
        for name, task in self._tasks.items():
            if self.options["ignore_disc_negatives"] and task.view == "disc" and not task.graded:
                by_task[name] = torch.where(diseased & (by_task[name] == NEGATIVE), UNKNOWN, by_task[name])
        return torch.cat(list(by_task.values()), 1)

    def _site_priors(self, dataset: PhotoDataset | None, quotas: Mapping[str, int] | None) -> torch.Tensor:
        """What is added to each training photo's logits (photos, outputs)."""
        if dataset is None:
            raise InputError('site_offsets needs the training photos. Give the method "dataset": "@train#dataset".')
        rows = [row for row, item in enumerate(dataset.data) if not item.get("view")]
        items, labels = [dataset.data[row] for row in rows], self._usable(dataset.labels()[rows]).numpy()
        sites, sizes = np.array([item["site"] for item in items]), Counter(item["dataset"] for item in items)
        weights = np.array([(quotas[item["dataset"]] if quotas else 1) / sizes[item["dataset"]] for item in items])
        by_task = [
            _task_priors(task, labels[:, self._tasks.outputs(name)], sites, weights / weights.mean())
            for name, task in self._tasks.items()
        ]
        return torch.from_numpy(np.hstack(by_task)).float()


class CrossSitePSScreen(RobustPSScreen):
    """:class:`RobustPSScreen` with site priors and the consistency loss, which ignores doubtful disc negatives."""

    def __init__(self, network: Any, *, site_offsets: bool = True, consistency_weight: float = 0.2, **options: Any):
        options.setdefault("ignore_disc_negatives", True)
        super().__init__(network, site_offsets=site_offsets, consistency_weight=consistency_weight, **options)


class _Options(Validated):
    global_weight_decay: float
    site_offsets: bool
    consistency_weight: NonNegativeFloat
    ignore_disc_negatives: bool


def _task_priors(task: Task, codes: np.ndarray, sites: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each photo, its site's log prior odds less those of all sites. Zero where a site lacks the task."""
    possible = task.possible(codes)
    known = np.asarray(~possible.all(1))
    # A label that spans several grades is shared out among them.
    shares = possible / possible.sum(1, keepdims=True) * (known * weights)[:, None]

    def log_odds(photos: np.ndarray) -> np.ndarray:
        counts = shares[photos].sum(0) + 1
        return np.log(counts / counts[0])[-task.num_outputs :]

    priors, labelling = np.zeros(codes.shape), np.unique(sites[known])
    if len(labelling) > 1 and all(possible[known & (sites == site)].all(0).any() for site in labelling):
        logger.warning(
            "No site has two classes of %s, so it can only be learnt by telling sites apart, and will not hold at a "
            "new one. If these datasets come from one camera, give them the same site:.",
            task.name,
        )
        return priors
    for site in labelling:
        own = np.asarray(sites == site)
        priors[own] = log_odds(own) - log_odds(known)
    return priors
