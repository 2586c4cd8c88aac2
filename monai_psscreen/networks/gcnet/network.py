"""The network of GCNet (Huang et al., CVPR 2022)."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_psscreen.networks.backbones.pretrained import PixelStatistics
from monai_psscreen.networks.gcnet.segmenting import Decoder, SegmentingNetwork, block, classifier, narrowed, resized


class GCNet(SegmentingNetwork):
    """Classification, segmentation and a pixel embedding, with a link each way between the first two.

    ``forward`` maps RGB in 0..1 (batch, 3, height, width) to logits. ``forward_all`` returns ``logits``,
    ``segmentation`` and ``embedding``. Training needs batches of two or more.

    Args:
        backbone: a timm ResNet.
        num_outputs: one per binary task and one per grade.
        num_structures: with the background.
        width: multiplies the published channels between the encoder and the classifier, down to no fewer than 8.
        output_stride: 4 as published, or 8, 16 or 32 for a cheaper encoder.
        dropout: in the decoder, for UPS selection.
        pixel_statistics: see :class:`Backbone`.
    """

    def __init__(
        self,
        *,
        backbone: str = "resnet50.a1_in1k",
        num_outputs: int = 1,
        num_structures: int = 3,
        width: float = 1.0,
        output_stride: int = 4,
        dropout: float = 0.0,
        pretrained: bool | str | Path = False,
        pixel_statistics: PixelStatistics | None = None,
    ) -> None:
        own: dict[str, Any] = {"pixel_statistics": pixel_statistics} if pixel_statistics else {}
        own |= {"num_outputs": num_outputs, "num_structures": num_structures, "width": width, "dropout": dropout}
        super().__init__(backbone=backbone, pretrained=pretrained, output_stride=output_stride, **own)
        channels = partial(narrowed, width=width)
        deepest, shared = self.backbone.out_channels, channels(128)
        self.decoder = Decoder(self.backbone.channels, width=width, dropout=dropout)
        multiscale = 4 * self.decoder.out_channels
        self.shared = nn.Sequential(block(multiscale, channels(256)), block(channels(256), shared, dilation=4))
        self.metric = nn.Sequential(*(block(*pair) for pair in pairwise(map(channels, (128, 64, 16, 8)))))
        self.embedding = nn.Conv2d(channels(8), 2, 1)
        self.gate = block(deepest, shared, kernel=1)
        # The gate starts open. From the usual start, a narrow one shuts for some photos, and their masks are lost.
        self.gate[1].load_state_dict({"weight": torch.full((shared,), 0.1), "bias": torch.ones(shared)}, strict=False)
        self.segmentation = nn.Sequential(block(shared, channels(64)), nn.Conv2d(channels(64), num_structures, 1))
        self.classifier = classifier(deepest + multiscale + channels(8), num_outputs)

    def decode(self, maps: list[torch.Tensor], size: list[int]) -> dict[str, torch.Tensor]:
        steps = self.decoder(maps)
        shared = self.shared(torch.cat([resized(step, size) for step in steps], dim=1))
        metric = self.metric(shared)
        pooled = maps[3].mean((2, 3), keepdim=True)
        # Enlarging keeps a map's mean, so the multi-scale map is pooled where it is still small.
        summary = torch.cat([pooled.flatten(1)] + [each.mean((2, 3)) for each in steps] + [metric.mean((2, 3))], dim=1)
        return {
            "logits": self.classifier(summary),
            "segmentation": self.segmentation(shared * self.gate(pooled)),
            "embedding": self.embedding(metric),
        }
