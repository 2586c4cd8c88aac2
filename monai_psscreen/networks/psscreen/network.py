"""The network of PSScreen (Zheng and Liu, BMVC 2025)."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.base import Embedder, ScreeningNetwork
from monai_psscreen.networks.psscreen.decoupling import ClasswiseLinear, TextGuidedDecoupling
from monai_psscreen.networks.view import NetworkInput
from monai_psscreen.tasks import Tasks


class TextGuidedNet(ScreeningNetwork):
    """A backbone, text-guided decoupling and a classifier.

    Args:
        own: the subclass's arguments, which give the number of outputs.
        backbone: a timm name.
        text_embeddings: one for each output, from :func:`embed_descriptions`. Without them the text is random,
            until weights are loaded or ``embed_tasks`` is called.
        text_width: width of a text embedding, where none are given.
        head_width: width of a class's feature.
        head_pool: side of the average pool in front of the head.
        pretrained, options: see :class:`Backbone`.
    """

    def __init__(
        self,
        own: dict[str, Any],
        *,
        backbone: str = "resnet101.tv_in1k",
        text_embeddings: torch.Tensor | None = None,
        text_width: int = 768,
        head_width: int = 1024,
        head_pool: int = 2,
        pretrained: bool | str | Path = False,
        **options: Any,
    ) -> None:
        text_width = text_width if text_embeddings is None else text_embeddings.shape[1]
        head = {"text_width": text_width, "head_width": head_width, "head_pool": head_pool}
        super().__init__(backbone=backbone, **head, **options | own)
        self.backbone = Backbone(backbone, pretrained=pretrained, **options)
        self.decoupling = TextGuidedDecoupling(
            in_channels=self.backbone.out_channels,
            num_outputs=self.num_outputs,
            text_width=text_width,
            width=head_width,
            pool=head_pool,
        )
        self.hidden = nn.Linear(head_width, head_width)
        self.classifier = ClasswiseLinear(self.num_outputs, head_width)
        self.has_text = text_embeddings is not None
        if text_embeddings is not None:
            self.decoupling.set_text(text_embeddings)

    def embed_tasks(self, tasks: Tasks, embed: Embedder) -> None:
        if not self.has_text:
            embeddings = embed(tasks.descriptions)
            for head in (module for module in self.modules() if isinstance(module, TextGuidedDecoupling)):
                head.set_text(embeddings)
            self.arguments["text_width"] = self.decoupling.text.in_features
            self.has_text = True

    def with_tasks(self, tasks: Tasks, *, embed: Embedder, pretrained: bool | str | Path = False) -> Self:
        # The embeddings may come from another encoder, even an unpublished one. The new tasks' embeddings therefore
        # get columns of their own, and with them their own part of the text projection.
        text = torch.block_diag(self.decoupling.text_embeddings, embed(tasks.descriptions[self.num_outputs :]))
        weights = {key: value for key, value in self.state_dict().items() if not key.endswith("text_embeddings")}
        return self._grown(weights, self.output_arguments(tasks) | {"text_embeddings": text})


class PSScreenNet(TextGuidedNet):
    """``forward`` is the deterministic stream, and ``forward_features(image, perturb=True)`` starts the other one.

    Args:
        num_outputs: one per binary task and one per grade.
        options: see :class:`TextGuidedNet`.
    """

    def __init__(self, *, num_outputs: int = 11, **options: Any) -> None:
        super().__init__({"num_outputs": num_outputs}, **options)

    def forward_features(self, image: NetworkInput, perturb: bool = False) -> torch.Tensor:
        """Return the disease-wise features (batch, outputs, head_width)."""
        return self.decoupling(self.backbone(image, perturb))[0]

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.hidden(features).tanh())

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features, attention = self.decoupling(feature_map)
        return self.forward_head(features), attention
