"""What the comparison methods remember of the training set: co-occurrence, recent features and prototypes."""

from typing import Any

import torch
from sklearn.cluster import KMeans
from torch import nn
from torch.nn import functional as F

from monai_psscreen.data import PhotoDataset, photo_loader
from monai_psscreen.tasks import POSITIVE
from monai_psscreen.transforms.augmentation import to_unit_range
from monai_psscreen.utils.devices import send


def cooccurrence(labels: torch.Tensor) -> torch.Tensor:
    """At [i, j], the share of photos with class i that are known to show class j too."""
    present = (labels == POSITIVE).float()
    return present.T @ present / present.sum(0).clamp(min=1).unsqueeze(1)


def mean_cosine(features: torch.Tensor, remembered: torch.Tensor) -> torch.Tensor:
    """Features (batch, classes, width) against each class's own (classes, count, width). A zero vector scores 0."""
    return (F.normalize(features.float(), dim=-1) * F.normalize(remembered, dim=-1).mean(1)).sum(-1)


class FeatureQueue(nn.Module):
    """The latest features of photos that show each class. It starts as zeros."""

    features: torch.Tensor

    def __init__(self, num_outputs: int, width: int, *, length: int = 100) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(num_outputs, length, width))

    @torch.no_grad()
    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Take in the batch, then return its mean cosine to the queue (batch, classes)."""
        for output, queue in enumerate(self.features):
            queue.copy_(torch.cat([queue, features[labels[:, output] == POSITIVE, output]])[-len(queue) :])
        return mean_cosine(features, self.features)


class Prototypes(nn.Module):
    """Up to ten K-means centres of each class's features. A scarce class has fewer, and zeros for the rest."""

    centres: torch.Tensor
    counts: torch.Tensor

    def __init__(self, num_outputs: int, width: int, *, most: int = 10) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(num_outputs, most, width))
        self.register_buffer("counts", torch.zeros(num_outputs, dtype=torch.long))

    def similarity(self, features: torch.Tensor) -> torch.Tensor:
        return mean_cosine(features, self.centres) * self.centres.shape[1] / self.counts.clamp(min=1)

    def pick(self, index: int) -> torch.Tensor:
        """One prototype of each class (classes, width)."""
        return self.centres[torch.arange(len(self.centres)), index % self.counts.clamp(min=1)]

    def refresh(self, network: Any, dataset: PhotoDataset, *, epoch: int, warmup_epochs: int) -> None:
        """Fit anew at the end of the warm-up and then every five epochs."""
        if epoch >= warmup_epochs and (epoch - warmup_epochs) % 5 == 0:
            self.fit(_present_features(network, dataset, self.centres.device))

    def fit(self, features_by_class: list[torch.Tensor]) -> None:
        self.centres.zero_()
        for output, features in enumerate(features_by_class):
            distinct = len(features.unique(dim=0)) if len(features) else 0
            self.counts[output] = count = min(distinct, self.centres.shape[1])
            if count:
                centres = KMeans(count, random_state=0).fit(features.numpy()).cluster_centers_
                self.centres[output, :count] = torch.from_numpy(centres)


@torch.no_grad()
def _present_features(network: Any, dataset: PhotoDataset, device: torch.device) -> list[torch.Tensor]:
    present = dataset.labels() == POSITIVE
    found: list[list[torch.Tensor]] = [[] for _ in present.T]
    network.eval()
    # Every rank reads all of them, so that all get the same prototypes.
    for batch in photo_loader(dataset, device=device, sampler=present.any(1).nonzero().flatten().tolist()):
        image = send(batch["image"], device)
        features = network.forward_features(image if isinstance(image, dict) else to_unit_range(image)).cpu()
        for output, own in enumerate(found):
            own.append(features[batch["label"][:, output] == POSITIVE, output])
    network.train()
    return [torch.cat(own) if own else torch.empty(0) for own in found]
