"""What a screening run has to do: its files, with their patients, boxes and masks."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from monai_psscreen.data.filing.dicom_ids import read_dicom_ids
from monai_psscreen.data.filing.folders import PhotoIndex, is_photo, walk, without_suffix
from monai_psscreen.data.filing.patients import DATE, EYE, VISIT, patients_from_names, patients_from_table
from monai_psscreen.data.filing.roster import Roster, make_roster, patients_from_dicom
from monai_psscreen.data.folder_dataset import OK, file_stamp
from monai_psscreen.data.labels.sidecars import boxes_from_folder, boxes_from_table
from monai_psscreen.data.tables.reading import read_table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.masks import is_predicted_mask
from monai_psscreen.transforms.preparation import DISC, BoxChoice
from monai_psscreen.utils.results import EARLIER
from monai_psscreen.utils.text import fold
from monai_psscreen.workflows.journal import Journal
from monai_psscreen.workflows.kept import KeptPhotos

logger = logging.getLogger(__name__)

PREDICTIONS, PATIENTS, SUMMARY, REPORT = "predictions.csv", "patients.csv", "summary.json", "report.html"
MASKS = "masks"

Boxes = Mapping[str, BoxChoice | None]


@dataclass(frozen=True, kw_only=True)
class ScreeningJob:
    """The checked inputs of a run.

    Args:
        decisions: the model's thresholds, with the referral rule in use.
        names: every file that gets a row, as a path within the folder.
        masks: the path of each file's mask within the output folder, for a model that segments.
        roster: the files' patients, visits and eyes.
        journal: the rows so far.
        kept: what scoring has left for the report.
    """

    settings: InferenceSettings
    model: StoredModel
    decisions: Decisions
    names: list[str]
    boxes: Boxes
    masks: dict[str, str]
    roster: Roster
    journal: Journal
    kept: KeptPhotos = field(default_factory=KeptPhotos)

    def remaining(self) -> list[str]:
        """The files that an interrupted run has not scored as they are now."""
        settings = self.settings
        if not settings.resume:
            self.journal.discard()
        done = {
            name
            for name, result in self.journal.read().items()
            if result.status == OK
            and result.stamp == file_stamp(settings.dataset_dir / name)
            and (name not in self.masks or (self.journal.staging / self.masks[name]).is_file())
        }
        remaining = [name for name in self.names if name not in done]
        if done:
            logger.info(
                "Continuing: %d of %d files are already scored.", len(self.names) - len(remaining), len(self.names)
            )
        return remaining


def open_screening(settings: InferenceSettings, chosen: Sequence[str] = ()) -> ScreeningJob:
    """Check all that can be checked before scoring.

    Args:
        chosen: paths within the folder; by default every file.
    """
    model = StoredModel(settings.bundle_root)
    decisions = model.decisions.with_rule(settings.referral, model.tasks)
    names = list(map(str, chosen)) or list_files(settings.dataset_dir, output_dir=settings.output_dir)
    boxes = find_boxes(settings, names)
    warn_of_misuse(model, boxes)
    if settings.patient_table and settings.patient_table.resolve() == (settings.output_dir / PATIENTS).resolve():
        raise InputError(f"The results would replace {settings.patient_table}. Choose another --output_dir.")
    roster = find_roster(settings, names)
    if roster.visits:
        logger.info("Refers: %s.", decisions.rule_in_words(model.tasks))
    facts = (
        Journal.VERSION,
        model.info.weights_sha256,
        settings.dataset_dir.resolve(),
        settings.runtime,
        settings.report,
        boxes,
    )
    return ScreeningJob(
        settings=settings,
        model=model,
        decisions=decisions,
        names=names,
        boxes=boxes,
        masks=_name_masks(names, settings.output_dir) if model.structures else {},
        roster=roster,
        journal=Journal(settings.output_dir, hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]),
    )


def list_files(folder: Path, *, output_dir: Path | None = None) -> list[str]:
    """Every file that gets a row. Earlier results inside the folder do not."""
    names = list(walk(folder))
    if output_dir is not None and output_dir.resolve().is_relative_to(folder.resolve()):
        within = output_dir.resolve().relative_to(folder.resolve())
        own = {(within / name).as_posix() for name in (PREDICTIONS, PATIENTS, SUMMARY, REPORT)}
        own |= {
            name for name in names if Path(name).is_relative_to(within / MASKS) and is_predicted_mask(folder / name)
        }
        prefix = "" if within == Path() else f"{within.as_posix()}/"
        unfinished_or_earlier = re.compile(rf"{re.escape(prefix)}([^/]+\.partial(/.*)?|{EARLIER}/.*)", re.DOTALL)
        names = [name for name in names if name not in own and not unfinished_or_earlier.fullmatch(name)]
    if not any(is_photo(folder / name) for name in names):
        raise InputError(
            f"The folder {folder} holds no photos" + (f", only {len(names)} other file(s)." if names else ".")
        )
    return names


def warn_of_misuse(model: StoredModel, boxes: Boxes) -> None:
    if model.info.origin.boxes and not boxes:
        logger.warning("The model was trained on boxes. Unless these photos are cropped alike, give boxes.")
    untaught = model.info.untaught_tasks()
    if untaught:
        logger.warning("No training photo was labelled for %s, so those results mean nothing.", ", ".join(untaught))


def find_boxes(settings: InferenceSettings, names: Sequence[str]) -> Boxes:
    if settings.boxes is None:
        return {}
    if str(settings.boxes) == DISC:
        return dict.fromkeys(names, DISC)
    photos = PhotoIndex.of_files(settings.dataset_dir, names)
    if settings.boxes.is_dir():
        return boxes_from_folder(photos.names, settings.boxes, settings.box_class)
    image, columns = settings.image_column[0], settings.box_columns
    table = read_table(settings.boxes, [image, *columns], sheet=settings.table_sheet, encoding=settings.table_encoding)
    return boxes_from_table(photos, table, image=image, columns=columns)


def find_roster(settings: InferenceSettings, names: Sequence[str]) -> Roster:
    if settings.patient_from_name and settings.patient_table:
        raise InputError("Give patient_from_name or patient_table, not both.")
    headers = read_dicom_ids(settings.dataset_dir, names)
    if settings.patient_from_name:
        patients = patients_from_names(names, settings.patient_from_name)
    elif settings.patient_table:
        patients = patients_from_table(
            PhotoIndex.of_files(settings.dataset_dir, names),
            settings.patient_table,
            images=settings.image_column,
            patient=settings.patient_column,
            details={VISIT: settings.visit_column, DATE: settings.date_column, EYE: settings.eye_column},
            sheet=settings.table_sheet,
            encoding=settings.table_encoding,
        )
    elif settings.patient_from_dicom:
        patients = patients_from_dicom(headers, visit=settings.dicom_visit)
    else:
        patients = {}
    return make_roster(names, headers, patients)


def _name_masks(names: Sequence[str], output_dir: Path) -> dict[str, str]:
    """Each file's mask, as a path within ``output_dir``. It has the photo's stem, unless another photo does too."""
    stems = Counter(fold(without_suffix(name)) for name in names)
    masks = {
        name: f"{MASKS}/{without_suffix(name) if stems[fold(without_suffix(name))] == 1 else name}.png"
        for name in names
    }
    outside = [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]
    if outside:
        raise InputError(
            f"Masks are named as their photos, so give these as paths within the folder: {first_few(outside)}."
        )
    paths = (output_dir / mask for mask in masks.values())
    foreign = [path for path in paths if path.exists() and not is_predicted_mask(path)]
    if foreign:
        raise InputError(f"The results would replace {first_few(foreign)}. Choose another --output_dir.")
    return masks
