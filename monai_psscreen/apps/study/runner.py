"""Doing a study's runs, each in a process of its own, so that a crash costs only that run."""

import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_psscreen.apps.study.runs import RUN_FILE, Run
from monai_psscreen.utils.files import write_json, writing

_BUSY = 75
_PRELOAD = ["monai_psscreen.apps.study.work"]


def run_all(runs: list[Run]) -> None:
    """Runs that another ``psscreen study`` is doing are left to it, and waited for at the end."""
    context: Any = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # imports once, and is safe with CUDA
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOAD)
    busy = []
    for number, run in enumerate(runs, 1):
        print(f"[{number}/{len(runs)}] {run.label}: ", end="", flush=True)
        if run.finished:
            print("finished earlier")
            continue
        status = _in_process(context, run, wait=False)
        if status == _BUSY:
            busy.append(run)
        print({0: "done", _BUSY: "taken by another process"}.get(status, f"FAILED: {_last_line(run.log)}"), flush=True)
    for run in busy:
        _in_process(context, run, wait=True)


def _in_process(context: Any, run: Run, *, wait: bool) -> int:
    with writing(run.folder):
        run.folder.mkdir(parents=True, exist_ok=True)
    process = context.Process(target=_do, args=(run, wait))
    process.start()
    process.join()
    return process.exitcode


def _do(run: Run, wait: bool) -> None:
    if multiprocessing.get_start_method() == "forkserver":  # the run's loaders start a server of their own
        multiprocessing.set_forkserver_preload(_PRELOAD)
    try:
        with FileLock(run.folder / "lock", timeout=-1 if wait else 0), run.log.open("ab") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
            from monai_psscreen.apps.study.work import complete

            write_json(run.folder / RUN_FILE, run.description())
            complete(run)
    except Timeout:
        sys.exit(_BUSY)


def _last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2] if log.is_file() else "no output"
