"""PSScreen's losses for a network with two classifiers."""

from typing import Any

import torch

from monai_psscreen.methods.psscreen import PSScreen
from monai_psscreen.networks.psscreen.probe import GlobalLinear

__all__ = ["RobustPSScreen"]


class RobustPSScreen(PSScreen):
    """Each of a :class:`RobustNet`'s two classifiers gets PSScreen's losses, so that neither leans on the other.

    Args:
        global_weight_decay: for the linear layer on the whole photo, which has many weights for few labels.
        options: see :class:`PSScreen`.
    """

    def __init__(self, network: Any, *, global_weight_decay: float = 0.004, **options: Any) -> None:
        # Balancing halves the weight of `normal`, which the losses of all the diseases then outvote through the gate.
        options.setdefault("balance_normal", False)
        super().__init__(network, **options)
        self.options = {"global_weight_decay": float(global_weight_decay)}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        (group,) = super().parameter_groups(learning_rate)
        own = [layer.weight for layer in self.network.modules() if isinstance(layer, GlobalLinear)]
        return [
            group | {"params": [weight for weight in group["params"] if weight not in set(own)]},
            group | {"params": own, "weight_decay": self.options["global_weight_decay"]},
        ]

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features, logits = self.network.forward_branches(batch["image"])
        perturbed, perturbed_logits = self.network.forward_branches(batch["image"], perturb=True)
        pair = [self._one_against_rest(each.flatten(0, 1)) for each in (logits, perturbed_logits)]
        return self.losses(features, perturbed, pair[0], pair[1], batch["label"].repeat(2, 1))

    def _one_against_rest(self, logits: torch.Tensor) -> torch.Tensor:
        """PSScreen's losses take each grade as a binary output; ordered grades share one softmax."""
        parts = []
        for name, task in self._tasks.items():
            own = logits[:, self._tasks.outputs(name)]
            if task.graded:
                itself = torch.eye(task.num_outputs, dtype=torch.bool, device=own.device)
                own = own - own.unsqueeze(1).masked_fill(itself, -torch.inf).logsumexp(2)
            parts.append(own)
        return torch.cat(parts, dim=1)
