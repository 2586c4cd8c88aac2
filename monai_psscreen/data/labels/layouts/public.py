"""The PSScreen paper's datasets, except ODIR. A part that was not downloaded is passed over."""

import re
from collections.abc import Mapping
from typing import Any

from monai_psscreen.data.labels.layouts.download import ANNOTATIONS, GRADES, Download, headerless
from monai_psscreen.data.labels.sources import LEFT_OUT, Source
from monai_psscreen.data.tables.reading import Table, read_table

_DR = "diabetic_retinopathy"


def _by_folder(download: Download, task: str, values: Mapping[str, str], marker: str) -> list[Source]:
    """A training part whose class folders, one of which is ``marker``, are the labels."""
    found = download.find_all(f"training400*/{marker}", f"training-image-400/{marker}", marker)
    # REFUGE's masks lie in class folders too.
    images = next((path.parent for path in found if not ANNOTATIONS.search(path.parent.name)), None)
    labels = {task: {"column": "folder", "values": values}}
    return [download.source(images, labels, only=list(map(str.lower, values)), split="train")] if images else []


def ddr(download: Download) -> list[Source]:
    sources = []
    for split in ("train", "valid", "test"):
        path = download.find(f"{split}.txt")
        if path:
            sources.append(_ddr_part(download, headerless(path), split, "label", image=["image"], split=split))
    path = download.find("dr_grading.csv")
    if path and not sources:
        table = read_table(path, ["id_code", "diagnosis"])
        return [_ddr_part(download, table, "dr_grading", "diagnosis", image=["id_code"])]
    return sources


def _ddr_part(download: Download, table: Table, folder: str, column: str, **keys: Any) -> Source:
    for row in table.rows:
        if row.cells[column] == "5":
            row.cells[LEFT_OUT] = "ungradable"
    labels = {_DR: {"column": column, "values": GRADES}}
    return download.source(download.beside(table.path, folder), labels, rows=table, **keys)


def adam(download: Download) -> list[Source]:
    sources = _by_folder(download, "amd", {"AMD": "1", "Non-AMD": "0"}, "non-amd")
    for split, prefix, folder in (("valid", "validation", "image"), ("test", "test", "test-image-400")):
        path = download.find(f"{prefix}_classification_gt.txt")
        if path:
            images = download.find(folder, under=path.parent) or path.parent
            sources.append(download.source(images, {"amd": "label"}, rows=headerless(path), split=split))
    return sources


def palm(download: Download) -> list[Source]:
    labels = {"pathologic_myopia": "Label"}
    sources = []
    for split, name in (("train", "training"), ("valid", "validation"), ("test", "testing")):
        folder = download.find(name)
        if folder:
            table = download.find("classification labels.xlsx", under=folder)
            sources += download.part(table, ["images"], labels, image=["imgName"], split=split)
    if sources:
        return sources
    images = download.find("palm-training400")
    if images:  # In the older release a name's first letter is the label, and H is high but not pathologic myopia.
        by_prefix = {"pathologic_myopia": {"column": "kind", "values": {"P": "1", "N": "0", "H": "0"}}}
        name_pattern, only = re.compile(r"^(?P<kind>[PNH])\d"), ["palm-training400", "images"]
        sources.append(download.source(images, by_prefix, only=only, from_name=name_pattern, split="train"))
    path, images = download.find("pm_label_and_fovea_location.xlsx"), download.find("palm-validation400")
    if path and images:
        sources.append(download.source(images, labels, table=path, image=["imgName"], split="valid"))
    return sources


def kaggle_cataract(download: Download) -> list[Source]:
    folders = {"1_normal": "normal", "2_glaucoma": "glaucoma", "2_cataract": "cataract", "3_retina_disease": None}
    labels = {
        task: {"column": "folder", "values": {folder: str(int(shown == task)) for folder, shown in folders.items()}}
        for task in ("normal", "glaucoma", "cataract")
    }
    normal = download.find("1_normal")
    return [download.source(normal.parent, labels, only=list(folders))] if normal else []


def hrdc(download: Download) -> list[Source]:
    # Task 1, hypertension, shares half of its file names with task 2, so the photos must come from beside this table.
    path = download.find("hrdc hypertensive retinopathy classification training labels.csv")
    labels = {"hypertensive_retinopathy": "Hypertensive Retinopathy"}
    return download.part(path, ["1-training set", "1-images"], labels, image=["Image"])


def refuge(download: Download) -> list[Source]:
    sources = _by_folder(download, "glaucoma", {"Glaucoma": "1", "Non-Glaucoma": "0"}, "non-glaucoma")
    # REFUGE2 trains on all of the first REFUGE; alone, that keeps its own three splits.
    is_refuge2 = bool(download.find("glaucoma.csv", "task1.xls"))
    for split, folder, file, image, column in (
        ("valid", "refuge-validation400", "fovea_locations.xlsx", "ImgName", "Glaucoma Label"),
        ("test", "test400", "glaucoma_label_and_fovea_location.xlsx", "ImgName", "Label(Glaucoma=1)"),
    ):
        path, images = download.find(file), download.find(folder, f"refuge-{folder}")
        if path and images:
            role = "train" if is_refuge2 else split
            sources.append(download.source(images, {"glaucoma": column}, table=path, image=[image], split=role))
    path = download.find("glaucoma.csv")
    sources += download.part(path, ["images"], {"glaucoma": "Glaucoma Risk"}, image=["FileName"], split="valid")
    path = download.find("task1.xls")
    if path:
        images = download.beside(path, "refuge2-test")
        sources.append(download.source(images, {"glaucoma": "label"}, rows=headerless(path), split="test"))
    return sources


def aptos(download: Download) -> list[Source]:
    labels = {_DR: {"column": "diagnosis", "values": GRADES}}
    tables = {"train.csv": "train_images"}
    if not download.find("train.csv") and download.find("train_1.csv"):
        # A popular copy divides the labelled photos into three. The competition's own test.csv has no labels.
        tables = {"train_1.csv": "train_images", "valid.csv": "val_images", "test.csv": "test_images"}
    sources = []
    for table, folder in tables.items():
        sources += download.part(download.find(table), [folder], labels, image=["id_code"])
    return sources


def origa(download: Download) -> list[Source]:
    path = download.find("origalist.csv", "glaucoma.csv")
    # Kaggle's copies come with other datasets, whose folders may be called Images too.
    return download.part(path, ["origa/images", "images"], {"glaucoma": "Glaucoma"}, image=["Filename"])


def hpmi(download: Download) -> list[Source]:
    labels = {"pathologic_myopia": {"column": "kind", "values": {"PM": "1", "HM": "0"}}}
    return [download.source(download.root, labels, from_name=re.compile("^(?P<kind>[PH]M)_", re.IGNORECASE))]


def rfmid(download: Download) -> list[Source]:
    # Its DR column is presence, not a grade, and HR is haemorrhagic retinopathy; the paper scores neither.
    labels = {"normal": {"column": "Disease_Risk", "values": {"0": "1", "1": "0"}}, "amd": "ARMD"}
    sources = []
    for split, name, folders in (
        ("train", "training", ("training", "a. training set")),
        ("valid", "validation", ("validation", "b. validation set")),
        ("test", "testing", ("test", "c. testing set")),
    ):
        path = download.find(f"*rfmid_{name}_labels.csv")
        sources += download.part(path, folders, labels, image=["ID"], split=split)
    return sources
