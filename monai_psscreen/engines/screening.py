"""What a screening run has to do: its files, with their patients, boxes and masks."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from monai_psscreen.data.boxes import boxes_from_folder, boxes_from_table
from monai_psscreen.data.folder_dataset import OK, file_stamp
from monai_psscreen.data.folders import PhotoIndex, is_photo, walk
from monai_psscreen.data.patients import patients_from_names, patients_from_table
from monai_psscreen.data.tables import read_table
from monai_psscreen.decisions import Decisions
from monai_psscreen.engines.journal import Journal
from monai_psscreen.engines.mask_files import MASKS, name_masks
from monai_psscreen.errors import InputError
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.masks import is_predicted_mask
from monai_psscreen.transforms.preparation import Region

__all__ = ["ScreeningPlan"]

logger = logging.getLogger(__name__)

PREDICTIONS, PATIENTS, REPORT = "predictions.csv", "patients.csv", "report.html"


def list_files(folder: Path, *, output_dir: Path | None = None) -> list[str]:
    """Every file that gets a row. Earlier results inside the folder do not."""
    names = list(walk(folder))
    if output_dir is not None and output_dir.resolve().is_relative_to(folder.resolve()):
        within = output_dir.resolve().relative_to(folder.resolve())
        own = {(within / name).as_posix() for name in (PREDICTIONS, PATIENTS, REPORT)}
        own |= {
            name for name in names if Path(name).is_relative_to(within / MASKS) and is_predicted_mask(folder / name)
        }
        names = [
            name
            for name in names
            if name not in own and not (name.endswith(".partial") and Path(name).parent == within)
        ]
    if not any(is_photo(folder / name) for name in names):
        raise InputError(
            f"The folder {folder} holds no photos" + (f", only {len(names)} other file(s)." if names else ".")
        )
    return names


class ScreeningPlan:
    """The model, files and patients of a screening run. Nothing is read until the run needs it."""

    def __init__(self, settings: InferenceSettings) -> None:
        self.settings = settings
        self.model = StoredModel(settings.bundle_root)
        self._boxes: dict[str, Region | None] = {}
        self._masks: dict[str, str] = {}

    @cached_property
    def _photos(self) -> PhotoIndex:
        folder = self.settings.dataset_dir
        return PhotoIndex(folder, [name for name in self._names if is_photo(folder / name)])

    def _find_boxes(self) -> dict[str, Region | None]:
        settings = self.settings
        if settings.boxes is None:
            if self.model._info.origin.get("boxes"):
                logger.warning("The model was trained on boxes. Unless these photos are cropped alike, give --boxes.")
            return {}
        if settings.boxes.is_dir():
            return boxes_from_folder(self._photos.names, settings.boxes, settings.box_class)
        image, columns = settings.image_column[0], settings.box_columns
        table = read_table(
            settings.boxes, [image, *columns], sheet=settings.table_sheet, encoding=settings.table_encoding
        )
        return boxes_from_table(self._photos, table, image=image, columns=columns)

    @cached_property
    def _decisions(self) -> Decisions:
        return self.model._info.with_rule(self.settings.referral, self.model.tasks)

    @cached_property
    def _journal(self) -> Journal:
        settings = self.settings
        facts = (
            self.model._info.weights_sha256,
            settings.dataset_dir.resolve(),
            settings.runtime,
            settings.report,
            self._boxes,
        )
        return Journal(settings.output_dir, hashlib.sha256(ascii(facts).encode()).hexdigest()[:12])

    def _find_patients(self, names: list[str]) -> dict[str, str] | None:
        settings = self.settings
        if settings.patient_from_name and settings.patient_table:
            raise InputError("Give patient_from_name or patient_table, not both.")
        if settings.patient_from_name:
            return patients_from_names(names, settings.patient_from_name)
        if not settings.patient_table:
            return None
        if settings.patient_table.resolve() == (settings.output_dir / PATIENTS).resolve():
            raise InputError(f"The results would replace {settings.patient_table}. Choose another --output_dir.")
        return patients_from_table(
            self._photos,
            settings.patient_table,
            images=settings.image_column,
            patient=settings.patient_column,
            sheet=settings.table_sheet,
            encoding=settings.table_encoding,
        )

    def _open(self, chosen: Sequence[str]) -> list[str]:
        """Check all that can be checked before scoring, and return the files that still need it."""
        settings = self.settings
        rule = self._decisions.rule(self.model.tasks)
        self._names = list(map(str, chosen)) or list_files(settings.dataset_dir, output_dir=settings.output_dir)
        self._boxes = self._find_boxes()
        if self.model.structures:
            self._masks = name_masks(self._names, settings.output_dir)
        self._patients = self._find_patients(self._names)
        if self._patients is not None:
            logger.info("Referring from: %s.", ", ".join(f"{task} {grade}" for task, grade in rule.items()))
        if not settings.resume:
            self._journal.discard()
        done = {
            name
            for name, outcome in self._journal.read().items()
            if outcome.status == OK
            and outcome.stamp == file_stamp(settings.dataset_dir / name)
            and (name not in self._masks or (settings.output_dir / self._masks[name]).is_file())
        }
        remaining = [name for name in self._names if name not in done]
        if done:
            logger.info(
                "Continuing: %d of %d files are already scored.", len(self._names) - len(remaining), len(self._names)
            )
        return remaining
