"""Giving each record of a dataset its mask and its box, and checking the masks."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from monai_psscreen.data.labels.datasets_file import DatasetSpec
from monai_psscreen.data.labels.records import Findings, MaskFile, Problem, Record
from monai_psscreen.data.labels.sidecars import Sidecars, read_corners, read_yolo
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.transforms.preparation import DISC
from monai_psscreen.transforms.readers.reading import PhotoError, read_reduced
from monai_psscreen.utils.threads import map_in_threads


class Annotations:
    """A dataset's masks and boxes, either of which any photo may lack. Faults go to ``findings``.

    Attributes:
        columns: those of the table that hold a box.
    """

    def __init__(self, spec: DatasetSpec, photos: Sequence[str], findings: Findings) -> None:
        self._spec = spec
        self._findings = findings
        self._masks = Sidecars(spec.masks.folder, photos) if spec.masks else None
        self._yolo = Sidecars(spec.boxes.folder, photos, suffix=".txt") if spec.boxes and spec.boxes.folder else None
        self.columns = (spec.boxes and spec.boxes.columns) or []
        if spec.masks and spec.images and spec.masks.folder.resolve() == spec.images.resolve():
            raise InputError("masks: names the photo folder. Keep the masks in a folder of their own.")

    def attach(self, record: Record, cells: Mapping[str, str], where: str) -> None:
        try:
            mask_path = self._masks.find(record.name) if self._masks else None
            if mask_path and self._spec.masks:
                record.mask = MaskFile(mask_path, self._spec.masks.values)
        except InputError as error:
            self._findings.add("bad_mask", str(error), image=record.name)
        try:
            box_path = self._yolo.find(record.name) if self._yolo else None
            if box_path and self._spec.boxes:
                record.box = read_yolo(box_path, self._spec.boxes.wanted)
            elif self.columns:
                record.box = read_corners([cells[column] for column in self.columns])
            elif self._spec.boxes and self._spec.boxes.around:
                record.box = DISC
        except InputError as error:
            self._findings.add("bad_box", str(error), where if self.columns else "", record.name)

    def review(self, records: Sequence[Record]) -> None:
        """Warn of masks without a photo or a known format, and of photos without a box."""
        if self._masks:
            self._review_masks(self._masks)
        if self._spec.boxes:
            unboxed = [record.name for record in records if record.box is None]
            for name in unboxed:
                message = f"{len(unboxed)} photo(s) have no box, and are used whole"
                self._findings.add("no_box", message, name, name, is_error=False)

    def _review_masks(self, masks: Sidecars) -> None:
        strays, unsupported = masks.strays(), masks.unsupported()
        # A public dataset's parts share one folder of masks, so each part would find the others' masks stray.
        if strays and not self._spec.layout:
            message = (
                f"{len(strays)} mask(s) in {masks.folder} have no photo with the same stem, and are not used: "
                f"{first_few(strays)}. Name each as its photo"
            )
            self._findings.add("unmatched_mask", message, is_error=strays == masks.names)
        if unsupported:
            message = f"masks are in a format that is not supported: {first_few(unsupported)}. Convert them to PNG"
            self._findings.add("bad_mask", message, is_error=not masks.names)
        elif not masks.names:
            self._findings.add("bad_mask", f"{masks.folder} holds no masks. Check folder:", is_error=False)


def mask_problems(records: Sequence[Record]) -> Iterator[Problem]:
    """Decode every mask. A photo that cannot be read is reported elsewhere."""

    def problem(record: Record) -> Problem | None:
        try:
            size = read_reduced(record.path, min_side=1)[1]
        except PhotoError:
            return None
        try:
            if record.mask:
                record.mask.read([], size)
        except PhotoError as error:
            return Problem(kind="bad_mask", message=f"{record.dataset}: {error}.", images=(record.name,))
        return None

    return filter(None, map_in_threads(problem, [record for record in records if record.mask]))


def refuse_bad_masks(records: Sequence[Record]) -> None:
    faults = [problem.message for problem in mask_problems(records)]
    if faults:
        raise InputError(f"{len(faults)} mask(s) cannot be used:\n- " + first_few(faults, most=20, separator="\n- "))


def keep_masks(records: Sequence[Record], count: int, *, seed: int) -> None:
    """Take the mask from all but ``count`` of the training and validation photos. Test photos keep theirs."""
    masked = [record for record in records if record.mask and record.split != "test"]
    masked.sort(key=lambda record: hashlib.sha256(f"{seed} {record.fingerprint}".encode()).digest())
    for record in masked[count:]:
        record.mask = None
