"""The verdicts as files: a list of the graded visits, and a dataset that is weighted for the audits' sampling."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from monai_psscreen.referral.visits import REFER
from monai_psscreen.service.codes import derived_uuid
from monai_psscreen.service.graded import Graded, weigh
from monai_psscreen.service.record import GRADED, PHOTOS, Record
from monai_psscreen.service.sheet import graded_tasks
from monai_psscreen.tasks import Task
from monai_psscreen.utils.files import copy_file, write_text
from monai_psscreen.utils.spreadsheet import write_csv

VISITS, LABELS, DATASETS, ALL_AS_TEST = "visits.csv", "labels.csv", "datasets.yaml", "all_as_test.yaml"


def write_graded_visits(record: Record, visits: Sequence[Graded]) -> None:
    """Those come first that the model cleared and a grader referred."""
    graded = sorted(
        (visit for visit in visits if visit.verdict),
        key=lambda visit: (visit.overrules, visit.verdict == REFER, visit.graded_on),
        reverse=True,
    )
    header = ["patient", "issuer", "visit", "date", "model", "verdict", "overruled", "grader", "graded", "superseded"]
    rows = (
        [
            *(visit.patient, visit.issuer, visit.visit, visit.date, visit.decision, visit.verdict),
            *("yes" if visit.overrules else "", ", ".join(visit.graders), visit.graded_on),
            "" if visit.is_current else "yes",
        ]
        for visit in graded
    )
    write_csv(record.folder / GRADED / VISITS, header, rows)


def write_dataset(record: Record, visits: Sequence[Graded]) -> str:
    """Returns why there is no dataset, if there is none."""
    folder = record.folder / GRADED
    weighed, ungraded = weigh(visits)
    labelled = {name for visit, _ in weighed for photo in visit.photos for name in photo.labels}
    tasks = [task for task in graded_tasks(record) if task.name in labelled]
    if ungraded or not tasks:
        for name in (DATASETS, ALL_AS_TEST):
            (folder / name).unlink(missing_ok=True)
        if not tasks:
            return "no disease has been graded"
        return f"no visit of the decision {min(ungraded)!r} has been graded, so its figures would be biased"
    rows = []
    for visit, weight in weighed:
        # The letter keeps a spreadsheet from reading these as numbers.
        patient = f"p{derived_uuid(visit.patient, visit.issuer).hex[:16]}"
        for photo in visit.photos:
            name = Path(photo.name).stem + "".join(Path(photo.file).suffixes)
            if not (folder / PHOTOS / name).exists():
                copy_file(record.folder / PHOTOS / photo.file, folder / PHOTOS / name)
            facts = [name, patient, f"v{visit.result}", visit.date, photo.eye, visit.camera, round(weight, 6)]
            rows.append([*facts, *(photo.labels.get(task.name) for task in tasks)])
    header = ["image", "patient", "visit", "date", "eye", "camera", "weight", *(task.name for task in tasks)]
    write_csv(folder / LABELS, header, rows)

    is_blind = all(verdict["blind"] for visit, _ in weighed for verdict in visit.verdicts)
    dataset = {
        "name": "audit",
        "images": PHOTOS,
        "table": LABELS,
        "patient": "patient",
        "weight": "weight",
        "subgroups": ["camera"],
        "blinding": f"The model's answers were {'hidden from the' if is_blind else 'shown to some'} graders.",
        "labels": {task.name: _label(task) for task in tasks},
    }
    heading = "# psscreen verdicts writes this file anew. Include it from a file of your own.\n"
    for name, split in ((DATASETS, {}), (ALL_AS_TEST, {"split": "test"})):
        content = {"datasets": [dataset | split], "tasks": {task.name: _definition(task) for task in tasks}}
        write_text(folder / name, heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    return ""


def _label(task: Task) -> Any:
    """Without ``values``, a column that so far holds only the grades 0 and 1 would be refused."""
    return {"column": task.name, "values": {0: 0, 1: 1}} if task.graded else task.name


def _definition(task: Task) -> dict[str, Any]:
    phrases = [list(each) for each in task.descriptions]
    return {
        "descriptions": phrases if task.graded else phrases[0],
        "absent_when_normal": task.absent_when_normal,
        "title": task.title,
        "view": task.view,
    }
