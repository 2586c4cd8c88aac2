"""HST: heterogeneous semantic transfer (Chen et al., IJCV 2024)."""

import torch
from torch import nn

from monai_psscreen.data import PhotoDataset
from monai_psscreen.losses.comparison import known_bce
from monai_psscreen.losses.known import Loss
from monai_psscreen.methods.baselines.memory import Prototypes
from monai_psscreen.methods.baselines.sst import Cooccurrence, GraphMethod, with_discoveries
from monai_psscreen.networks import GraphNet


class HST(GraphMethod):
    """As :class:`SST`, with prototypes in place of the queue, and with two thresholds that are learnt."""

    def __init__(
        self, network: GraphNet, *, dataset: PhotoDataset, warmup_epochs: int = 5, loss: Loss | None = None
    ) -> None:
        super().__init__(network, dataset=dataset, warmup_epochs=warmup_epochs, loss=loss)
        self._cooccurrence = Cooccurrence(*network.classifier.weight.shape)
        self._prototypes = Prototypes(*network.classifier.weight.shape)
        self._thresholds = nn.Parameter(torch.ones(2))

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._prototypes.refresh(self.network, self._dataset, epoch=epoch, warmup_epochs=self.warmup_epochs)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features, labels = self.network.forward_features(batch["image"]), batch["label"]
        logits = self.network.forward_head(features)
        within, pair_loss = self._cooccurrence(features, labels)
        across = self._prototypes.similarity(features)
        terms = self._common_terms(features, logits, labels) | {"cooccurrence": 10 * self._ramp * pair_loss}
        for name, scores, threshold in zip(
            ("within_photo", "across_photos"), (within, across), self._thresholds, strict=True
        ):
            excess = (scores - threshold).clamp(0, 1) if self.warmed_up else torch.zeros_like(scores)
            terms[name] = known_bce(logits, with_discoveries(labels, excess > 0))
            terms[f"{name}_threshold"] = 0.1 * self.warmed_up * known_bce(excess, labels)
        # The authors' code has 1 + y s, which would push positives away from their own prototypes.
        terms["prototype"] = 0.05 * self.warmed_up * (1 - labels * across).mean()
        return self.with_total(terms)
