"""``psscreen verdicts``: bring graders' answers into the service's record."""

from pathlib import Path

from filelock import FileLock

from monai_psscreen.referral.visits import REFER
from monai_psscreen.service.graded import audited_visits
from monai_psscreen.service.graded_files import DATASETS, VISITS, write_dataset, write_graded_visits
from monai_psscreen.service.monthly import write_monthly_page
from monai_psscreen.service.record import GRADED, MONTHLY, Record
from monai_psscreen.service.verdicts import import_verdicts


def verdicts(*, file: Path, state: Path, grader: str, date: str) -> None:
    with Record(state) as record, FileLock(state / "verdicts.lock"):
        new = import_verdicts(record, file, grader=grader, date=date)
        visits = audited_visits(record)
        write_graded_visits(record, visits)
        overruled = [visit.verdict for visit in visits if visit.overrules]
        print(
            f"Imported {new} new verdict(s). {sum(bool(visit.verdict) for visit in visits)} of {len(visits)} audited "
            f"visit(s) are graded. In all, graders referred {overruled.count(REFER)} that the model cleared, and "
            f"cleared {len(overruled) - overruled.count(REFER)} that it referred. {state / GRADED / VISITS} names them."
        )
        why_not = write_dataset(record, visits)
        print(f"There is no dataset yet: {why_not}." if why_not else f"The dataset is {state / GRADED / DATASETS}.")
        write_monthly_page(record)
        print(f"The monthly review is {state / MONTHLY}.")
