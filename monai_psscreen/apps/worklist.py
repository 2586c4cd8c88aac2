"""``psscreen worklist``: a sheet of the labels most likely wrong, and of the photos most worth labelling."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from monai_psscreen.data import Record
from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.referral.decisions import Decisions, log_odds
from monai_psscreen.referral.thresholds import fit_scaling
from monai_psscreen.settings import EvaluationSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import Task
from monai_psscreen.utils.spreadsheet import as_path, write_csv
from monai_psscreen.workflows.evaluation import read_datasets_for
from monai_psscreen.workflows.passes import score_folder, score_items
from monai_psscreen.workflows.runs import own_cache

CHECK, LABEL = "check", "label"


class Row(NamedTuple):
    """A row of the sheet. Graders fill in ``label``."""

    dataset: str
    image: str
    task: str
    current: str
    suggested: int | None
    reason: str
    label: str = ""


def worklist(
    *,
    bundle: Path,
    datasets: Path | None,
    photos: Path | None,
    output: Path,
    task: Sequence[str],
    only: str | None,
    count: int,
    device: str,
    cache_dir: Path | None,
) -> None:
    if datasets and photos:
        raise InputError("Give --datasets or --photos, not both.")
    if count < 1:
        raise InputError(f"--count: expected 1 or more, got {count}.")
    if output.suffix.lower() != ".csv" or output.exists():
        raise InputError(f"--output: expected a new .csv file, so that no grader's work is replaced; got {output}.")
    model = StoredModel(bundle)
    names = [name.strip() for text in task for name in text.split(",")]
    for name in names:
        if name not in model.tasks:
            raise InputError(f"--task: the model has no task {name!r}.{did_you_mean(name, model.tasks)}")
    settings = EvaluationSettings(device=device, cache_dir=cache_dir or own_cache(model))
    records, logits, declared = _score(model, photos, datasets or bundle / "datasets.yaml", settings)

    ranked: dict[str, list[tuple[float, Row]]] = {CHECK: [], LABEL: []}
    for dataset, labelled in declared.items():
        rows = [index for index, record in enumerate(records) if record.dataset == dataset]
        for name in names or [name for name in model.tasks if name in labelled]:
            own, own_logits = [records[row] for row in rows], logits[rows, model.tasks.outputs(name)]
            ranked[CHECK] += _doubtful_labels(own, own_logits, model.tasks[name], model.decisions)
            ranked[LABEL] += _uncertain_photos(own, own_logits, model.tasks[name], model.decisions)
    lists = {kind: [row for _, row in sorted(rows)[:count]] for kind, rows in ranked.items() if only in (None, kind)}
    if not any(lists.values()):
        raise InputError("There is nothing to list. Name the tasks to label with --task, or give --photos.")
    model_id = model.info.id
    write_csv(output, [*Row._fields, "model"], ([*row, model_id] for rows in lists.values() for row in rows))
    print(f"Wrote {output}: {len(lists.get(CHECK, []))} label(s) to check and {len(lists.get(LABEL, []))} to give.")
    print("Have graders fill in its column label, then name the file under corrections: in the datasets file.")


def _score(
    model: StoredModel, photos: Path | None, datasets: Path, settings: EvaluationSettings
) -> tuple[list[Record], np.ndarray, dict[str, set[str]]]:
    """All but the test photos, their logits, and each dataset's tasks. A plain folder is a dataset of its name."""
    if photos:
        names, scored = score_folder(model, photos, device=settings.device, cache_dir=settings.cache_dir)
        dataset = photos.resolve().name
        records = [Record(dataset=dataset, name=name, path=photos / name, labels={}) for name in names]
        return records, scored.logits, {dataset: set(model.tasks)}
    collection = read_datasets_for(model, datasets, cache_dir=settings.cache_dir)
    # Even without a suggestion, a list of the labels that the model doubts would move them towards its answers.
    splits = dict.fromkeys(record.split for record in collection.records if record.split != "test")
    tests = len(collection.split("test"))
    why = "because labels that follow the model's answers would flatter it"
    if not splits:
        raise InputError(f"{datasets} has only test photos. They are never listed, {why}. Have them graded blind.")
    if tests:
        print(f"The {tests} test photo(s) are left out, {why}.")
    items = [item for split in splits for item in collection.items(split, labelled=False)]
    logits = score_items(model, items, device=settings.device, cache_dir=settings.cache_dir).logits
    records = [record for split in splits for record in collection.split(split)]
    declared = {name: collection.declared_tasks(name) for name in dict.fromkeys(r.dataset for r in records)}
    return records, logits, declared


def _doubtful_labels(
    records: list[Record], logits: np.ndarray, task: Task, decisions: Decisions
) -> Iterator[tuple[float, Row]]:
    """By the chance that the model gives a label at its least likely cut-off, lowest first."""
    known = [index for index, record in enumerate(records) if task.name in record.labels]
    if not known:
        return
    possible = task.possible(np.stack([task.encode(records[index].labels[task.name]) for index in known]))
    # Calibrated to this dataset first, or a camera that shifts every score would fill the list.
    scaling = fit_scaling(task, logits[known], possible, decisions.calibration.get(task.name))
    for index, chances in zip(known, task.probabilities(scaling.apply(logits[known])), strict=True):
        label = records[index].labels[task.name]
        chance = min(chances[min(label) :].sum(), chances[: max(label) + 1].sum())
        reason = f"{CHECK}: the model gives this label or one beyond it a chance of {chance:.1%}"
        reason = reason if task.graded else f"{CHECK}: the model gives this label a chance of {chance:.1%}"
        yield chance, _row(records[index], task, "|".join(map(str, label)), int(chances.argmax()), reason)


def _uncertain_photos(
    records: list[Record], logits: np.ndarray, task: Task, decisions: Decisions
) -> Iterator[tuple[float, Row]]:
    """By their distance from the threshold in log odds, nearest first."""
    probabilities = decisions.probabilities(task, logits)
    grade = decisions.threshold_grades.get(task.name, decisions.referable_grade(task))
    distances = np.abs(log_odds(probabilities, grade) - logit(decisions.thresholds.get(task.name, 0.5)))
    for record, distance, decided in zip(records, distances, decisions.decide(task, probabilities), strict=True):
        if task.name not in record.labels:
            yield distance, _row(record, task, "", int(decided), f"{LABEL}: near the model's threshold")


def _row(record: Record, task: Task, current: str, suggested: int, reason: str) -> Row:
    """A photo of a plain folder has no split yet. It may become a test photo, so it gets no suggestion."""
    return Row(record.dataset, as_path(record.name), task.name, current, suggested if record.split else None, reason)
