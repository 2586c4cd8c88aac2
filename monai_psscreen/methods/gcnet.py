"""GCNet (Huang et al., CVPR 2022), and its UPS baseline."""

from typing import Any, Literal

import torch
from torch import nn

from monai_psscreen.losses import EmbeddingLoss, PartialDiceLoss
from monai_psscreen.losses.partial import Variant
from monai_psscreen.losses.segmentation import selected_dice
from monai_psscreen.methods.baselines.supervised import ClassificationMethod
from monai_psscreen.methods.pseudo_masks import confident_mask, ups_selection
from monai_psscreen.networks.gcnet.segmenting import SegmentingNetwork
from monai_psscreen.structures import UNKNOWN_PIXEL

_UPS_PASSES = 10


class GCNet(ClassificationMethod):
    """Classification on every photo, Dice and the embedding loss on masks, and later Dice on pseudo-masks.

    Args:
        network: has ``forward_all``. Without an ``embedding`` there is no embedding loss.
        epochs: of the whole run. Pseudo-masks are used in its second half.
        pseudo_masks: select their pixels by ``confidence``, or by ``ups``, which needs dropout in the decoder.
        variant: the released ``"code"`` takes pseudo-masks from a pass in evaluation mode, and only in batches
            without a real mask. The ``"paper"`` takes them from the training pass, in every batch.
        options: see :class:`ClassificationMethod`.
    """

    network_type = SegmentingNetwork

    def __init__(
        self,
        network: Any,
        *,
        epochs: int,
        classification_weight: float = 1.0,
        segmentation_weight: float = 1.0,
        embedding_weight: float = 1.0,
        pull_weight: float = 1.0,
        push_weight: float = 1.0,
        size_weight: float = 0.01,
        pseudo_masks: Literal["confidence", "ups"] | None = "confidence",
        pseudo_mask_threshold: float = 0.7,
        variant: Variant = "code",
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        self._first_pseudo_epoch = epochs / 2
        self._weights = {"classification": classification_weight, "embedding": embedding_weight}
        self._weights |= dict.fromkeys(("segmentation", "pseudo_mask"), segmentation_weight)
        self._selection = pseudo_masks
        self._threshold = pseudo_mask_threshold
        self._variant = variant
        self._dice = PartialDiceLoss()
        self._embedding = EmbeddingLoss(
            num_structures=network.arguments["num_structures"], pull=pull_weight, push=push_weight, size=size_weight
        )

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        outputs = self.network.forward_all(batch["image"])
        terms = {
            "classification": self._classification(outputs["logits"], batch["label"]),
            "segmentation": self._dice(outputs["segmentation"], batch["mask"]),
            "pseudo_mask": self._pseudo_mask_loss(outputs["segmentation"], batch),
        }
        if "embedding" in outputs:
            terms["embedding"] = self._embedding(outputs["embedding"], batch["mask"])
        return terms | {"total": torch.stack([self._weights[name] * term for name, term in terms.items()]).sum()}

    def _pseudo_mask_loss(self, logits: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        due = self._selection is not None and self.epoch >= self._first_pseudo_epoch
        if not due or (self._variant == "code" and batch["has_mask"].any()):
            return torch.zeros((), device=logits.device)
        unmasked = ~batch["has_mask"].view(-1, 1, 1, 1)
        if self._selection == "confidence":
            teacher = self._evaluate(batch["image"], passes=1)[0] if self._variant == "code" else logits
            return self._dice(logits, torch.where(unmasked, confident_mask(teacher, self._threshold), UNKNOWN_PIXEL))
        present, absent = ups_selection(self._evaluate(batch["image"], passes=_UPS_PASSES))
        elsewhere = 1 - logits.float().softmax(1)
        negative = selected_dice(elsewhere, torch.ones_like(elsewhere), absent & unmasked)
        return self._dice(logits, torch.where(unmasked, present, UNKNOWN_PIXEL)) + negative

    @torch.no_grad()
    def _evaluate(self, images: torch.Tensor, *, passes: int) -> torch.Tensor:
        """Segmentation logits in evaluation mode. Several passes differ by the decoder's dropout."""
        self.network.eval()
        for layer in self.network.decoder.modules():
            if isinstance(layer, nn.Dropout2d):
                layer.train(passes > 1)
        maps, size = self.network.backbone(images), list(images.shape[2:])
        logits = torch.stack([self.network.decode(maps, size)["segmentation"] for _ in range(passes)])
        self.network.train(self.training)
        return logits


class UPS(GCNet):
    """Pseudo-masks by uncertainty (Rizve et al., ICLR 2021), in every batch of the run's second half."""

    def __init__(self, network: Any, *, epochs: int, **options: Any) -> None:
        super().__init__(network, epochs=epochs, pseudo_masks="ups", variant="paper", **options)
