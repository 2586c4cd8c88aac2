"""PSScreen (Zheng and Liu, BMVC 2025): one batch through a plain and a perturbed stream."""

from typing import Any, ClassVar

import torch
import torch.distributed as dist

from monai_psscreen.losses import FeatureDistillationLoss, PartialBCELoss, PseudoLabelLoss, SelfDistillationLoss
from monai_psscreen.losses.known import Loss
from monai_psscreen.losses.partial import Variant, VariantLoss
from monai_psscreen.methods.base import Method
from monai_psscreen.networks import PSScreenNet, ScreeningNetwork
from monai_psscreen.tasks import DEFAULT_TASKS, UNKNOWN, Tasks


class PSScreen(Method):
    """Classification on the plain stream, plus three weighted terms that tie the perturbed one to it (equation 7).

    Args:
        warmup_epochs: the epochs without the pseudo-label term.
        variant: follow the released ``"code"`` or the ``"paper"``'s equations.
        balance_normal: weight the task ``normal`` by each batch's classes, as the released code does.
        loss: in place of the classification loss.
    """

    network_type: ClassVar[type[ScreeningNetwork]] = PSScreenNet
    static_graph = True
    pseudo_label_factor: torch.Tensor
    pseudo_label_counts: torch.Tensor

    def __init__(
        self,
        network: Any,
        *,
        tasks: Tasks = DEFAULT_TASKS,
        feature_distillation_weight: float = 0.05,
        self_distillation_weight: float = 1.0,
        pseudo_label_weight: float = 0.6,
        pseudo_label_threshold: float = 0.95,
        warmup_epochs: int = 5,
        variant: Variant = "code",
        balance_normal: bool = True,
        loss: Loss | None = None,
    ) -> None:
        super().__init__(network, warmup_epochs=warmup_epochs if pseudo_label_weight else 0)
        self._tasks = tasks
        self._weights = feature_distillation_weight, self_distillation_weight, pseudo_label_weight
        balanced = tasks.normal_output if balance_normal else None
        self._classification = self.classification_loss(loss, PartialBCELoss(balanced_output=balanced, variant=variant))
        self._feature_distillation = FeatureDistillationLoss(variant=variant)
        self._self_distillation = SelfDistillationLoss(variant=variant)
        self._pseudo_label = PseudoLabelLoss(
            threshold=pseudo_label_threshold, balanced_output=balanced, variant=variant
        )
        for term in (module for module in self.modules() if isinstance(module, VariantLoss)):
            term.across_ranks = dist.is_initialized()
        # These are tensors, so that switching the term on compiles nothing anew and counting waits for no GPU.
        self.register_buffer("pseudo_label_factor", torch.zeros(()), persistent=False)
        self.register_buffer("pseudo_label_counts", torch.zeros(2, tasks.num_outputs), persistent=False)
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.pseudo_label_factor.fill_(self._weights[2] * self.warmed_up)
        self.pseudo_label_counts.zero_()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features = self.network.forward_features(batch["image"])
        logits = self.network.forward_head(features)
        if not any(self._weights):  # Nothing would learn from a second stream.
            classification = self._classification(logits, batch["label"])
            return {"classification": classification, "total": classification}
        perturbed = self.network.forward_features(batch["image"], perturb=True)
        return self.losses(features, perturbed, logits, self.network.forward_head(perturbed), batch["label"])

    def losses(
        self,
        features: torch.Tensor,
        perturbed_features: torch.Tensor,
        logits: torch.Tensor,
        perturbed_logits: torch.Tensor,
        labels: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        """The four unweighted terms and their weighted ``total``."""
        guessed = self._pseudo_label.pseudo_labels(logits, labels) != UNKNOWN
        self.pseudo_label_counts += torch.stack([guessed.sum(0), (labels == UNKNOWN).sum(0)])
        terms = {
            "classification": self._classification(logits, labels),
            "feature_distillation": self._feature_distillation(features, perturbed_features),
            "self_distillation": self._self_distillation(logits, perturbed_logits, labels),
            "pseudo_label": self._pseudo_label(logits, perturbed_logits, labels),
        }
        terms["total"] = (
            terms["classification"]
            + self._weights[0] * terms["feature_distillation"]
            + self._weights[1] * terms["self_distillation"]
            + self.pseudo_label_factor * terms["pseudo_label"]
        )
        return terms

    def epoch_statistics(self) -> dict[str, float]:
        """Per task, the share of unknown labels that were confident enough for a pseudo-label."""
        counts = {name: self.pseudo_label_counts[:, self._tasks.outputs(name)].sum(1).tolist() for name in self._tasks}
        return {f"pseudo_label_share/{name}": guessed / max(unknown, 1) for name, (guessed, unknown) in counts.items()}
