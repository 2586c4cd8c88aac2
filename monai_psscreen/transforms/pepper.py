"""GCNet's augmentation, on a photo or a whole batch, on any device."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from monai_psscreen.transforms.augmentation import to_unit_range
from monai_psscreen.utils.devices import on_device_of


class RandPepperFlipd(Randomizable, MapTransform):
    """With a chance of 0.5 each: flip left to right, flip upside down, and turn some pixels black and some white.

    Takes RGB as uint8 or in 0..1, shaped (3, H, W) or (batch, 3, H, W), and returns float32 in 0..1. Each photo of
    a batch gets its own draw.

    Args:
        keys: the photos.
        mask_key: a mask (1, H, W) or (batch, 1, H, W) that is flipped with them.
        vertical: false never turns a photo upside down.
        share: the fraction of pixels that turn black, and the fraction that turn white.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        mask_key: str | None = None,
        vertical: bool = True,
        share: float = 0.025,
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.mask_key = mask_key
        self.vertical = vertical
        self.share = share

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        chosen = None
        for key in self.key_iterator(result):
            images = to_unit_range(torch.as_tensor(result[key]))
            if chosen is None:
                chosen = on_device_of(images, self.R.rand(3, *images.shape[:-3], 1, 1, 1)) < 0.5
            generator = torch.Generator(images.device).manual_seed(int(self.R.randint(2**31)))
            noise = torch.rand(images[..., :1, :, :].shape, generator=generator, device=images.device)
            peppered = chosen[2] & (noise < 2 * self.share)
            result[key] = torch.where(peppered, (noise < self.share).float(), self._flipped(images, chosen))
        if chosen is not None and self.mask_key is not None:
            result[self.mask_key] = self._flipped(torch.as_tensor(result[self.mask_key]), chosen)
        return result

    def _flipped(self, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        x = torch.where(chosen[0], x.flip(-1), x)
        return torch.where(chosen[1], x.flip(-2), x) if self.vertical else x
