"""PSScreen's network with a second classifier, and with ordered grades."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from monai_psscreen.networks.psscreen.network import PSScreenNet
from monai_psscreen.networks.psscreen.probe import GlobalLinear
from monai_psscreen.tasks import Tasks

__all__ = ["RobustNet"]


class RobustNet(PSScreenNet):
    """The mean of two classifiers: the text-guided head, and a linear layer on the whole photo.

    In both, a graded task has one score of severity. Given ``normal_output``, a disease is only as likely as the eye
    is abnormal.

    Args:
        task_outputs: the number of outputs of each task.
        normal_output: that of the task ``normal``, if there is one.
        disease_outputs: those that a normal eye rules out.
        options: see :class:`PSScreenNet`.
    """

    ordering: torch.Tensor
    gating: torch.Tensor

    def __init__(
        self,
        *,
        task_outputs: Sequence[int],
        normal_output: int | None = None,
        disease_outputs: Sequence[int] = (),
        **options: Any,
    ) -> None:
        outputs = sum(task_outputs)
        super().__init__(num_outputs=outputs, **options)
        del self.arguments["num_outputs"]
        self.arguments |= {"task_outputs": list(task_outputs), "normal_output": normal_output}
        self.arguments["disease_outputs"] = list(disease_outputs)
        self.whole = GlobalLinear(self.backbone.summary_width, outputs)
        self.offsets = nn.Parameter(torch.zeros(outputs))
        gating = torch.zeros(outputs, outputs)
        if normal_output is not None:
            gating[normal_output, list(disease_outputs)] = 1
        self.register_buffer("gating", gating, persistent=False)
        self.register_buffer("ordering", torch.block_diag(*map(_ordering, task_outputs)), persistent=False)

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        return {name: getattr(tasks, name) for name in ("task_outputs", "normal_output", "disease_outputs")}

    def forward_branches(self, image: torch.Tensor, perturb: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the disease-wise features, and the logits of both classifiers (2, batch, outputs)."""
        feature_map, token = self.backbone.forward_with_token(image, perturb)
        features = self.decoupling(feature_map)[0]
        return features, self._branches(features, feature_map, token)

    def forward_outputs(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        feature_map, token = self.backbone.forward_with_token(image)
        features, attention = self.decoupling(feature_map)
        logits = self._branches(features, feature_map, token).mean(0)
        return {"logits": logits, "attention": attention, "features": feature_map.mean((2, 3))}

    def output_weights(self) -> list[nn.Parameter]:
        return [*super().output_weights(), *self.whole.parameters(), self.offsets]

    def _branches(self, features: torch.Tensor, feature_map: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        return self._logits(self._scores(features, feature_map, token))

    def _scores(self, features: torch.Tensor, feature_map: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        return torch.stack([self.forward_head(features), self.whole(feature_map, token).float()])

    def _logits(self, scores: torch.Tensor) -> torch.Tensor:
        # Sums, because autocast would round a matrix product.
        logits = (scores.unsqueeze(-1) * self.ordering).sum(2) + self.whole.bias_gain * self.offsets
        return logits + (F.logsigmoid(-logits).unsqueeze(-1) * self.gating).sum(2)

    def cut_at_last_map(self, image: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
        feature_map, token = self.backbone.forward_with_token(image)
        return feature_map, lambda given: self._branches(self.decoupling(given)[0], given, token).mean(0)


def _ordering(outputs: int) -> torch.Tensor:
    """From a task's scores to its logits. Grade k gets k times the mean score of the grades above 0."""
    if outputs == 1:
        return torch.ones(1, 1)
    grades = torch.arange(outputs)
    return torch.outer((grades > 0) / (outputs - 1), grades)
