"""``psscreen compare``: may the second model replace the first? From two evaluations, or two screenings."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_psscreen.data.tables.reading import read_table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.metrics.clinical import find_cuts
from monai_psscreen.metrics.paired import paired_differences
from monai_psscreen.metrics.scores import DECISION_CODES, Need, Scores, Visits, numbered
from monai_psscreen.referral.decisions import default_grade
from monai_psscreen.reports.comparison import Change, Comparison
from monai_psscreen.reports.evaluation_files import METRICS
from monai_psscreen.reports.scores_table import DECISION_NAMES, NEED_NAMES, read_scores, scores_path
from monai_psscreen.tasks import NORMAL
from monai_psscreen.utils.spreadsheet import from_text
from monai_psscreen.utils.text import fold
from monai_psscreen.workflows.screening import PATIENTS, PREDICTIONS, SUMMARY

_WITHOUT_LABELS = ("referred", "retake")
_WITH_LABELS = ("sent_home", "maybe_sent_home", "sensitivity", "specificity", "AUC", *_WITHOUT_LABELS)
# Screening has no datasets, so its figures stand under this name.
_ALL = "all"


def compare(first: Path, second: Path, *, also: list[list[Path]], as_json: bool) -> None:
    folders = [first, second, *(folder for pair in also for folder in pair)]
    screenings = [folder for folder in folders if (folder / PREDICTIONS).is_file()]
    if not screenings or all(scores_path(folder).is_file() for folder in folders):
        comparison = _of_evaluations(folders)
    elif screenings == folders:
        comparison = _of_screenings(folders)
    else:
        others = [folder for folder in folders if folder not in screenings]
        raise InputError(f"{screenings[0]} holds a screening, but {others[0]} does not. Give folders of one kind.")
    if also:
        comparison.notes.append("Each side is a mean. The changed decisions are those of the first pair.")
    print(json.dumps(comparison.as_json(), indent=2) if as_json else comparison.as_text())


def _of_evaluations(folders: Sequence[Path]) -> Comparison:
    evaluations = [read_scores(folder) for folder in folders]
    contents = [_read_json(scores_path(folder).with_name(METRICS)) for folder in folders]
    _require_same("photos", [list(zip(scores.datasets, names, strict=True)) for scores, names in evaluations])
    originals = [scores for scores, _ in evaluations]
    sides = _with_common_labels(originals)

    cautions = [each.get("cautions", []) for each in contents]
    notes = [note for note in cautions[0] if all(note in own for own in cautions)]
    notes += [
        f"{folder}: {note}" for folder, own in zip(folders, cautions, strict=True) for note in own if note not in notes
    ]
    without_referral = [folder for folder, scores in zip(folders, originals, strict=True) if scores.visits is None]
    if without_referral:
        notes.append(f"Referral is not compared, as {first_few(without_referral)} holds no visits. Evaluate again.")
    if len({each.get("one_eye", False) for each in contents}) > 1:
        notes.append("Only one side was evaluated with --one-eye, which changes decisions whatever the model.")
    if sides[0].weights is not None:
        notes.append("The figures are weighted for the sampling.")

    rule = contents[0].get("decisions", {}).get("referral", {})
    referable = {
        name: rule.get(name, default_grade(name, task.possible.shape[1])) for name, task in sides[0].tasks.items()
    }
    cuts = {name: cut for name, cut in find_cuts(sides[0], referable).items() if name != NORMAL}
    return Comparison(
        figures=paired_differences(sides, cuts, _WITH_LABELS),
        groups=dict(sides[0].groups),
        changed=_changes(*sides[:2]),
        **_unshared([list(scores.tasks) for scores in originals]),
        notes=notes,
    )


def _with_common_labels(sides: Sequence[Scores]) -> list[Scores]:
    """Keep the tasks that all have, and refuse other labels."""
    one = sides[0]
    shared = [name for name in one.tasks if all(name in scores.tasks for scores in sides)]
    for other in sides:
        differing = [
            name for name in shared if not np.array_equal(one.tasks[name].possible, other.tasks[name].possible)
        ]
        if differing:
            raise InputError(f"The evaluations have different labels for {first_few(differing)}. Use the same tables.")
        if not np.array_equal(one.sample_weights(), other.sample_weights()):
            raise InputError("The evaluations have different sampling weights. Use the same tables.")

    decided = [scores.visits for scores in sides if scores.visits is not None]
    visits: list[Visits | None] = [None] * len(sides)
    if len(decided) == len(sides):
        grouped = [numbered(each.datasets, each.patients, own.ids) for each, own in zip(sides, decided, strict=True)]
        if not all(np.array_equal(grouped[0], each) for each in grouped):
            raise InputError("The evaluations sort the photos into different visits. Use the same tables and settings.")
        # Whoever needs referral by either rule is diseased, so a model gains nothing by dropping a disease. Whoever is
        # clear by one stays so, if the other rule only adds diseases without labels.
        stated = np.array([own.needs for own in decided])
        needs = np.where(stated.max(0) == Need.UNKNOWN, stated.min(0), stated.max(0))
        visits = [own._replace(needs=needs) for own in decided]
    elif not shared:
        raise InputError("The models have no task in common.")
    return [
        replace(one, tasks={name: scores.tasks[name] for name in shared}, overlaps=scores.overlaps, visits=own)
        for scores, own in zip(sides, visits, strict=True)
    ]


def _of_screenings(folders: Sequence[Path]) -> Comparison:
    photos, decisions = zip(*map(_read_screening, folders), strict=True)
    _require_same("photos", [[(name,) for name in names] for names in photos])
    _require_same("visits", [sorted(each) for each in decisions])
    keys = sorted(decisions[0])
    patients, ids = np.array(keys, object).T
    unlabelled = Scores(tasks={}, datasets=np.full(len(keys), _ALL, object), patients=patients, groups={_ALL: _ALL})
    needs = np.full(len(keys), Need.UNKNOWN)
    sides = [replace(unlabelled, visits=Visits(ids, needs, np.array([own[key] for key in keys]))) for own in decisions]
    return Comparison(
        figures=paired_differences(sides, {}, _WITHOUT_LABELS),
        groups={},
        changed=[change._replace(dataset="", referral_needed="") for change in _changes(*sides[:2])],
        **_unshared([list(_read_json(folder / SUMMARY).get("positive_rate", {})) for folder in folders]),
        notes=["Without labels, nothing says which model is right. Have a grader read the visits that changed."],
    )


def _read_screening(folder: Path) -> tuple[list[str], dict[tuple[str, str], int]]:
    """The files, and the decision by patient and visit. A photo without a patient stands for one."""
    photos = read_table(folder / PREDICTIONS, ["image", "decision"], optional=["patient"])
    rows = [
        (photos.path, number, cells["image"], "", cells["decision"])
        for number, cells in photos.rows
        if cells["decision"] and not cells.get("patient")
    ]
    if any(cells.get("patient") for _, cells in photos.rows):
        visits = read_table(folder / PATIENTS, ["patient", "decision", "visit"], optional=["issuer"])
        rows += [
            (visits.path, number, cells["patient"], f"{cells.get('issuer', '')} {cells['visit']}", cells["decision"])
            for number, cells in visits.rows
        ]
    decisions: dict[tuple[str, str], int] = {}
    for path, number, patient, visit, decision in rows:
        key = from_text(patient), from_text(visit.strip())
        if fold(decision) not in DECISION_CODES:
            raise InputError(f"{path}, row {number}: decision is {decision!r}, which screening never writes.")
        if key in decisions:
            raise InputError(f"{path}, row {number}: {patient!r} has this visit in an earlier row. Screen again.")
        decisions[key] = DECISION_CODES[fold(decision)]
    if not decisions:
        raise InputError(f"{photos.path} holds no decision.")
    return sorted(cells["image"] for _, cells in photos.rows), decisions


def _read_json(path: Path) -> dict[str, Any]:
    """A table may be compared without the file beside it."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}).") from error


def _require_same(what: str, sides: Sequence[Sequence[tuple[str, ...]]]) -> None:
    for own in sides:
        if own != sides[0]:
            odd = first_few(["/".join(filter(None, key)) for key in sorted(set(own) ^ set(sides[0]))])
            raise InputError(f"The results are of different {what} ({odd}). Give both models the same inputs.")


def _unshared(tasks: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    firsts, seconds = (dict.fromkeys(name for own in tasks[side::2] for name in own) for side in (0, 1))
    return {
        "only_first": [name for name in firsts if name not in seconds],
        "only_second": [name for name in seconds if name not in firsts],
    }


def _changes(first: Scores, second: Scores) -> list[Change]:
    before, after = first.visits, second.visits
    if before is None or after is None:
        return []
    return [
        Change(
            dataset=first.datasets[row],
            patient=first.patients[row],
            visit=before.ids[row],
            referral_needed=NEED_NAMES[before.needs[row]],
            first=DECISION_NAMES[before.decisions[row]],
            second=DECISION_NAMES[after.decisions[row]],
        )
        for row in first.one_of_each_visit(np.flatnonzero(before.decisions != after.decisions))
    ]
