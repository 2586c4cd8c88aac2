"""Scores from the view of the optic disc."""

import torch
from torch import Tensor, nn

from monai_psscreen.networks.disc.cup_meter import CupMeter
from monai_psscreen.networks.disc.finder import UNSURE_BELOW
from monai_psscreen.networks.psscreen.decoupling import ClasswiseLinear, TextGuidedDecoupling
from monai_psscreen.networks.psscreen.probe import GlobalLinear
from monai_psscreen.networks.robust.network import RobustNet
from monai_psscreen.networks.robust.views import DiscView
from monai_psscreen.structures import CUP_TO_DISC


class DiscHead(nn.Module):
    """The two classifiers again, for the disc view."""

    def __init__(self, network: RobustNet, view: DiscView) -> None:
        super().__init__()
        (outputs, width), text = network.classifier.weight.shape, network.decoupling.text_embeddings
        self.view = view
        self.sure_from = UNSURE_BELOW
        self.decoupling = TextGuidedDecoupling(
            in_channels=network.backbone.out_channels,
            num_outputs=outputs,
            text_width=text.shape[1],
            width=width,
            pool=1,
        )
        self.decoupling.set_text(text)
        self.hidden, self.classifier = nn.Linear(width, width), ClasswiseLinear(outputs, width)
        self.whole = GlobalLinear(network.backbone.summary_width, outputs)
        self.when_unsure = nn.Parameter(torch.zeros(outputs))
        self.cup_terms = nn.ModuleList()

    def add_cup_ratio(self) -> None:
        self.view.meters.append(CupMeter())
        self.cup_terms.append(_CupTerm(len(self.when_unsure)))

    def forward(self, feature_map: Tensor, token: Tensor, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, attention = self.decoupling(feature_map)
        linear = self.whole(feature_map, token).float()
        # One classifier only: were the ratio in both, the features would learn too little beside it.
        for term in self.cup_terms:
            linear = linear + term(place[:, 3])
        scores = torch.stack([self.classifier(self.hidden(features).tanh()), linear])
        sure = (2 * place[:, 2:3] / self.sure_from - 1).clamp(0, 1)
        return features, attention, sure * scores + (1 - sure) * self.when_unsure


class _CupTerm(nn.Module):
    """What the cup-to-disc ratio adds to each score. It starts at nothing, as a disc task need not be glaucoma."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.measurement = CUP_TO_DISC
        self.slope = nn.Parameter(torch.zeros(outputs))
        self.borderline = 0.6
        self.gain = 50.0  # glaucoma needs a slope near 10, which a short run would not reach

    def forward(self, ratio: Tensor) -> Tensor:
        return self.gain * self.slope * (ratio.float()[:, None] - self.borderline)
