"""Running frozen layers as fast as the device can."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# A narrower block spends little of its time on matrix products, so it keeps float32's digits.
_MIN_ROUNDED_WIDTH = 128
_PLAIN_ATTENTION = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False}

_rounding: ContextVar[bool] = ContextVar("rounding", default=False)


def fastest_precision(device: torch.device) -> str:
    """bfloat16 where the processor has instructions for it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases cannot say.
    return "bfloat16" if capabilities.get("avx512_bf16") else "float32"


def at_precision(module: nn.Module, device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """The context in which to call frozen layers."""
    return nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))


@contextmanager
def blocks_in_bfloat16() -> Iterator[None]:
    """Within this, a transformer's blocks multiply in bfloat16 on the CPU, unless gradients are on.

    The blocks are nearly all of the work. What they add to, the views and the heads stay in float32.
    """
    token = _rounding.set(True)
    try:
        yield
    finally:
        _rounding.reset(token)


def run_block(block: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """Call a transformer's block on tokens (batch, tokens, width), in the way that suits the precision in force."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not _is_rounded(tokens):
        return block(tokens)
    with torch.autocast("cpu", torch.bfloat16), _UnfusedAttention():
        return block(tokens)


def _is_rounded(tokens: torch.Tensor) -> bool:
    if tokens.device.type != "cpu":
        return False
    if torch.is_autocast_enabled("cpu"):
        return torch.get_autocast_dtype("cpu") == torch.bfloat16
    return _rounding.get() and tokens.shape[2] >= _MIN_ROUNDED_WIDTH


class _UnfusedAttention(TorchFunctionMode):
    """The CPU's fused attention gains nothing from bfloat16. Unlike timm's switch, this holds only in one thread."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.scaled_dot_product_attention or not kwargs.items() <= _PLAIN_ATTENTION.items():
            return func(*args, **kwargs)
        query, key, value = args
        # Softmax ignores what all keys share, and without it the scores are smaller and lose less to rounding.
        key = key - key.mean(-2, keepdim=True)
        return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
