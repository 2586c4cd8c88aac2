"""ODIR-5K, labelled per eye from its diagnostic keywords. Its letter columns are per patient, and are not used."""

from pathlib import Path

from monai_psscreen.data.labels.cells import split_terms
from monai_psscreen.data.labels.layouts.download import GRADES, Download
from monai_psscreen.data.labels.sources import LEFT_OUT, Source
from monai_psscreen.data.tables.reading import Row, Table, read_table
from monai_psscreen.errors import InputError

_KEYWORDS = {
    "normal": "normal fundus",
    "glaucoma": "glaucoma",
    "cataract": "cataract",
    "amd": "age-related macular degeneration",
    "hypertensive_retinopathy": "hypertensi",
    "pathologic_myopia": "myopi",
}
_DR = "diabetic_retinopathy"
_DR_KEYWORDS = {"mild nonproliferative": 1, "moderate nonproliferative": 2, "severe nonproliferative": 3}
_EYES = {f"{side}-Fundus": f"{side}-Diagnostic Keywords" for side in ("Left", "Right")}
_PATIENT_COLUMNS = ["ID", "Patient Age", "Patient Sex"]


def odir(download: Download) -> list[Source]:
    labels = {task: task for task in _KEYWORDS} | {_DR: {"column": _DR, "values": GRADES}}
    sources = []
    for split, workbooks, folders in (
        (
            "train",
            ("training annotation (english).xlsx", "odir-5k_training_annotations*.xlsx", "data.xlsx"),
            ("training images", "odir-5k_training_dataset", "training set"),
        ),
        ("valid", ("on-site test annotation (english).xlsx",), ("on-site test set",)),
        (
            "test",
            ("off-site test annotation (english).xlsx",),
            ("off-site test set", "testing images", "odir-5k_testing_images"),
        ),
    ):
        path = download.find(*workbooks)
        if path:
            images = download.find(*folders) or download.root
            sources.append(download.source(images, labels, rows=_per_eye(path), patient="ID", split=split))
    return sources


def _per_eye(path: Path) -> Table:
    table = read_table(path, [*_PATIENT_COLUMNS, *_EYES, *_EYES.values()])
    rows = [
        Row(number, cells | {"image": cells[photo]} | _label_eye(cells[keywords]))
        for number, cells in table.rows
        for photo, keywords in _EYES.items()
    ]
    return Table(path, rows)


def _label_eye(keywords: str) -> dict[str, str]:
    terms = [term.replace("non proliferative", "nonproliferative") for term in split_terms(keywords)]
    text = ",".join(terms)
    grade = max((grade for keyword, grade in _DR_KEYWORDS.items() if keyword in text), default=0)
    if "proliferative diabetic" in text.replace("nonproliferative", ""):
        grade = 4
    cells = {task: str(int(keyword in text)) for task, keyword in _KEYWORDS.items()} | {_DR: str(grade)}
    if set(terms) <= {"lens dust", "low image quality"}:
        cells[LEFT_OUT] = "only lens dust or low image quality"
    elif not grade and "diabetic retinopathy" in text:
        cells[LEFT_OUT] = "diabetic retinopathy without a grade"
    return cells


def odir200x3(download: Download) -> list[Source]:
    path = download.spec.table or download.find("odir200x3*.csv")
    if not path and download.split_tables:
        path = next(download.split_tables.rglob("ODIR200x3*.csv"), None)
    if not path:
        raise InputError(
            "layout: odir200x3 needs the PSScreen authors' ODIR200x3_testset.csv. Give table: or split_tables:."
        )
    images = download.find("preprocessed_images", "training images", "training set", "odir200x3_testset")
    return [three_classes(download, path, images or download.root)]


def three_classes(download: Download, path: Path, images: Path) -> Source:
    classes = ("normal", "cataract", "pathologic_myopia")
    labels = {
        task: {
            "column": "categories",
            "values": {str(code): str(int(shown == task)) for code, shown in enumerate(classes)},
        }
        for task in classes
    }
    return download.source(images, labels, table=path, split="test")
