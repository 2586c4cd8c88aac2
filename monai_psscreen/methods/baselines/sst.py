"""SST: structured semantic transfer (Chen et al., AAAI 2022)."""

import torch
from torch import nn

from monai_psscreen.data import PhotoDataset
from monai_psscreen.losses.comparison import contrastive_loss, cooccurrence_loss, known_bce
from monai_psscreen.losses.known import Loss
from monai_psscreen.methods.base import Method
from monai_psscreen.methods.baselines.memory import FeatureQueue, cooccurrence
from monai_psscreen.networks import GraphNet
from monai_psscreen.networks.psscreen.decoupling import ClasswiseLinear
from monai_psscreen.tasks import POSITIVE, UNKNOWN


def with_discoveries(labels: torch.Tensor, discovered: torch.Tensor) -> torch.Tensor:
    """The labels, with the unknown ones that were discovered set to positive."""
    return torch.where((labels == UNKNOWN) & discovered, POSITIVE, labels)


class GraphMethod(Method):
    """What SST, HST and SARB share: the graph's edges, and a contrastive term that rises over the first epoch."""

    network_type = GraphNet

    def __init__(
        self, network: GraphNet, *, dataset: PhotoDataset, warmup_epochs: int = 5, loss: Loss | None = None
    ) -> None:
        super().__init__(network, warmup_epochs=warmup_epochs)
        self._dataset = dataset
        self._classification = self.classification_loss(loss, known_bce)
        labels = dataset.labels()
        labelled = (labels != UNKNOWN).any(0)  # A fine-tuned network keeps the edges that this data says nothing about.
        network.adjacency.copy_(cooccurrence(labels).where(labelled & labelled.unsqueeze(1), network.adjacency.cpu()))

    @property
    def _ramp(self) -> float:
        return min(self.epoch + self.epoch_progress, 1)

    def _common_terms(
        self, features: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        return {
            "classification": self._classification(logits, labels),
            "contrastive": 0.05 * self._ramp * contrastive_loss(features, labels),
        }


class Cooccurrence(nn.Module):
    """Predict, within each photo, which pairs of classes occur together."""

    def __init__(self, num_outputs: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, width // 2)
        pairs = num_outputs * (num_outputs - 1) // 2
        self.pair = nn.Sequential(
            nn.Linear(width // 2 * 2, width), nn.ReLU(), nn.Linear(width, width), ClasswiseLinear(pairs, width)
        )

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each class's mean probability of occurring with the photo's present classes, and the loss."""
        size, classes = labels.shape
        first, second = torch.triu_indices(classes, classes, 1, device=labels.device)
        projected = self.projection(features)
        pair_logits = self.pair(torch.cat([projected[:, first], projected[:, second]], dim=-1))
        matrix = torch.eye(classes, device=labels.device).repeat(size, 1, 1)
        matrix[:, first, second] = matrix[:, second, first] = pair_logits.sigmoid()
        present = labels == POSITIVE
        scores = (matrix * present.unsqueeze(1)).sum(-1) / present.sum(1, keepdim=True).clamp(min=1)
        return scores, cooccurrence_loss(pair_logits, present[:, first] & present[:, second])


class SST(GraphMethod):
    """Discover positives among the unknown labels from co-occurrence within a photo and similarity across photos."""

    def __init__(
        self, network: GraphNet, *, dataset: PhotoDataset, warmup_epochs: int = 5, loss: Loss | None = None
    ) -> None:
        super().__init__(network, dataset=dataset, warmup_epochs=warmup_epochs, loss=loss)
        self._cooccurrence = Cooccurrence(*network.classifier.weight.shape)
        self._queue = FeatureQueue(*network.classifier.weight.shape)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features, labels = self.network.forward_features(batch["image"]), batch["label"]
        logits = self.network.forward_head(features)
        within, pair_loss = self._cooccurrence(features, labels)
        threshold = max(0.95 - 0.025 * (self.epoch - self.warmup_epochs), 0.75) if self.warmed_up else torch.inf
        terms = self._common_terms(features, logits, labels) | {
            "within_photo": known_bce(logits, with_discoveries(labels, within >= threshold)),
            "across_photos": known_bce(logits, with_discoveries(labels, self._queue(features, labels) >= threshold)),
            "cooccurrence": 10 * self._ramp * pair_loss,
        }
        return self.with_total(terms)
