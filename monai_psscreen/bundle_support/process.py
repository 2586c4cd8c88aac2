"""Setting up the process that a config runs in."""

import inspect
import logging
import os
import sys
from datetime import timedelta

import torch.distributed as dist
from monai import bundle
from monai.bundle import ConfigWorkflow
from monai.fl.client import MonaiAlgo

from monai_psscreen.bundle_support.command_line import (
    given_configs,
    on_command_line,
    show_cause,
    take_as_typed,
    typed_flags,
)
from monai_psscreen.bundle_support.config import calling, frames, texts
from monai_psscreen.bundle_support.monai_algo import fit_to_algo
from monai_psscreen.bundle_support.overrides import check_overrides, pass_on_settings
from monai_psscreen.errors import InputError
from monai_psscreen.settings import resolve_device
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.devices import make_current
from monai_psscreen.utils.distributed import is_main

__all__ = ["finalize", "initialize"]


def initialize(device: str = "auto", *, distributed: bool = False) -> None:
    """Check the config's overrides, and join any process group of torchrun. Reads no data and writes nothing.

    Args:
        distributed: refuse to run without torchrun.
    """
    if on_command_line():
        sys.excepthook = show_cause
    if workflow := calling(ConfigWorkflow):
        if algo := calling(MonaiAlgo):
            fit_to_algo(workflow, algo)
        _check_config(workflow)
    if distributed and "RANK" not in os.environ:
        raise InputError("Start this with torchrun, as in: torchrun --nproc_per_node 2 -m monai.bundle run ...")
    if (distributed or int(os.environ.get("WORLD_SIZE", 1)) > 1) and not dist.is_initialized():
        target = resolve_device(device)
        make_current(target)
        backend = "nccl" if target.type == "cuda" and dist.is_nccl_available() else "gloo"
        # Ranks wait for each other while the first one prepares photos or writes a report.
        dist.init_process_group(backend, timeout=timedelta(hours=3))
    if not is_main():
        logging.getLogger("monai_psscreen").setLevel(logging.ERROR)


def _check_config(workflow: ConfigWorkflow) -> None:
    parser = workflow.parser
    if not any(frame.f_code is inspect.unwrap(bundle.load).__code__ for frame in frames()):
        flags = typed_flags(sys.argv[1:]) if on_command_line() else {}
        pass_on_settings(parser)
        take_as_typed(parser, flags)
        check_overrides(workflow, files=given_configs(flags))
    elif any(text.startswith(("$", "@")) for text in texts(parser.get("network_def"))):
        # monai.bundle.load passes no bundle_root, and only a packed bundle spells its network out.
        parser["network_def"] = StoredModel(workflow.config_root_path.parent).info.network_config()
        parser.parse(reset=True)


def finalize() -> None:
    """Leave the process group."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
