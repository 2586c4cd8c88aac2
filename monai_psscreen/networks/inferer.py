"""Running a network on a batch of photos, in the fastest layout and precision for the device."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from monai.inferers import Inferer

from monai_psscreen.errors import InputError
from monai_psscreen.networks.precision import blocks_in_bfloat16, fastest_precision
from monai_psscreen.utils.devices import without_tf32

logger = logging.getLogger(__name__)


class PhotoInferer(Inferer):
    """Call a network on uint8 or 0..1 photos (batch, 3, height, width), channels-last and under autocast.

    A dictionary of cached features may stand in for the photos.

    Without gradients, a batch that does not fit the GPU's memory is scored in halves, as are the batches after it.

    Args:
        precision: ``float32``, ``bfloat16`` or ``float16``. On CUDA, ``auto`` is bfloat16 where the GPU has it, or
            else float16. On the CPU it is float32, but a transformer's blocks score in bfloat16 where the processor
            has it.
    """

    def __init__(self, *, precision: str = "auto") -> None:
        self.precision = precision
        self._most: int | None = None

    def dtype(self, device: torch.device) -> torch.dtype:
        if self.precision != "auto":
            return getattr(torch, self.precision)
        if device.type != "cuda":
            return torch.float32
        with nullcontext() if device.index == torch.cuda.current_device() else torch.cuda.device(device):
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    def exactness(self, device: torch.device) -> AbstractContextManager[None]:
        """Within this, float32 is not rounded. A backward pass needs it too."""
        return without_tf32() if device.type == "cuda" and self.dtype(device) == torch.float32 else nullcontext()

    def fast_blocks(self, device: torch.device) -> AbstractContextManager[None]:
        """Within this, a transformer's blocks on the CPU run as ``auto`` has them, if that is the precision."""
        is_faster = self.precision == "auto" and device.type == "cpu" and fastest_precision(device) == "bfloat16"
        return blocks_in_bfloat16() if is_faster else nullcontext()

    def __call__(self, inputs: Any, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            return self._call(inputs, network, *args, **kwargs)
        first = _first(inputs)
        while True:
            size = min(self._most or len(first), len(first))
            with suppress(torch.OutOfMemoryError):  # Leaving this block frees what the failed pass held.
                return _joined([self._call(part, network, *args, **kwargs) for part in _split(inputs, size)])
            if size == 1:
                raise InputError(f"{first.device} has no memory for one photo. Free some, or pass --device cpu.")
            self._most = size // 2
            logger.warning("%s ran out of memory, so photos are scored %d at a time.", first.device, self._most)

    def _call(self, inputs: Any, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        device = _first(inputs).device
        if isinstance(inputs, dict):
            inputs = {name: _channels_last(tensor) for name, tensor in inputs.items()}
        else:
            inputs = _channels_last(inputs)
            inputs = inputs.float().div_(255) if inputs.dtype == torch.uint8 else inputs.float()
        dtype = self.dtype(device)
        context = self.exactness(device) if dtype == torch.float32 else torch.autocast(device.type, dtype)
        with context, self.fast_blocks(device):
            return network(inputs, *args, **kwargs)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _first(inputs: Any) -> torch.Tensor:
    return next(iter(inputs.values())) if isinstance(inputs, dict) else inputs


def _split(inputs: Any, size: int) -> list[Any]:
    if not isinstance(inputs, dict):
        return list(inputs.split(size))
    starts = range(0, len(_first(inputs)), size)
    return [{name: tensor[start : start + size] for name, tensor in inputs.items()} for start in starts]


def _joined(parts: list[Any]) -> Any:
    """The outputs for a batch, from those for its parts."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return torch.cat(parts)


def to_device(module: Any, device: torch.device) -> Any:
    return module.to(device, memory_format=torch.channels_last)
