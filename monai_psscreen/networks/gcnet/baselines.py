"""The networks that GCNet is compared with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.base import ScreeningNetwork
from monai_psscreen.networks.gcnet.segmenting import Decoder, SegmentingNetwork, classifier, resized


class PooledNet(ScreeningNetwork):
    """Any backbone, average pooling and GCNet's classifier. Its attention is the map's strength, for every output."""

    def __init__(
        self,
        *,
        backbone: str,
        num_outputs: int,
        image_size: Sequence[int] = (256, 256),
        pretrained: bool | str | Path = False,
        **options: Any,
    ) -> None:
        super().__init__(backbone=backbone, num_outputs=num_outputs, image_size=image_size, **options)
        self.backbone = Backbone(backbone, pretrained=pretrained, normalize=True, image_size=image_size, **options)
        self.classifier = classifier(self.backbone.out_channels, num_outputs)

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.classifier(feature_map.mean((2, 3)))
        return logits, feature_map.abs().mean(1, keepdim=True).expand(-1, logits.shape[1], -1, -1)


class EncoderDecoderNet(SegmentingNetwork):
    """GCNet's encoder and decoder without its links and embedding, for FixMatch and UPS. See :class:`GCNet`."""

    def __init__(
        self, *, num_outputs: int, num_structures: int, width: float = 1.0, dropout: float = 0.0, **encoder: Any
    ) -> None:
        super().__init__(
            **encoder, num_outputs=num_outputs, num_structures=num_structures, width=width, dropout=dropout
        )
        self.decoder = Decoder(self.backbone.channels, width=width, dropout=dropout)
        self.segmentation = nn.Conv2d(self.decoder.out_channels, num_structures, 1)
        self.classifier = classifier(self.backbone.out_channels, num_outputs)

    def decode(self, maps: list[torch.Tensor], size: list[int]) -> dict[str, torch.Tensor]:
        segmentation = resized(self.segmentation(self.decoder(maps)[-1]), size)
        return {"logits": self.classifier(maps[3].mean((2, 3))), "segmentation": segmentation}


class PixelShuffleNet(SegmentingNetwork):
    """GCNet's encoder with the decoder of CCT (Ouali et al., CVPR 2020). See :class:`GCNet`."""

    def __init__(self, *, num_outputs: int, num_structures: int, **encoder: Any) -> None:
        super().__init__(**encoder, num_outputs=num_outputs, num_structures=num_structures)
        self.decoder = self.new_decoder()
        self.classifier = classifier(self.backbone.out_channels, num_outputs)

    def new_decoder(self) -> nn.Sequential:
        """A 1 x 1 convolution, then pixel shuffles that each double the size."""
        structures = self.arguments["num_structures"]
        layers: list[nn.Module] = [nn.Conv2d(self.backbone.out_channels, structures, 1, bias=False)]
        for doubling in range(self.arguments["output_stride"].bit_length() - 1):
            spread = nn.Conv2d(structures, 4 * structures, 1)
            for weight in spread.parameters():  # Four equal copies leave no checkerboard to unlearn.
                weight.data = weight.data[::4].repeat_interleave(4, 0)
            layers += [nn.ReLU() if doubling else nn.Identity(), spread, nn.PixelShuffle(2)]
        return nn.Sequential(*layers)

    def decode(self, maps: list[torch.Tensor], size: list[int]) -> dict[str, torch.Tensor]:
        return {"logits": self.classifier(maps[3].mean((2, 3))), "segmentation": resized(self.decoder(maps[3]), size)}
