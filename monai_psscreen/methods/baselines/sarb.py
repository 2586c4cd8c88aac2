"""SARB: semantic-aware representation blending (Pu et al., AAAI 2022)."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_psscreen.data import PhotoDataset
from monai_psscreen.losses.comparison import masked_bce
from monai_psscreen.losses.known import Loss
from monai_psscreen.methods.baselines.memory import Prototypes
from monai_psscreen.methods.baselines.sst import GraphMethod
from monai_psscreen.networks import GraphNet
from monai_psscreen.tasks import POSITIVE, UNKNOWN


class SARB(GraphMethod):
    """Blend the feature of an unknown class with one that shows it, from another photo or from a prototype."""

    def __init__(
        self, network: GraphNet, *, dataset: PhotoDataset, warmup_epochs: int = 5, loss: Loss | None = None
    ) -> None:
        super().__init__(network, dataset=dataset, warmup_epochs=warmup_epochs, loss=loss)
        self._prototypes = Prototypes(*network.classifier.weight.shape)
        self._kept_shares = nn.Parameter(torch.full((2,), 0.5))

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._prototypes.refresh(self.network, self._dataset, epoch=epoch, warmup_epochs=self.warmup_epochs)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features, labels = self.network.forward_features(batch["image"]), batch["label"]
        terms = self._common_terms(features, self.network.forward_head(features), labels)
        if self.warmed_up:
            unknown = labels == UNKNOWN
            alpha, beta = self._kept_shares.clamp(0, 1)
            from_partner = unknown & (labels.flip(0) == POSITIVE)
            terms["instance_blend"] = self._blend(features, labels, features.flip(0), from_partner, alpha)

            candidates = unknown & (self._prototypes.counts > 0)
            drawn = (torch.rand(labels.shape, device=labels.device) + candidates).argmax(1)
            prototypes = self._prototypes.pick(int(torch.randint(2520, ())))  # Every count up to ten divides 2520.
            one_each = F.one_hot(drawn, labels.shape[1]).bool() & candidates
            terms["prototype_blend"] = self._blend(features, labels, prototypes, one_each, beta)
        return self.with_total(terms)

    def _blend(
        self,
        features: torch.Tensor,
        labels: torch.Tensor,
        donors: torch.Tensor,
        where: torch.Tensor,
        kept: torch.Tensor,
    ) -> torch.Tensor:
        blended = torch.where(where.unsqueeze(-1), kept * features + (1 - kept) * donors, features)
        targets = torch.where(where, 1 - kept, (labels == POSITIVE).float())
        return masked_bce(self.network.forward_head(blended), targets, where | (labels != UNKNOWN))
