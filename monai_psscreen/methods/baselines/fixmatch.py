"""FixMatch (Sohn et al., NeurIPS 2020), per pixel."""

from typing import Any

import torch
from torch.nn import functional as F

from monai_psscreen.losses import PartialDiceLoss
from monai_psscreen.methods.baselines.supervised import ClassificationMethod
from monai_psscreen.methods.pseudo_masks import confident_mask
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.strong import strong_view, warp_mask


class FixMatch(ClassificationMethod):
    """In a photo without a mask, the confident pixels teach a strongly augmented view of it.

    Args:
        options: see :class:`ClassificationMethod`.
    """

    def __init__(self, network: Any, *, pseudo_mask_threshold: float = 0.7, **options: Any) -> None:
        super().__init__(network, **options)
        self._threshold = pseudo_mask_threshold
        self._dice = PartialDiceLoss()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        images, unmasked = batch["image"], ~batch["has_mask"]
        views = [strong_view(image) for image in images[unmasked]]
        outputs = self.network.forward_all(torch.cat([images, *(view[None] for view, _ in views)]))
        weak, strong = outputs["segmentation"].split([len(images), len(views)])
        guesses = confident_mask(weak[unmasked], self._threshold)
        for guess, (_, moves) in zip(guesses, views, strict=True):
            guess.copy_(warp_mask(guess, moves))
        # The sum is a separate step, because CUDA's own is refused where algorithms must be deterministic.
        losses = F.cross_entropy(strong.float(), guesses[:, 0], ignore_index=UNKNOWN_PIXEL, reduction="none").sum()
        return self.with_total(
            {
                "classification": self._classification(outputs["logits"][: len(images)], batch["label"]),
                "segmentation": self._dice(weak, batch["mask"]),
                "pseudo_mask": losses / max(guesses.numel(), 1),
            }
        )
