"""Running frozen layers as fast as the device can."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn


def fastest_precision(device: torch.device) -> str:
    """bfloat16 where the processor has instructions for it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases cannot say.
    return "bfloat16" if capabilities.get("avx512_bf16") else "float32"


def at_precision(module: nn.Module, device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """Set the module's attention to the faster kind for this precision, and return the context to call it in."""
    if precision == "float32":
        return nullcontext()
    for layer in module.modules():
        if device.type == "cpu" and hasattr(layer, "fused_attn"):  # The CPU's fused kernel gains nothing from bfloat16.
            layer.fused_attn = False  # type: ignore[assignment]
    return torch.autocast(device.type, getattr(torch, precision))
