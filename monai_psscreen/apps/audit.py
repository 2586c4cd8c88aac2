"""``psscreen audit``: export the service's referrals and a sample of its cleared visits for grading."""

import re
from pathlib import Path

from monai_psscreen.errors import InputError
from monai_psscreen.service.audit import SHEET, TASKS, draw, write_audit
from monai_psscreen.service.record import Record
from monai_psscreen.utils.files import writing

DEFAULT_SHARE = 0.1


def audit(
    *, state: Path, output: Path, share: float | None, month: str | None, again: int | None, show_answers: bool
) -> None:
    if share is not None and not 0 < share <= 1:
        raise InputError(f"--share: expected a fraction above 0 and up to 1, got {share}.")
    if month is not None and not re.fullmatch(r"\d{4}-\d\d", month):
        raise InputError(f"--month: expected YYYY-MM, got {month!r}.")
    if again is not None and (share or month):
        raise InputError("--again writes an audit as it was drawn, so it takes no --share or --month.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not empty, and may hold someone's grades. Choose a new --output.")
    with Record(state) as record:
        with writing(output):
            output.mkdir(parents=True, exist_ok=True)
        number = again
        if number is None:
            number = draw(record, share=share or DEFAULT_SHARE, month=month)
            print(f"Drew audit {number}. Should its files be lost, --again {number} writes them once more.", flush=True)
        visits = write_audit(record, number, output, show_answers=show_answers)
    print(f"Wrote {visits} visit(s) to {output}. Graders fill in {SHEET}, or import {TASKS} into Label Studio.")
