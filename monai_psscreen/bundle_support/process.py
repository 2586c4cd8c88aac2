"""Setting up the process that a config runs in."""

import inspect
import logging
import os
import sys
import traceback
from datetime import timedelta

import monai
import torch.distributed as dist
from monai.bundle import ConfigWorkflow
from monai.fl.client import MonaiAlgo

from monai_psscreen.bundle_support import command_line
from monai_psscreen.bundle_support.config import is_packed
from monai_psscreen.bundle_support.monai_algo import fit_to_algo
from monai_psscreen.bundle_support.overrides import check_overrides, pass_on_settings
from monai_psscreen.errors import InputError
from monai_psscreen.settings import resolve_device
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.devices import make_current
from monai_psscreen.utils.distributed import is_main


def initialize(device: str = "auto", *, distributed: bool = False) -> None:
    """Check the config's overrides, and join any process group of torchrun. Reads no data and writes nothing.

    Args:
        distributed: refuse to run without torchrun.
    """
    command_line.refuse_stray_words()
    workflow, algo, is_loading = _find_callers()
    parser = workflow.parser
    resolved = parser.ref_resolver.resolved_content
    earlier_lines = {name: value for name, value in resolved.items() if name.startswith(f"{workflow.init_id}::")}
    if algo:
        fit_to_algo(workflow, algo)
    if not is_loading:
        flags = command_line.typed_flags()
        pass_on_settings(parser)
        command_line.take_as_typed(parser, flags)
        check_overrides(workflow, files=command_line.given_configs(flags))
    elif not is_packed(parser.get()):
        # monai.bundle.load passes no bundle_root, so the config could not find the model by itself.
        parser["network_def"] = StoredModel(workflow.config_root_path.parent).info.network_config()
    if is_loading:  # MONAI lets only a run import the bundle's scripts, where its network may be.
        sys.path.insert(1, str(workflow.config_root_path.parent))
    if "record" in parser:
        # The run's record describes what the config has built, so it is handed the parser.
        parser.globals["running_config"] = parser
        parser["record#config"] = "$running_config"
    # Parsing again forgets every result, but MONAI still needs those of the lines of `initialize` before this one.
    parser.parse(reset=True)
    parser.ref_resolver.resolved_content.update(earlier_lines)
    join_process_group(device, distributed=distributed)


def _find_callers() -> tuple[ConfigWorkflow, MonaiAlgo | None, bool]:
    """The running workflow, the ``MonaiAlgo`` that runs it, and whether ``monai.bundle.load`` does.

    MONAI gives a config's parts no way to reach their workflow, so this one function searches the call stack.
    """
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    owners = [frame.f_locals.get("self") for frame in frames]
    workflow = next((owner for owner in owners if isinstance(owner, ConfigWorkflow)), None)
    if workflow is None:
        raise RuntimeError(
            "initialize found no running ConfigWorkflow, so it can neither check the overrides nor record the run. "
            f"Run the config with one. If you did, MONAI {monai.__version__} is not supported: install MONAI 1.6."
        )
    algo = next((owner for owner in owners if isinstance(owner, MonaiAlgo)), None)
    return workflow, algo, any(frame.f_code is inspect.unwrap(monai.bundle.load).__code__ for frame in frames)


def join_process_group(device: str = "auto", *, distributed: bool = False) -> None:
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


def finalize() -> None:
    """Leave the process group."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
