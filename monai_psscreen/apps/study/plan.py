"""What a study says before it starts: what it lacks, which runs it would do, and their hours and disk space."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_psscreen.apps.study.runs import Run
from monai_psscreen.apps.study.study_file import Places, Study
from monai_psscreen.apps.study.trial import Needs, try_out
from monai_psscreen.bundle_support.command_line import user_fault
from monai_psscreen.data.labels.datasets_file import read_datasets_file
from monai_psscreen.data.labels.layouts import layout_name
from monai_psscreen.data.labels.layouts.authors import RESPLIT


def split_notes(places: Places) -> list[str]:
    """A sentence for each datasets file that splits a dataset otherwise than the PSScreen paper does."""
    notes = []
    for path in places.datasets_files():
        file = read_datasets_file(path)[0]
        resplit = [spec for spec in file.datasets if layout_name(spec) in RESPLIT]
        names = [spec.name for spec in resplit if spec.split or not file.split_tables]
        if names:
            notes.append(
                f"The splits of {', '.join(names)} are not the PSScreen authors', so the figures are not comparable "
                f"with their paper's. For their splits, give split_tables: in {path.name}, and no split: for these."
            )
    return notes


def report_missing(study: Study, places: Places) -> bool:
    """Print every fault of the data and every absent file of weights. Return whether there is none."""
    missing = []
    for path in places.datasets_files():
        faults = [problem.message for problem in places.read(path).problems if problem.is_error]
        tables = read_datasets_file(path)[0].split_tables
        if tables and not any(tables.rglob("*.csv")):
            faults.append(f"split_tables: {tables} does not hold the PSScreen authors' tables. See docs/research.md.")
        missing += [f"{path.name}: {fault}" for fault in faults]
    for variant in study.variants:
        weights = (study.settings | variant.settings).get("pretrained", True)
        if str(weights).lower() not in ("true", "false") and not Path(places.local(str(weights))).exists():
            missing.append(f"{variant.name}: pretrained: there is no file {weights}.")
    if missing:
        print("Missing or faulty:", *missing, sep="\n- ", end="\n\n", flush=True)
    return not missing


def report_plan(runs: dict[int, Run], places: Places, *, can_train: bool) -> bool:
    """Print a line for each run, with what it needs by a trial of its variant. Return whether all of them can run."""
    width = max(len(run.label) for run in runs.values())
    print(f"Run  {'':{width}}  {'State':8}  Hours      GB")
    trials: dict[Path, Needs | str] = {}
    to_train: dict[Path, Needs] = {}
    with TemporaryDirectory() as scratch:
        for number, run in runs.items():
            line = f"{number:3}  {run.label:{width}}  {run.state:8}"
            if can_train and run.configs and not run.trained.exists() and run.folder not in to_train:
                if run.folder.parent not in trials:  # A variant's seeds lie in one folder, and take equally long.
                    trials[run.folder.parent] = _trial(run, Path(scratch))
                needs = trials[run.folder.parent]
                if isinstance(needs, str):
                    line += f"  Cannot run: {needs}"
                else:
                    to_train[run.folder] = needs
                    line += f"  {needs.seconds / 3600:5.2f}  {needs.bytes / 1e9:6.2f}"
            print(line.rstrip(), flush=True)
    if not can_train:
        print("\nThe hours and the disk space are estimated once nothing is missing.")
        return False

    timed = [needs for needs in trials.values() if isinstance(needs, Needs)]
    cache_bytes = sum(needs.cache_bytes for needs in timed)
    seconds = sum(needs.seconds for needs in to_train.values()) + sum(needs.cache_seconds for needs in timed)
    size = sum(needs.bytes for needs in to_train.values()) + cache_bytes
    free = shutil.disk_usage(next(each for each in (places.output, *places.output.parents) if each.exists())).free
    print(
        f"\n{len(to_train)} training(s) take about {seconds / 3600:.2f} hours on this machine, one after the other and "
        f"without compilation.\nThey need up to {size / 1e9:.2f} GB, of which the cache is {cache_bytes / 1e9:.2f} GB. "
        f"{places.output} has {free / 1e9:.0f} GB free."
    )
    return len(timed) == len(trials)


def _trial(run: Run, scratch: Path) -> Needs | str:
    """What the run needs, or why it would fail."""
    try:
        return try_out(run, scratch)
    except Exception as error:  # A study goes on after any failure of one run, and so does its plan.
        return " ".join(str(user_fault(error) or repr(error)).split())
