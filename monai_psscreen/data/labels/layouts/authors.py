"""The PSScreen authors' own tables, coded 1 present, 0 absent, -1 unknown."""

from pathlib import Path
from typing import Any, NamedTuple

from monai_psscreen.data.filing.folders import PhotoIndex, without_suffix
from monai_psscreen.data.labels.cells import SPLITS
from monai_psscreen.data.labels.datasets_file import DatasetSpec
from monai_psscreen.data.labels.layouts.download import GRADES, Download
from monai_psscreen.data.labels.layouts.odir import three_classes
from monai_psscreen.data.labels.sources import LEFT_OUT, Source
from monai_psscreen.data.tables.reading import Row, Table, read_table
from monai_psscreen.errors import InputError
from monai_psscreen.utils.text import fold, fold_value

_LETTERS = {
    "N": "normal",
    "G": "glaucoma",
    "C": "cataract",
    "A": "amd",
    "H": "hypertensive_retinopathy",
    "M": "pathologic_myopia",
    "D": "diabetic_retinopathy",
}
_ONE_HOT_GRADES = ["No_DR", "mild_DR", "moderate_DR", "severe_DR", "Proliferative_DR"]


class _Dataset(NamedTuple):
    prefix: str
    letters: str  # The dataset itself labels these. The other columns hold implied labels, which are never scored.
    group: str


_DATASETS = {
    "ddr": _Dataset("DDR", "D", "meta"),
    "adam": _Dataset("ADAM", "A", "meta"),
    "palm": _Dataset("PALM", "M", "meta"),
    "kaggle_cataract": _Dataset("CAT", "NGC", "meta"),
    "hrdc": _Dataset("HR", "H", "meta"),
    "refuge": _Dataset("REFUGE", "G", "meta"),
    "aptos": _Dataset("APTOS", "D", "unseen"),
    "origa": _Dataset("ORIGA", "G", "unseen"),
    "hpmi": _Dataset("HPMI", "M", "unseen"),
    "rfmid": _Dataset("RFMiD", "NA", "unseen"),
    "odir": _Dataset("ODIR", "NGCAHMD", "odir"),
    "odir200x3": _Dataset("ODIR200x3", "", "odir200x3"),
}
# The datasets that the authors split themselves. For the others they keep the official split.
RESPLIT = ("ddr", "kaggle_cataract", "hrdc")


def _known(name: str) -> str | None:
    return next((key for key, dataset in _DATASETS.items() if fold(name) in (key, fold(dataset.prefix))), None)


def _split_of(table: Path) -> str:
    return next((split for split in SPLITS if table.stem.lower().endswith(f"_{split}set")), "test")


def _tables(folder: Path, name: str) -> list[Path]:
    prefix = _DATASETS[name].prefix.lower()
    stems = [f"{prefix}_{ending}" for ending in ("trainset", "validset", "testset", "dataset")]
    found = {path.stem.lower(): path for path in sorted(folder.rglob("*.csv"))}
    return [found[stem] for stem in stems if stem in found]


def expand(spec: DatasetSpec) -> list[DatasetSpec]:
    if spec.table or spec.subset or _known(spec.name) or not spec.root:
        return [spec]
    found = [name for name in _DATASETS if _tables(spec.root, name)]
    keep_group = "group" in spec.model_fields_set
    groups = {name: spec.group if keep_group else _DATASETS[name].group for name in found}
    return [spec.model_copy(update={"name": name, "group": group}) for name, group in groups.items()] or [spec]


def psscreen(download: Download) -> list[Source]:
    spec = download.spec
    name = _known(spec.table.stem.rpartition("_")[0] if spec.table else spec.subset or spec.name)
    tables = [spec.table] if spec.table else []
    if name and not tables:
        tables = _tables(download.root, name)
    sources = []
    for path in tables:
        images = spec.images or download.find(path.stem.lower())
        if images is None:
            raise InputError(
                f"{download.root} has no photo folder {path.stem} for {path.name}. Name one dataset per entry."
            )
        if name == "odir200x3":
            sources.append(three_classes(download, path, images))
            continue
        letters = _DATASETS[name].letters if name else _LETTERS
        labels: dict[str, Any] = {
            _LETTERS[letter]: {"column": letter, "values": {"-1": "unknown"} | (GRADES if letter == "D" else {})}
            for letter in letters
        }
        sources.append(download.source(images, labels, rows=_read(path), split=_split_of(path)))
    return sources


def _read(path: Path) -> Table:
    """The table with its grade as ``D``, and as ``image`` its first column that is no label. That one's name varies."""
    headings = read_table(path, [*"NGCAHM"]).headings
    image = next((name for name in headings if name not in map(fold, [*_LETTERS, *_ONE_HOT_GRADES])), "image")
    table = read_table(path, [image, *"NGCAHM", *(["D"] if "d" in headings else _ONE_HOT_GRADES)])
    for number, cells in table.rows:
        cells["image"] = cells[image]
        if "D" not in cells:
            codes = [fold_value(cells[column]) for column in _ONE_HOT_GRADES]
            if set(codes) != {"-1"} and sorted(codes) != ["0", "0", "0", "0", "1"]:
                raise InputError(f"{path}, row {number}: expected one DR grade or five times -1, got {codes}.")
            cells["D"] = str(codes.index("1")) if "1" in codes else "-1"
    return table


def with_their_split(source: Source, name: str, folder: Path) -> Source:
    """Keep a download's labels, and take each photo's split from the authors' tables."""
    tables = _tables(folder, name)
    if len(tables) != len(SPLITS):
        raise InputError(f"split_tables: {folder} lacks {_DATASETS[name].prefix}_trainset.csv, _validset or _testset.")
    splits = {without_suffix(fold(row.cells["image"])): _split_of(path) for path in tables for row in _read(path).rows}
    spec, table = source.spec, source.table
    if table is None and spec.table:
        table = read_table(spec.table, [*spec.image, *(label.column[0] for label in spec.labels.values())])
    elif table is None:
        names = PhotoIndex.of_folder(Path(spec.images or ""), without=source.without).names
        table = Table(tables[0], [Row(0, {"image": name}) for name in names])
    for _, cells in table.rows:
        cells["split"] = splits.get(without_suffix(fold(cells[spec.image[0]]).rpartition("/")[2]), "")
        if not cells["split"]:
            cells.setdefault(LEFT_OUT, "not in the authors' split tables")
    return Source(spec.model_copy(update={"split": "split"}), table, source.without)
