"""Cross-consistency training (Ouali et al., CVPR 2020)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional as F

from monai_psscreen.methods.baselines.supervised import ClassificationMethod
from monai_psscreen.networks import PixelShuffleNet
from monai_psscreen.networks.gcnet.segmenting import resized
from monai_psscreen.structures import UNKNOWN_PIXEL

# Each takes the encoder's map, where the main decoder sees a structure, and the decoder that will get the result.
Perturbation = Callable[[torch.Tensor, torch.Tensor, nn.Module], torch.Tensor]


def _drop_peaks(x: torch.Tensor, *_: Any) -> torch.Tensor:
    strength = x.mean(1, keepdim=True)
    return x * (strength < (0.7 + 0.2 * float(torch.rand(()))) * strength.amax((2, 3), keepdim=True))


def _cut_objects(x: torch.Tensor, objects: torch.Tensor, _: nn.Module) -> torch.Tensor:
    kept = torch.ones(objects.shape)
    for keep, found in zip(kept[:, 0], objects[:, 0].cpu().numpy(), strict=True):
        for box in ndimage.find_objects(ndimage.label(found)[0]):
            sides = [round(0.4 * (span.stop - span.start)) for span in box]
            top, left = (int(torch.randint(span.start, span.stop - sides[i] + 1, ())) for i, span in enumerate(box))
            keep[top : top + sides[0], left : left + sides[1]] = 0
    return x * kept.to(x)


def _adversarial(x: torch.Tensor, _: torch.Tensor, decoder: nn.Module) -> torch.Tensor:
    """One power iteration towards the noise that moves the decoder's output most."""

    def unit(noise: torch.Tensor) -> torch.Tensor:
        return F.normalize(noise, dim=(1, 2, 3), eps=1e-30)  # type: ignore[arg-type]

    fixed = x.detach().float()
    with torch.autocast(x.device.type, enabled=False):
        direction = unit(torch.rand_like(fixed) - 0.5).requires_grad_()
        moved = decoder(fixed + 1e-6 * direction).log_softmax(1)
        divergence = F.kl_div(moved, decoder(fixed).detach().softmax(1), reduction="sum")
    return x + 2 * unit(torch.autograd.grad(divergence, direction)[0])


_PERTURBATIONS: list[Perturbation] = [
    *6 * [lambda x, *_: F.dropout2d(x, 0.5)],
    *6 * [lambda x, *_: x * torch.empty_like(x[:1]).uniform_(0.7, 1.3)],
    *6 * [_drop_peaks],
    *6 * [_cut_objects],
    *2 * [lambda x, objects, _: x * objects],
    *2 * [lambda x, objects, _: x * ~objects],
    *2 * [_adversarial],
]


class CCT(ClassificationMethod):
    """In a photo without a mask, thirty further decoders must agree with the main one from perturbed features.

    Args:
        epochs: of the whole run. The agreement's weight rises to 30 over its first tenth.
        options: see :class:`ClassificationMethod`.
    """

    def __init__(self, network: PixelShuffleNet, *, epochs: int, **options: Any) -> None:
        super().__init__(network, **options)
        self._epochs = epochs
        self.decoders = nn.ModuleList(network.new_decoder() for _ in _PERTURBATIONS)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        maps, mask = self.network.backbone(batch["image"]), batch["mask"][:, 0].long()
        outputs = self.network.decode(maps, list(mask.shape[1:]))
        logits, unmasked = outputs["segmentation"].float(), ~batch["has_mask"]
        # The sum is a separate step, because CUDA's own is refused where algorithms must be deterministic.
        losses = F.cross_entropy(logits, mask, ignore_index=UNKNOWN_PIXEL, reduction="none").sum()
        terms = {
            "classification": self._classification(outputs["logits"], batch["label"]),
            "segmentation": losses / (mask != UNKNOWN_PIXEL).sum().clamp(min=1),
            "consistency": self._disagreement(maps[3][unmasked], logits[unmasked].detach()),
        }
        ramp = min(10 * (self.epoch + self.epoch_progress) / self._epochs, 1)
        weight = 30 * math.exp(-5 * (1 - ramp) ** 2)
        return terms | {"total": terms["classification"] + terms["segmentation"] + weight * terms["consistency"]}

    def _disagreement(self, features: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if not len(features):
            return logits.new_zeros(())
        objects = F.interpolate(logits.argmax(1, keepdim=True).float(), features.shape[2:]) > 0
        size, target = list(logits.shape[2:]), logits.softmax(1)
        errors = [
            F.mse_loss(resized(decoder(perturb(features, objects, decoder)), size).float().softmax(1), target)
            for perturb, decoder in zip(_PERTURBATIONS, self.decoders, strict=True)
        ]
        return torch.stack(errors).mean()
