"""Running a network on a batch of photos, in the fastest layout and precision for the device."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer

from monai_psscreen.transforms.augmentation import to_unit_range

__all__ = ["PhotoInferer"]


class PhotoInferer(Inferer):
    """Call a network on uint8 or 0..1 photos (batch, 3, height, width), channels-last and under autocast.

    Args:
        precision: ``float32``, ``bfloat16`` or ``float16``. ``auto`` is float32 on the CPU, and on CUDA bfloat16
            where the GPU has it, or else float16.
    """

    def __init__(self, *, precision: str = "auto") -> None:
        self.precision = precision

    def dtype(self, device: torch.device) -> torch.dtype:
        if self.precision != "auto":
            return getattr(torch, self.precision)
        if device.type != "cuda":
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        dtype = self.dtype(inputs.device)
        images = to_unit_range(inputs.contiguous(memory_format=torch.channels_last))
        if dtype == torch.float32:
            if inputs.is_cuda:  # cuDNN would otherwise round convolutions to TF32
                torch.backends.cudnn.allow_tf32 = False
            return network(images, *args, **kwargs)
        with torch.autocast(inputs.device.type, dtype):
            return network(images, *args, **kwargs)


def place(module: Any, device: torch.device) -> Any:
    return module.to(device, memory_format=torch.channels_last)
