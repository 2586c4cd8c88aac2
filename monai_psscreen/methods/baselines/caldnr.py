"""CALDNR: category-adaptive label discovery and noise rejection (Pu et al., TMM 2024)."""

import torch

from monai_psscreen.losses.comparison import contrastive_loss, known_bce
from monai_psscreen.methods.base import Method
from monai_psscreen.methods.baselines.memory import FeatureQueue
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.tasks import NEGATIVE, POSITIVE, UNKNOWN


class CALDNR(Method):
    """Take unknown labels as negative; then omit, or turn positive, those whose features resemble the positives'."""

    network_type = PSScreenNet
    # For each class's present and other entries: this epoch's similarity sums and counts, and the last one's means.
    _sums: torch.Tensor
    _counts: torch.Tensor
    _previous: torch.Tensor

    def __init__(self, network: PSScreenNet, *, warmup_epochs: int = 5) -> None:
        super().__init__(network, warmup_epochs=warmup_epochs)
        self._queue = FeatureQueue(*network.classifier.weight.shape)
        for name in ("_sums", "_counts", "_previous"):
            self.register_buffer(name, torch.zeros(2, len(network.classifier.weight)))

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._previous.copy_(self._sums / self._counts.clamp(min=1))
        self._sums.zero_()
        self._counts.zero_()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features, labels = self.network.forward_features(batch["image"]), batch["label"]
        logits = self.network.forward_head(features)
        similarity = self._queue(features, labels)
        upper, lower = self._thresholds(similarity, labels == POSITIVE)
        unknown = labels == UNKNOWN
        assumed = torch.where(unknown, NEGATIVE, labels)
        rejected = unknown & (torch.rand_like(similarity) < (similarity - lower) / (upper - lower).clamp(min=1e-6))
        discovered = unknown & (similarity >= upper) & self.warmed_up
        terms = {
            "classification": known_bce(logits, assumed),
            "after_rejection": known_bce(logits, torch.where(rejected, UNKNOWN, assumed)),
            "after_discovery": known_bce(logits, torch.where(discovered, POSITIVE, assumed)),
            "contrastive": 0.05 * contrastive_loss(features, assumed),
        }
        return self.with_total(terms)

    def _thresholds(self, similarity: torch.Tensor, present: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        members = torch.stack([present, ~present])
        self._sums += (members * similarity).sum(1)
        self._counts += members.sum(1)
        of_present, of_others = self._previous.lerp(self._sums / self._counts.clamp(min=1), self.epoch_progress)
        upper = of_present.clamp(min=max(0.95 - 0.025 * max(self.epoch - self.warmup_epochs, 0), 0.6))
        return upper, (of_others + upper) / 2
