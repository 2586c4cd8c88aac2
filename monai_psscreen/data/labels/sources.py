"""Joining one folder of photos with its rows of labels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

import regex

from monai_psscreen.data.filing.dicom_ids import DicomIds, read_dicom_ids
from monai_psscreen.data.filing.folders import PhotoIndex, is_photo, may_be_photo, resembling, walk
from monai_psscreen.data.filing.patients import why_no_id
from monai_psscreen.data.labels.annotations import Annotations
from monai_psscreen.data.labels.cells import read_split
from monai_psscreen.data.labels.corrections import Corrections
from monai_psscreen.data.labels.datasets_file import DatasetSpec, read_weight
from monai_psscreen.data.labels.label_columns import LabelColumns
from monai_psscreen.data.labels.records import Findings, Record
from monai_psscreen.data.tables.reading import Row, Table, read_table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.inputs import NamePattern
from monai_psscreen.utils.text import fold, fold_identifier, fold_value

# Columns that a photo's file supplies, unless the table has one of that name.
FOLDER, DICOM, LATERALITY, SEX, AGE = _FILE_COLUMNS = "folder", "dicom", "laterality", "sex", "age"
# A layout leaves a row out by putting the reason in this column.
LEFT_OUT = "(left out)"
_CONVERT = "Convert photos in a format that is not supported to JPEG or PNG"


@dataclass(frozen=True)
class Source:
    """A dataset, or one part of a public one. A layout may bring a table that it has read in its own way.

    Args:
        without: the subfolders that a layout knows to hold none of the dataset's photos.
    """

    spec: DatasetSpec
    table: Table | None = None
    without: tuple[Path, ...] = ()


class SourceReader:
    """Turn a source into records. Faults go to ``findings``; one that leaves nothing to read raises InputError."""

    def __init__(self, source: Source, tasks: Tasks, findings: Findings, corrections: Corrections) -> None:
        self.spec = spec = source.spec
        self.findings = findings
        self.folder = Path(spec.images or "")
        sidecar_folders = [part.folder for part in (spec.masks, spec.boxes) if part and part.folder]
        self.index = PhotoIndex.of_folder(self.folder, without=[*sidecar_folders, *source.without])
        passed_over = sum(is_photo(folder / name) for folder in source.without for name in walk(folder))
        if passed_over:
            findings.left_out["outside the dataset's photo folders"] += passed_over
        self.annotations = Annotations(spec, self.index.names, findings)
        self.label_columns = LabelColumns(spec, tasks, findings, corrections)
        self.corrected = corrections.match(self.index)
        self.name_pattern = NamePattern(spec.from_name, "from_name") if spec.from_name else None
        self.renamings = {NamePattern(pattern, "image_names"): name for pattern, name in spec.image_names.items()}
        self.fixed_split = read_split(spec.split or "")
        self.excluded_values: dict[str, set[str]] = defaultdict(set)
        by_column = [pair for entry in spec.exclude if isinstance(entry, dict) for pair in entry.items()]
        for column, values in by_column:
            self.excluded_values[column].update(map(fold_value, values))
        self.excluded_names = {cell: self.index.find(cell) for cell in spec.exclude if isinstance(cell, str)}
        self.unused_excludes = {cell for cell, found in self.excluded_names.items() if not found}
        self.unused_excludes |= {
            f"{column}: {value}" for column, values in self.excluded_values.items() for value in values
        }

        used = [column for label in spec.labels.values() for column in label.column] + spec.subgroups
        used += self.excluded_values
        used += [column for column in (spec.patient, spec.weight, None if self.fixed_split else spec.split) if column]
        used += [column for detail, column in spec.detail_columns.items() if column != detail]
        used += self.annotations.columns
        groups = {fold(group): group for group in spec.from_name.groupindex} if spec.from_name else {}
        self.name_columns = {column: groups[fold(column)] for column in used if fold(column) in groups}
        used = [column for column in used if column not in self.name_columns]
        self.file_columns = [column for column in used if fold(column) in _FILE_COLUMNS]
        self.table_columns = [column for column in used if column not in self.file_columns]
        self.table = source.table
        if self.table is None and spec.table:
            self.table = read_table(
                spec.table,
                spec.image + self.table_columns,
                optional=[*self.file_columns, *self.name_columns, *spec.detail_columns.values()],
                sheet=spec.sheet,
                encoding=spec.encoding,
            )
        if self.renamings and self.table is None:
            raise InputError("image_names: turns a table's cells into file names. Give a table:, or remove it.")
        first_rows = self.table.rows[:1] if self.table else [Row(0, {})]
        if any(column not in row.cells for row in first_rows for column in self.table_columns):
            raise InputError(
                f"nothing supplies the column(s) {first_few(self.table_columns)}. "
                "Give a table:, or a named group in from_name:, or use folder."
            )
        if not self.index.names:
            others = f", only {first_few(self.index.others)}. {_CONVERT}" if self.index.others else ""
            raise InputError(f"the photo folder {self.folder} holds no photos{others}.")

    @cached_property
    def dicom_ids(self) -> dict[str, DicomIds]:
        return read_dicom_ids(self.folder, self.index.names)

    def records(self) -> list[Record]:
        excluded = {name for found in self.excluded_names.values() for name in found}
        unlisted = set(self.index.names)
        records, missing = [], []

        # A name such as image.jpg may stand in every row, and match every photo.
        @cache
        def look_up(cell: str) -> tuple[list[str], bool]:
            found = self.index.find(self._file_name(cell), beside=self.table.path.parent) if self.table else [cell]
            unlisted.difference_update(found)
            return found, cell in self.excluded_names or not excluded.isdisjoint(found)

        for row, eye, cell, where in self._entries():
            found, is_excluded = look_up(cell)
            cells = dict(row.cells)
            if is_excluded:
                self.findings.left_out["excluded by name"] += 1
                self.unused_excludes.discard(cell)
            elif not self._kept(cells):
                continue
            elif not found:
                missing.append((self._file_name(cell), where))
            elif len(found) > 1:
                message = "a name matches several files. Write its folder and extension, or ./ for the top folder"
                self.findings.add("ambiguous_image", message, f"{where}: {cell!r} matches {first_few(found)}", cell)
            else:
                named = self._add_path_columns(cells, found[0], where)
                if named and self._kept(cells):
                    records.append(self._record(found[0], cells, eye, where))
        self._review_missing(missing, unlisted)
        if not self.spec.layout:
            for name in sorted(self.corrected & unlisted - excluded):
                unlisted.remove(name)
                records += self._without_row(name)
        for entry in sorted(self.unused_excludes):
            self.findings.add("unused_exclude", "exclude: matches nothing", entry, is_error=False)
        self.annotations.review(records)
        self.label_columns.review(self.table.path.name if self.table else self.folder.name)
        if self.table:
            self._review_table(self.table, unlisted)
        else:
            self._review_folder()
        return records

    def _file_name(self, cell: str) -> str:
        for pattern, name in self.renamings.items():
            match = pattern.search(cell)
            if match:
                try:
                    return match.expand(name)
                except (IndexError, regex.error) as error:
                    raise InputError(f"image_names: {name} cannot be filled in from its pattern ({error}).") from error
        return cell

    def _without_row(self, name: str) -> list[Record]:
        """A photo that only the corrections name. It cannot do without a patient or a split that the table gives."""
        spec = self.spec
        if len(spec.image) > 1 or not {spec.patient, spec.split, spec.weight}.isdisjoint(self.table_columns):
            message = "corrections: photos have no row in the table to give their patient, split or weight. Add one"
            self.findings.add("bad_correction", message, name, name)
            return []
        cells = {column: "" for column in spec.subgroups + self.annotations.columns if column in self.table_columns}
        if not self.dicom_ids:
            cells |= {column: "" for column in spec.subgroups if fold(column) in (SEX, AGE)}
        return [self._record(name, cells, 0, name)] if self._add_path_columns(cells, name, name) else []

    def _entries(self) -> Iterator[tuple[Row, int, str, str]]:
        if self.table is None:
            yield from ((Row(0, {}), 0, name, name) for name in self.index.names)
            return
        for row in self.table.rows:
            for eye, column in enumerate(self.spec.image):
                labelled = any(row.cells.get(label.column[eye]) for label in self.spec.labels.values())
                has_other_eye = any(row.cells[other] for other in self.spec.image)
                if row.cells[column] or (labelled and not has_other_eye):
                    yield row, eye, row.cells[column], f"{self.table.path.name}, row {row.number}"
                else:
                    self.findings.left_out["no photo name"] += 1

    def _kept(self, cells: dict[str, str]) -> bool:
        if LEFT_OUT in cells:
            self.findings.left_out[cells[LEFT_OUT]] += 1
            return False
        for column, values in self.excluded_values.items():
            if column in cells and fold_value(cells[column]) in values:
                self.findings.left_out[f"excluded: {column} is {fold_value(cells[column]) or 'empty'}"] += 1
                self.unused_excludes.discard(f"{column}: {fold_value(cells[column])}")
                return False
        return True

    def _review_missing(self, missing: list[tuple[str, str]], unlisted: set[str]) -> None:
        """Report the rows that found no photo, given as their names and places. Photos without a row may be theirs."""
        if not missing:
            return
        skip = self.spec.missing_images == "skip"
        similar = resembling({cell for cell, _ in missing}, unlisted)
        if any(similar.values()) or len(unlisted) == len(self.index.names):
            message = (
                f"the table's names differ from the files' in {self.folder}. Correct them; or, if they differ by a "
                r"pattern, declare it, as in image_names: {'#(\d+)': 'RET\1OD'}, which reads #002 as RET002OD"
            )
        else:
            message = f"photos are missing from {self.folder}. Correct the names"
            message += ", or, if the photos are really gone, set missing_images: skip"
        for cell, where in missing:
            unsupported = self.index.unsupported(cell)
            if skip:
                self.findings.left_out["unsupported format" if unsupported else "missing photo"] += 1
            if unsupported:
                fault = f"files are there, but {'left out' if skip else 'not readable'}. {_CONVERT}"
                self.findings.add("unreadable_image", fault, f"{where}: {unsupported[0]}", cell, is_error=not skip)
            elif not skip:
                hint = f" (is it {first_few(similar[cell], separator=' or ')}?)" if similar[cell] else ""
                self.findings.add("missing_image", message, f"{where}: {cell!r}{hint}", cell)

    def _add_path_columns(self, cells: dict[str, str], name: str, where: str) -> bool:
        for column in self.file_columns:
            if column not in cells:
                cells[column] = self._file_cell(fold(column), name)
        if self.spec.from_name is None or self.name_pattern is None:
            return True
        match = self.name_pattern.search(PurePosixPath(name).name)
        if match is None:
            message = f"from_name: {self.spec.from_name.pattern} does not match. Correct it, or exclude: the photos"
            self.findings.add("unmatched_name", message, name, name)
            return False
        for column, group in self.name_columns.items():
            if column in cells and fold_value(cells[column]) != fold_value(match[group] or ""):
                message = f"the table and from_name: disagree on {column}. Rename the group, or correct the table"
                self.findings.add("contradiction", message, where, name)
            cells[column] = match[group] or ""
        for detail, column in self.spec.detail_columns.items():
            cells.setdefault(column, match.groupdict().get(detail) or "")
        return True

    def _file_cell(self, column: str, name: str) -> str:
        if column == FOLDER:
            return PurePosixPath(name).parent.name or self.folder.resolve().name
        ids = self.dicom_ids.get(name, DicomIds())
        if column != DICOM and not self.dicom_ids:
            raise InputError(f"nothing supplies the column {column}: the table lacks it, and no photo is DICOM.")
        return {DICOM: ids.patient, LATERALITY: ids.eye, SEX: ids.sex, AGE: ids.age}[column]

    def _record(self, name: str, cells: dict[str, str], eye: int, where: str) -> Record:
        spec = self.spec
        record = Record(
            dataset=spec.name,
            name=name,
            path=self.folder / name,
            labels={},
            subgroups={column: cells[column] for column in spec.subgroups},
            details={detail: cells[column] for detail, column in spec.detail_columns.items() if cells.get(column)},
        )
        if spec.weight:
            try:
                record.weight = read_weight(cells[spec.weight])
            except ValueError as error:
                self.findings.add("bad_weight", f"{spec.weight}: {error}", f"{where}: {cells[spec.weight]!r}", name)
        self.label_columns.attach(record, cells, eye, where)
        if spec.patient:
            record.patient = fold_identifier(cells[spec.patient]) or None
            reason = why_no_id(cells[spec.patient])
            if record.patient is None and fold(spec.patient) == DICOM:
                message = "photos have no usable DICOM PatientID. Give their patients in a table, or exclude: them"
                self.findings.add("missing_patient", message, where, name)
            elif record.patient is None:
                message = f"the patient column {spec.patient} is empty. Fill it"
                self.findings.add("missing_patient", message, where, name)
            elif reason:
                message = f"all photos of {cells[spec.patient]!r} count as one patient's, but {reason}"
                self.findings.add("doubtful_patient", message, where, name, is_error=False)
        elif len(spec.image) > 1:
            record.patient = next(fold(cells[column]) for column in spec.image if cells[column])
        if len(spec.image) > 1:
            record.eye = spec.image[eye]
        elif fold(spec.patient or "") == DICOM:
            record.eye = self._file_cell(LATERALITY, name) if name in self.dicom_ids else ""
        if spec.split:
            record.split = self.fixed_split or read_split(cells[spec.split]) or ""
            if not record.split:
                message = f"{spec.split} is {cells[spec.split]!r}: expected train, valid or test"
                self.findings.add("bad_split", message, where, name)
        self.annotations.attach(record, cells, where)
        return record

    def _review_folder(self) -> None:
        """Without a table, every file that is not read is reported, since it may be a photo."""
        for name in self.index.others:
            self.findings.left_out["file that is not a photo"] += 1
            if may_be_photo(name) and not self.spec.layout:
                self.findings.add("unreadable_image", f"files are left out. {_CONVERT}", name, name, is_error=False)

    def _review_table(self, table: Table, unlisted: set[str]) -> None:
        for number in table.rows_hiding(lambda field: not unlisted.isdisjoint(self.index.find(field))):
            message = "a stray quote has swallowed the rows after it. Remove the quote"
            self.findings.add("unreadable_dataset", message, f"{table.path.name}, row {number}")
        if not self.spec.layout:
            message = f"{len(unlisted)} photo(s) in {self.folder} have no row in {table.path.name}, and are not used"
            for name in sorted(unlisted):
                self.findings.add("unlisted_image", message, name, name, is_error=False)
