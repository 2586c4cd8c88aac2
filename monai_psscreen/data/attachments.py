"""Giving each record of a dataset its mask and its box."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_psscreen.data.companions import Companions, read_corners, read_yolo
from monai_psscreen.data.datasets_file import DatasetSpec
from monai_psscreen.data.records import Findings, MaskFile, Record
from monai_psscreen.errors import InputError, _some


class Attachments:
    """Either may be missing for any photo. Faults go to ``findings``.

    Attributes:
        columns: those of the table that hold a box.
    """

    def __init__(self, spec: DatasetSpec, photos: Sequence[str], findings: Findings) -> None:
        self._spec = spec
        self._findings = findings
        self._masks = Companions(spec.masks.folder, photos) if spec.masks else None
        self._yolo = Companions(spec.boxes.folder, photos, suffix=".txt") if spec.boxes and spec.boxes.folder else None
        self.columns = (spec.boxes and spec.boxes.columns) or []
        if spec.masks and spec.images and spec.masks.folder.resolve() == spec.images.resolve():
            raise InputError("masks: names the photo folder. Keep the masks in a folder of their own.")

    @staticmethod
    def folders(spec: DatasetSpec) -> list[Path]:
        return [part.folder for part in (spec.masks, spec.boxes) if part and part.folder]

    def attach(self, record: Record, cells: Mapping[str, str], where: str) -> None:
        try:
            if self._masks and self._spec.masks and (path := self._masks.find(record.name)):
                record.mask = MaskFile(path, self._spec.masks.values)
        except InputError as error:
            self._findings.add("bad_mask", str(error), image=record.name)
        try:
            if self._yolo and self._spec.boxes and (path := self._yolo.find(record.name)):
                record.box = read_yolo(path, self._spec.boxes.wanted)
            elif self.columns:
                record.box = read_corners([cells[column] for column in self.columns])
        except InputError as error:
            self._findings.add("bad_box", str(error), where if self.columns else "", record.name)

    def review(self, records: Sequence[Record]) -> None:
        """Warn of masks without a photo, and of photos without a box."""
        # A public dataset's parts share one folder of masks, so each part would find the others' masks stray.
        strays = self._masks.strays() if self._masks and not self._spec.layout else []
        if self._masks and strays:
            message = (
                f"{len(strays)} mask(s) in {self._masks.folder} have no photo with the same stem, and are not used: "
                f"{_some(strays)}. Name each as its photo"
            )
            self._findings.add("unmatched_mask", message, is_error=strays == self._masks.names)
        unboxed = [record for record in records if record.box is None] if self._spec.boxes else []
        for record in unboxed:
            message = f"{len(unboxed)} photo(s) have no box, and are used whole"
            self._findings.add("no_box", message, record.name, record.name, is_error=False)
