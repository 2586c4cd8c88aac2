"""Find red and bright lesions in prepared photos, and measure how many there are.

The weights are made by ``tools/train_lesion_meter.py`` from IDRiD's lesion masks (Porwal et al., Data 2018), and from
eyes without such lesions in RFMiD 2.0, HYGD and GRAPE. The README gives their credits and licences.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.meters.finder import local_contrast
from monai_psscreen.networks.meters.fixed_layers import FixedConv, FixedResidual, shipped_weights
from monai_psscreen.structures import LESION_SCORES

# Most training crops hold lesions, so a logit overstates the odds of one in a real photo.
LIKELY_FROM = 1.0


class LesionMeter(nn.Module):
    """A small, fixed network that marks microaneurysms and haemorrhages as red, and exudates as bright.

    Args:
        pretrained: false leaves the weights at zero, for training.
    """

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.measurements = list(LESION_SCORES)
        self.side, self.likely_from = 448, LIKELY_FROM
        self.layers = nn.Sequential(
            FixedConv(4, 24, kernel=4, stride=2),
            nn.ReLU(),
            FixedResidual(24, dilation=1),
            FixedConv(24, 32, kernel=4, stride=2),
            nn.ReLU(),
            *(FixedResidual(32, dilation=dilation) for dilation in (1, 2, 4, 6, 1)),
            FixedConv(32, len(LESION_SCORES), kernel=1),
        )
        if pretrained:
            self.load_state_dict(shipped_weights("lesion_meter.pt"))

    def forward(self, photos: Tensor) -> dict[str, Tensor]:
        """For each kind, log(1 + n), where n counts the squares of 8 px in which a lesion is likely."""
        likely = torch.sigmoid(2 * (F.max_pool2d(self.mark(photos), 2) - self.likely_from))
        scores = (1 + likely.sum((2, 3))).log()
        return {name: scores[:, index] for index, name in enumerate(self.measurements)}

    def mark(self, photos: Tensor) -> Tensor:
        """Logits for each square of 4 px (batch, 2, rows, columns), from RGB in 0..1 (batch, 3, side, side)."""
        if torch.jit.is_scripting():  # TorchScript cannot turn off its caller's autocast
            return self._mark(photos)
        else:
            with torch.autocast(photos.device.type, enabled=False):
                return self._mark(photos)

    def _mark(self, photos: Tensor) -> Tensor:
        photos = photos.detach().float()
        if photos.shape[3] > self.side:
            photos = F.interpolate(photos, [self.side, self.side], mode="bilinear")
        return self.layers(local_contrast(photos).contiguous(memory_format=torch.channels_last))
