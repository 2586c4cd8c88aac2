"""``psscreen study``: variants times seeds through the bundle, as tables and a plot."""

from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

from monai_psscreen.apps.study.results import collect_rows
from monai_psscreen.apps.study.runner import run_all
from monai_psscreen.apps.study.sites import COLUMNS, TASK_COLUMNS, comparison_row, plan_comparisons, task_rows
from monai_psscreen.apps.study.study_file import plan_runs, read_study
from monai_psscreen.reports.study_tables import write_study
from monai_psscreen.utils.results import publish


def study(file: Path, *, bundle: Path | None, datasets: Path | None, output: Path) -> int:
    """Return the exit status: 1 if a run failed."""
    spec = read_study(file)
    notes: list[str] = []
    if spec.hold_out:
        comparisons, notes = plan_comparisons(spec, file, bundle=bundle, datasets=datasets, output=output)
        runs = [each.held_out + each.trained_on for each in comparisons]
    else:
        runs = plan_runs(spec, file, bundle=bundle, datasets=datasets, output=output)
    run_all([run for own in runs for run in own])
    columns, rows = (COLUMNS, list(map(comparison_row, comparisons))) if spec.hold_out else collect_rows(spec, runs)
    with FileLock(output / "tables.lock"):  # processes that share a study end together
        staging = Path(mkdtemp(".partial", "tables.", output))
        print("\n" + write_study(staging / file.stem, spec.title or file.stem, columns, rows, notes))
        if spec.hold_out:
            by_task = [row for comparison in comparisons for row in task_rows(comparison)]
            print(
                write_study(staging / f"{file.stem}_tasks", "Each task, with the site held out", TASK_COLUMNS, by_task)
            )
        publish(staging, output)
    print(
        f"Wrote {output / file.stem}.md, .csv, .tex and .png"
        + (f", and the same for {file.stem}_tasks." if spec.hold_out else ".")
    )
    failed = [run for own in runs for run in own if not run.finished]
    for run in failed:
        print(f"Failed: {run.label}. See {run.log}. Run the study again to retry it.")
    return int(bool(failed))
