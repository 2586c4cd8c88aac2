"""``psscreen study``: variants times seeds through the bundle, as tables and a plot."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

from monai_psscreen.apps.study.plan import report_missing, report_plan, split_notes
from monai_psscreen.apps.study.results import collect_rows
from monai_psscreen.apps.study.runner import run_all
from monai_psscreen.apps.study.runs import Run
from monai_psscreen.apps.study.sites import COLUMNS, TASK_COLUMNS, comparison_row, plan_comparisons, task_rows
from monai_psscreen.apps.study.study_file import Places, Study, plan_runs, read_study
from monai_psscreen.errors import InputError
from monai_psscreen.reports.study_tables import write_study
from monai_psscreen.utils.results import publish


def study(
    file: Path,
    *,
    bundle: Path | None,
    datasets: Path | None,
    output: Path,
    dry_run: bool = False,
    variant: Sequence[str] = (),
    seed: Sequence[int] = (),
    run: Sequence[int] = (),
) -> int:
    """Return the exit status: 1 if a run failed, or if a dry run found something missing."""
    spec = read_study(file)
    places = Places(spec, file, bundle=bundle, datasets=datasets, output=output, strict=not dry_run)
    notes = split_notes(places)
    for note in notes:
        print(note, flush=True)
    is_complete = not dry_run or report_missing(spec, places)
    if spec.hold_out:
        comparisons, of_sites = plan_comparisons(spec, places)
        runs, notes = [each.held_out + each.trained_on for each in comparisons], notes + of_sites
    else:
        runs = plan_runs(spec, places)
    every = [each for own in runs for each in own]
    chosen = _choose(every, spec, variants=variant, seeds=seed, numbers=run)
    if dry_run:
        return int(not report_plan(chosen, places, can_train=is_complete))

    run_all(list(chosen.values()))
    failed = [each for each in chosen.values() if not each.finished]
    for each in failed:
        print(f"Failed: {each.label}. See {each.log}. Run the study again to retry it.")
    finished = sum(each.finished for each in every)
    if len(chosen) < len(every) and finished < len(every):
        print(f"{finished} of the study's {len(every)} runs are finished. The last to finish writes the table.")
        return int(bool(failed))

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
    return int(bool(failed))


def _choose(
    runs: list[Run], spec: Study, *, variants: Sequence[str], seeds: Sequence[int], numbers: Sequence[int]
) -> dict[int, Run]:
    """The runs that fit all of the flags, by their numbers. A zero-shot model goes with the first seed."""
    names = [variant.name for variant in spec.variants]
    for flag, given, known in (("variant", variants, names), ("seed", seeds, spec.seeds)):
        for value in given:
            if value not in known:
                raise InputError(f"--{flag} {value} is not in the study, which has {', '.join(map(repr, known))}.")
    if not all(1 <= number <= len(runs) for number in numbers):
        raise InputError(f"--run: the study's runs have the numbers 1 to {len(runs)}. --dry-run lists them.")
    chosen = {
        number: run
        for number, run in enumerate(runs, 1)
        if (not variants or run.variant in variants)
        and (not seeds or run.settings.get("seed", spec.seeds[0]) in seeds)
        and (not numbers or number in numbers)
    }
    if not chosen:
        raise InputError("No run of the study fits --variant, --seed and --run together. --dry-run lists the runs.")
    return chosen
