"""Label Studio's form, its tasks and its JSON export."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from monai_psscreen.data.tables.workbooks import MAX_TABLE_BYTES
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.service.sheet import ANSWER, NO, UNGRADABLE, YES, Entry
from monai_psscreen.tasks import Task
from monai_psscreen.utils.inputs import require_file

_PICTURE = "image"


def form(tasks: Sequence[Task]) -> str:
    view = Element("View")
    SubElement(view, "Header", value="$title")
    SubElement(view, "Image", name=_PICTURE, value="$url", zoom="true", zoomControl="true", brightnessControl="true")

    def ask(name: str, question: str, answers: Sequence[str], **options: str) -> None:
        SubElement(view, "Header", value=question.replace("$", ""))  # A dollar sign would start a variable.
        choices = SubElement(view, "Choices", options, name=name, toName=_PICTURE, showInline="true")
        for answer in answers:
            SubElement(choices, "Choice", value=answer)

    ask(ANSWER, "Does this eye need a referral?", (YES, NO, UNGRADABLE), required="true")
    for task in tasks:
        scale = ", ".join(f"{grade} {name}" for grade, name in enumerate(task.icdr_grades))
        answers = list(map(str, range(task.num_classes))) if task.graded else [YES, NO]
        ask(task.name, f"{task.display_name} ({scale})" if scale else task.display_name, answers)
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def task_for(facts: Mapping[str, str], path: str) -> dict[str, Any]:
    """``path`` leads from Label Studio's document root to the photo."""
    title = f"Case {facts['case']}, {facts['eye'] or 'unknown'} eye"
    return {"data": {"name": facts["image"], "title": title, "url": f"/data/local-files/?d={quote(path)}"}}


def prediction(answers: Mapping[str, str], model: str) -> dict[str, Any]:
    result = [
        {"from_name": question, "to_name": _PICTURE, "type": "choices", "value": {"choices": [answer]}}
        for question, answer in answers.items()
    ]
    return {"model_version": model, "result": result}


def read_export(path: Path, grader: str) -> list[Entry]:
    """``grader`` names the export's one user, whom Label Studio may give only a number."""
    entries = _read_entries(path)
    users = sorted({entry.grader for entry in entries} - {""})
    if grader and len(users) > 1:
        raise InputError(f"{path} holds the work of {first_few(users)}, so --grader cannot name them. Leave it out.")
    return [entry._replace(grader=grader or entry.grader) for entry in entries]


def _read_entries(path: Path) -> list[Entry]:
    try:
        if require_file(path).stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB. Export fewer tasks at a time.")
        return [entry for task in json.loads(path.read_bytes()) for entry in _entries(task)]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (json.JSONDecodeError, UnicodeError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not Label Studio's export of an audit's tasks. Export them as JSON, not as JSON-MIN."
        ) from error


def _entries(task: dict[str, Any]) -> Iterator[Entry]:
    """Of a user's several annotations of one photo, the last that was changed counts."""
    latest = {}
    for annotation in sorted(task["annotations"], key=lambda each: each.get("updated_at") or ""):
        if not annotation.get("was_cancelled"):
            user = annotation.get("completed_by")  # The open-source edition gives only a number.
            if isinstance(user, dict):
                latest[str(user["email"])] = annotation
            else:
                latest[f"Label Studio user {user}" if user else ""] = annotation
    for grader, annotation in latest.items():
        chosen = [each for each in annotation["result"] if "choices" in each["value"]]
        answers = {each["from_name"]: ", ".join(each["value"]["choices"]) for each in chosen}
        day = (annotation.get("updated_at") or annotation.get("created_at") or "")[:10]
        yield Entry(f"task {task.get('id')}", str(task["data"]["name"]), grader, day, answers)
