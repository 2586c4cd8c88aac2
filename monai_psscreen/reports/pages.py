"""Filling the HTML templates. Every value is escaped, and a page needs no other file."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_psscreen import __version__
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.files import atomic

_TEMPLATES = Environment(
    loader=PackageLoader("monai_psscreen.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(path: Path, template: str, **values: Any) -> None:
    """Streamed, so that a long list of photos is never in memory at once."""
    stream = _TEMPLATES.get_template(template).generate(version=__version__, today=date.today().isoformat(), **values)
    with atomic(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(stream)


def write_report(path: Path, template: str, model: StoredModel, warnings: Sequence[str], **values: Any) -> None:
    """A page on ``base.html``, which starts with the warnings and with any about the model itself."""
    notes = list(warnings)
    for name in model.info.untaught_tasks():
        title = model.tasks[name].display_name
        notes.append(f"No training photo was labelled for {title}, so its results mean nothing.")
    write_page(path, template, model=model.info, notes=notes, **values)


def describe_thresholds(tasks: Tasks, decisions: Decisions) -> list[dict[str, str]]:
    """For each task, in words: when it is positive, and whether it refers."""
    rule = decisions.rule(tasks)
    rows = []
    for name, task in tasks.items():
        threshold = decisions.thresholds.get(name, None if task.graded else 0.5)
        if threshold is None:
            decision = "the likeliest grade"
        elif task.graded:
            decision = f"grade {decisions.threshold_grades.get(name, 1)} or more above {threshold:.3g}"
        else:
            decision = f"positive above {threshold:.3g}"
        refers = "no"
        if name in rule:
            refers = f"from grade {rule[name]}" if task.graded else "yes"
        calibrated = "yes" if name in decisions.calibration else "no"
        rows.append({"task": name, "decision": decision, "calibrated": calibrated, "refers": refers})
    return rows
