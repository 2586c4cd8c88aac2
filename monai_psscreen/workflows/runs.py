"""The folders under ``runs/``, and the record of which photos a model has seen."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_psscreen.data import Record
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.settings import RunSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.results import list_runs

logger = logging.getLogger(__name__)

FINGERPRINTS = "trained_on.txt"
SETTINGS = "settings.json"
WIRING = "wiring.json"
# The version of a run's settings.json. A run of version 1 normalises photos with ImageNet's statistics whatever its
# backbone, and trains every task when it fine-tunes. It has to go on doing both when it resumes.
RUN_VERSION = 2


def latest_run(bundle_root: Path) -> Path | None:
    return next((run for run in reversed(list_runs(bundle_root)) if (run / SETTINGS).is_file()), None)


def read_summary(run: Path) -> dict[str, Any]:
    try:
        return json.loads((run / SETTINGS).read_bytes())
    except ValueError as error:
        raise InputError(
            f"Cannot resume: {run / SETTINGS} is damaged. Leave --resume out to start a new run."
        ) from error


def run_version(settings: RunSettings) -> int:
    """The version of the run that these settings start or resume."""
    run = latest_run(settings.bundle_root) if settings.resume else None
    if run is None:
        return RUN_VERSION
    summary = read_summary(run)
    # Before the number was stored, version 2 differed from version 1 in recording what it had built.
    return summary.get("format_version", 2 if "built" in summary else 1)


def seen_fingerprints(model: StoredModel) -> set[str] | None:
    """The photos that a model trained on; None if its run is not in this bundle."""
    run = model.info.origin.run
    path = model.bundle_root / "runs" / str(run) / FINGERPRINTS
    return set(path.read_text().split()) if run and path.is_file() else None


def refuse_seen(model: StoredModel, records: Sequence[Record], *, allowed: bool, flag: str) -> int | None:
    """Return how many of the photos the model trained on, if that is known and allowed."""
    fingerprints = seen_fingerprints(model)
    seen = [record for record in records if record.fingerprint in (fingerprints or ())]
    message = f"The model was trained on {len(seen)} of these {len(records)} photos ({first_few(seen)}), "
    message += "so its figures will be too good."
    if seen and not allowed:
        raise InputError(f"{message} Name them under exclude:, or pass {flag} to go on anyway.")
    if seen:
        logger.warning("%s", message)
    elif fingerprints is None or model.info.origin.unrecorded_photos:
        logger.warning("This bundle has no full record of the training photos, so an overlap cannot be ruled out.")
        return None
    return len(seen)
