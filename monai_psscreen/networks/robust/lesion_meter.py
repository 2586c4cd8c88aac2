"""Find red and bright lesions in prepared photos, and count them.

The weights are made by ``tools/train_lesion_meter.py`` from IDRiD's lesion masks (Porwal et al., Data 2018), and from
eyes without such lesions in RFMiD 2.0, HYGD and GRAPE. The README gives their credits and licences.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.disc.finder import local_contrast
from monai_psscreen.networks.disc.fixed_layers import FixedConv, FixedResidual


class LesionMeter(nn.Module):
    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.side = 448
        self.layers = nn.Sequential(
            FixedConv(4, 24, kernel=4, stride=2),
            nn.ReLU(),
            FixedResidual(24, dilation=1),
            FixedConv(24, 32, kernel=4, stride=2),
            nn.ReLU(),
            *(FixedResidual(32, dilation=dilation) for dilation in (1, 2, 4, 6, 1)),
            FixedConv(32, 2, kernel=1),
        )
