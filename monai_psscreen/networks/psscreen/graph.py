"""The network of SST, SARB and HST: decoupled features that exchange messages along label co-occurrence."""

from typing import Any

import torch
from torch import nn

from monai_psscreen.networks.psscreen.network import PSScreenNet


class GraphNet(PSScreenNet):
    """:class:`PSScreenNet` with three rounds of a gated graph network in front of its classifier.

    The buffer ``adjacency`` holds P(class j | class i) at [i, j]; the training method fills it in.
    """

    adjacency: torch.Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        outputs, width = self.classifier.weight.shape
        self.register_buffer("adjacency", torch.eye(outputs))
        self.from_messages = nn.Linear(2 * width, 3 * width)
        self.gates = nn.Linear(width, 2 * width)
        self.candidate = nn.Linear(width, width)
        self.hidden = nn.Linear(2 * width, width)

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        state = features
        for _ in range(3):
            messages = torch.cat([self.adjacency @ state, self.adjacency.t() @ state], dim=-1)
            for_update, for_reset, for_candidate = self.from_messages(messages).chunk(3, dim=-1)
            own_update, own_reset = self.gates(state).chunk(2, dim=-1)
            update, reset = (for_update + own_update).sigmoid(), (for_reset + own_reset).sigmoid()
            state = (1 - update) * state + update * (for_candidate + self.candidate(reset * state)).tanh()
        return self.classifier(self.hidden(torch.cat([state, features], dim=-1)).tanh())
