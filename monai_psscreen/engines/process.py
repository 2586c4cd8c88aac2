"""Setting up the process that a config runs in."""

import ctypes
import logging
import os
import platform
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from monai_psscreen.engines.command_line import refuse_misspelt_flags, show_cause
from monai_psscreen.errors import InputError
from monai_psscreen.settings import resolve_device

__all__ = ["finalize", "initialize"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def initialize(device: str = "auto", *, distributed: bool = False) -> None:
    """Join torchrun's process group, if there is one: NCCL on CUDA, gloo on the CPU. Reads no data and writes nothing.

    Args:
        distributed: refuse to run without torchrun.
    """
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
        sys.excepthook = show_cause
        refuse_misspelt_flags(sys.argv[1:])
    if distributed and "RANK" not in os.environ:
        raise InputError("Start this with torchrun, as in: torchrun --nproc_per_node 2 -m monai.bundle run ...")
    if (distributed or int(os.environ.get("WORLD_SIZE", 1)) > 1) and not dist.is_initialized():
        target = resolve_device(device)
        if target.type == "cuda":
            torch.cuda.set_device(target)
        # Ranks wait for each other while the first one prepares photos or writes a report.
        dist.init_process_group("nccl" if target.type == "cuda" else "gloo", timeout=timedelta(hours=3))
    if not is_main():
        logging.getLogger("monai_psscreen").setLevel(logging.ERROR)


def finalize() -> None:
    """Leave the process group."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def is_main() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def from_main(value: Any) -> Any:
    """The first rank's value, on every rank."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


def from_all(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    if not dist.is_initialized():
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def tune_for(device: torch.device) -> None:
    """Process-wide settings for many passes of one shape."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = not torch.backends.cudnn.deterministic
    elif platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # glibc hands each large tensor back to the kernel, which must then zero its pages for the next one.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
