"""The folders under ``runs/``, and the record of which photos a model has seen."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai_psscreen.data import Record
from monai_psscreen.data.labels.duplicates import alike, exclude_advice
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.settings import RunSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.files import write_text
from monai_psscreen.utils.results import list_runs

logger = logging.getLogger(__name__)

FINGERPRINTS = "trained_on.txt"
SETTINGS = "settings.json"
WIRING = "wiring.json"
# The version of a run's settings.json. A run of version 1 normalises photos with ImageNet's statistics whatever its
# backbone, and trains every task when it fine-tunes. It has to go on doing both when it resumes.
RUN_VERSION = 2
# A line of FINGERPRINTS is a file's SHA-256, the start of one, or a sketch.
_SHORT, _SKETCH = 16, "~"
_LINE = re.compile(r"[0-9a-f]{64}|[0-9a-f]{16}|~[0-9a-f]{128}")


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


def own_cache(model: StoredModel) -> Path | None:
    """The cache that training has left in the model's bundle, if any."""
    folder = model.bundle_root / "cache"
    return folder if folder.is_dir() else None


def hashes_of(records: Iterable[Record]) -> set[str]:
    """The lines by which a record of training photos knows these: their files' hashes, and their sketches."""
    return {line for record in records for line in (record.fingerprint, *(_SKETCH + s.hex() for s in record.sketches))}


def seen_fingerprints(model: StoredModel) -> set[str] | None:
    """The record of the photos that a model trained on; None if it has neither its run nor a shared record."""
    run = model.info.origin.run
    of_run = model.bundle_root / "runs" / str(run) / FINGERPRINTS
    if run and of_run.is_file():
        return read_record(of_run)
    shared = model.weights_path.with_name(FINGERPRINTS)
    # The bundle's model may have been replaced since it was shared.
    if shared.is_file() and shared.read_bytes().startswith(_heading(model).encode()):
        return read_record(shared)
    return None


def read_record(path: Path) -> set[str]:
    lines = path.read_text("ascii", errors="replace").splitlines()
    hashes = {line for line in lines if line and not line.startswith("#")}
    if not all(map(_LINE.fullmatch, hashes)):
        raise InputError(f"{path} is damaged. Copy it again, or delete it to go on without checking for its photos.")
    return hashes


def share_record(hashes: set[str] | None, model: StoredModel, *, folder: Path | None = None) -> None:
    """Store a record beside a model's weights, or in ``folder``, in a form that may be published.

    It is sorted, so it does not tell which photos belong together, and it holds only the start of each file's hash.
    """
    if hashes is not None:
        lines = sorted(line if line.startswith(_SKETCH) else line[:_SHORT] for line in hashes)
        write_text((folder or model.weights_path.parent) / FINGERPRINTS, "\n".join([_heading(model), *lines, ""]))


def _heading(model: StoredModel) -> str:
    return f"# The training photos of the weights {model.info.weights_sha256}"


def refuse_seen(model: StoredModel, records: Sequence[Record], *, allowed: bool, flag: str) -> int | None:
    """Return how many of the photos the model trained on, copies included, if that is known and allowed."""
    hashes = seen_fingerprints(model)
    seen = _among(records, hashes or set())
    message = f"The model was trained on {len(seen)} of these {len(records)} photos, or on copies of them "
    message += f"({first_few(seen)}), so its figures will be too good."
    if seen and not allowed:
        raise InputError(f"{message} Pass {flag} to go on anyway, or leave them out:{exclude_advice(seen, records)}")
    if seen:
        logger.warning("%s", message)
    elif hashes is None or model.info.origin.unrecorded_photos:
        logger.warning("This bundle has no full record of the training photos, so an overlap cannot be ruled out.")
        return None
    return len(seen)


def _among(records: Sequence[Record], hashes: set[str]) -> list[Record]:
    files = {line[:_SHORT] for line in hashes}
    sketches = [[bytes.fromhex(line[1:])] for line in sorted(hashes) if line.startswith(_SKETCH)]
    groups = alike([*(r.sketches for r in records), *sketches], [r.unit for r in records] + [None] * len(sketches))
    trained = set(groups[len(records) :])
    return [r for r, group in zip(records, groups, strict=False) if group in trained or r.fingerprint[:_SHORT] in files]
