"""What differs from one kind of device to another."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting, where that is safe. On ``mps`` such a copy may read its source after that has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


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
    with suppress(Exception):  # a GPU that does not answer says why when it is used
        built = min(int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < built:
            return (
                f"cuda:{index} has compute capability {major}.{minor}, and PyTorch {torch.__version__} needs "
                f"{built / 10} or more. Install a build for an older CUDA, as pytorch.org/get-started describes."
            )
    return None
