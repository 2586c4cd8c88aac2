"""Drawing visits for graders, and writing what they work from. Nothing in it names a patient or tells the decision."""

import math
import secrets
from collections import defaultdict
from pathlib import Path
from random import SystemRandom

from PIL import Image

from monai_psscreen.errors import InputError
from monai_psscreen.referral.visits import NO_REFERRAL, REFER
from monai_psscreen.service.label_studio import form, prediction, task_for
from monai_psscreen.service.record import PHOTOS, Record
from monai_psscreen.service.result import Result, ResultPhoto
from monai_psscreen.service.sheet import ANSWER, GRADER_COLUMNS, MODEL_PREFIX, NO, PHOTO_COLUMNS, YES, graded_tasks
from monai_psscreen.tasks import NORMAL
from monai_psscreen.transforms.readers.reading import read_photo
from monai_psscreen.utils.files import atomic, write_json, write_text
from monai_psscreen.utils.spreadsheet import write_csv

SHEET, TASKS, FORM = "sheet.csv", "label_studio_tasks.json", "label_studio_form.xml"


def draw(record: Record, *, share: float, month: str | None) -> int:
    """Choose every referral, and a share of each camera's cleared visits of each month. Returns the audit's number.

    A result is drawn from only once, so that its chance of being chosen is known.
    """
    with record.transaction():
        rows = record.run(
            "SELECT result, id, camera, month, decision FROM visits WHERE decision IN (?1, ?2) AND quiet_since IS NULL "
            "AND (?3 IS NULL OR month = ?3) AND result NOT IN (SELECT result FROM draws)",
            *(REFER, NO_REFERRAL, month),
        )
        if not rows:
            raise InputError(
                f"No visit{f' of {month}' if month else ''} was referred or cleared that an earlier audit has not "
                "drawn from. To write an earlier audit again, give --again and its number."
            )
        audit = record.value("SELECT coalesce(max(audit), 0) + 1 FROM draws")
        strata = defaultdict(list)
        for result, visit, *stratum in rows:
            strata[tuple(stratum)].append((result, visit))
        for (_, _, decision), results in strata.items():
            count = len(results) if decision == REFER else max(math.ceil(round(share * len(results), 6)), 1)
            chosen = set(SystemRandom().sample(results, count))
            for result, visit in results:
                weight = len(results) / count if (result, visit) in chosen else None
                record.insert("draws", result=result, audit=audit, visit=visit, decision=decision, weight=weight)
                if weight:
                    _name_copies(record, result)
    return audit


def _name_copies(record: Record, result: int) -> None:
    case = f"c{secrets.token_hex(6)}"
    for number, photo in enumerate(record.result(result).own_photos(), 1):
        record.insert("copies", name=f"{case}_{number}.jpg", result=result, photo=photo.id, eye=photo.filing.eye)


def write_audit(record: Record, audit: int, folder: Path, *, show_answers: bool) -> int:
    """Returns the number of visits. Their order is that of their random names."""
    copies = record.run("SELECT * FROM copies JOIN draws USING (result) WHERE audit = ? ORDER BY name", audit)
    if not copies:
        raise InputError(f"--again: there is no audit {audit}.")
    if show_answers:
        record.run("INSERT OR IGNORE INTO unblinded VALUES (?)", audit)
    tasks = graded_tasks(record)
    questions = [ANSWER, *(task.name for task in tasks)]
    rows, studio_tasks = [], []
    for copy in copies:
        result, name = record.result(copy["result"]), copy["name"]
        photo = next(photo for photo in result.photos if photo.id == copy["photo"])
        with atomic(folder / PHOTOS / name) as partial:  # The pixels alone, without the header's names.
            Image.fromarray(read_photo(record.folder / PHOTOS / photo.file)).save(
                partial, "JPEG", quality=95, subsampling=0
            )
        facts = {"case": name.partition("_")[0], "image": name, "eye": copy["eye"]}
        rows.append([*facts.values(), *[""] * len(questions), "", ""])
        studio_tasks.append(task_for(facts, f"{folder.resolve().name}/{PHOTOS}/{name}"))
        if show_answers:
            answers = _answers(result, photo)
            rows[-1] += [result.visit.decision, *(answers.get(question) for question in questions)]
            studio_tasks[-1]["predictions"] = [prediction(answers, result.model)]
    of_the_model = [MODEL_PREFIX + name for name in ("decision", *questions) if show_answers]
    write_json(folder / TASKS, studio_tasks)
    write_text(folder / FORM, form(tasks))
    write_csv(folder / SHEET, [*PHOTO_COLUMNS, *questions, *GRADER_COLUMNS, *of_the_model], rows)
    return len({copy["result"] for copy in copies})


def _answers(result: Result, photo: ResultPhoto) -> dict[str, str]:
    answers = {ANSWER: YES if photo.refers else NO}
    for disease in result.diseases:
        finding = photo.findings.get(disease.task)
        if finding:
            present = YES if finding.marked != (disease.task == NORMAL) else NO
            answers[disease.task] = str(finding.grade) if disease.grades else present
    return answers
