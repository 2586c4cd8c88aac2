"""What differs from one kind of device to another."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch

Tensors = TypeVar("Tensors", torch.Tensor, dict[str, torch.Tensor])

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def send(data: Tensors, device: torch.device) -> Tensors:
    """Copy a tensor, or each of a dict's tensors, to ``device``.

    Only CUDA copies are asynchronous, because on ``mps`` such a copy may read its source after that has been freed.
    """
    if isinstance(data, torch.Tensor):
        return data.to(device, non_blocking=device.type == "cuda")
    return {name: send(tensor, device) for name, tensor in data.items()}


def on_device_of(tensor: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    return send(torch.from_numpy(values.astype(np.float32)), tensor.device)


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN would otherwise round float32 convolutions to TF32. The switch is process-wide, so it is put back."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def missing_kernels(index: int) -> str | None:
    """What to do, if this build of PyTorch has only kernels for newer GPUs than ``cuda:index``."""
    with suppress(Exception):  # A GPU that does not answer says why when it is used.
        built = min(int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < built:
            return (
                f"cuda:{index} has compute capability {major}.{minor}, and PyTorch {torch.__version__} needs "
                f"{built / 10} or more. Install a build for an older CUDA, as pytorch.org/get-started describes."
            )
    return None


def make_current(device: torch.device) -> None:
    """Select the GPU, because pinned memory and the collectives would otherwise take memory on the first one."""
    if device.type == "cuda" and device.index not in (None, torch.cuda.current_device()):
        torch.cuda.set_device(device)


def tune_for(device: torch.device) -> None:
    """Process-wide settings for many passes of one shape."""
    make_current(device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = not torch.backends.cudnn.deterministic
    elif platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # glibc hands each large tensor back to the kernel, which must then zero its pages for the next one.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
