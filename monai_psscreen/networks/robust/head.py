"""The head that scores a close-up."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_psscreen.networks.meters.finder import UNSURE_BELOW
from monai_psscreen.networks.psscreen.decoupling import ClasswiseLinear, TextGuidedDecoupling
from monai_psscreen.networks.psscreen.probe import GlobalLinear
from monai_psscreen.networks.robust.views import CloseUp


class CloseUpHead(nn.Module):
    """A close-up with its own two classifiers, built like the ``network``'s, for the ``outputs`` that it is read for.

    Where the view's landmark is not found, the scores are a learnt constant.
    """

    is_read: Tensor

    def __init__(self, network: Any, view: CloseUp, outputs: Sequence[int]) -> None:
        super().__init__()
        count, width = network.classifier.weight.shape
        text, channels = network.decoupling.text_embeddings, network.backbone.out_channels
        self.view = view
        self.sure_from = UNSURE_BELOW
        self.decoupling = TextGuidedDecoupling(
            in_channels=channels, num_outputs=count, text_width=text.shape[1], width=width, pool=1
        )
        self.decoupling.set_text(text)
        self.hidden, self.classifier = nn.Linear(width, width), ClasswiseLinear(count, width)
        self.whole = GlobalLinear(network.backbone.summary_width, count)
        self.when_unsure = nn.Parameter(torch.zeros(count))
        self.cup_terms: Any = nn.ModuleList()
        self.register_buffer("is_read", torch.isin(torch.arange(count), torch.tensor(outputs)), persistent=False)

    def output_weights(self) -> list[nn.Parameter]:
        return [*self.classifier.parameters(), *self.whole.parameters(), *self.cup_terms.parameters(), self.when_unsure]

    def forward(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the disease-wise features, their attention, and both classifiers' scores (2, batch, outputs)."""
        name = self.view.name
        by_disease, attention = self.decoupling(features[name])
        linear = self.whole(features[name], features[name + "_token"]).float()
        # Only one classifier gets the ratio. Were it in both, the features would learn too little beside it.
        for term in self.cup_terms:
            linear = linear + term(features[term.measurement])
        scores = torch.stack([self.classifier(self.hidden(by_disease).tanh()), linear])
        sure = (2 * features[name + "_confidence"][:, None] / self.sure_from - 1).clamp(0, 1)
        return by_disease, attention, sure * scores + (1 - sure) * self.when_unsure


class MeasuredTerm(nn.Module):
    """What a measurement adds to each score. It starts at nothing, as only training shows which task it is a sign of.

    Args:
        borderline: the value that adds nothing.
        gain: multiplies the slope, which a short run would otherwise not make steep enough.
    """

    def __init__(self, measurement: str, outputs: int, *, borderline: float, gain: float) -> None:
        super().__init__()
        self.measurement, self.borderline, self.gain = measurement, borderline, gain
        self.slope = nn.Parameter(torch.zeros(outputs))

    def forward(self, values: Tensor) -> Tensor:
        return self.gain * self.slope * (values.float()[:, None] - self.borderline)
