"""The PSScreen paper's datasets, except ODIR. A part that was not downloaded is passed over."""

import re
from collections.abc import Mapping

from monai_psscreen.data.labels.layouts.download import GRADES, Download, headerless
from monai_psscreen.data.labels.sources import LEFT_OUT, Source
from monai_psscreen.data.labels.tables import read_table

_DR = "diabetic_retinopathy"


def _by_folder(download: Download, task: str, values: Mapping[str, str], marker: str) -> list[Source]:
    """A training part whose class folders, one of which is ``marker``, are the labels."""
    scope = download.find("training400", "training-image-400", "training400*") or download.root
    folder = download.find(marker, under=scope)
    labels = {task: {"column": "folder", "values": values}}
    return [download.source(folder.parent, labels, split="train")] if folder else []


def ddr(download: Download) -> list[Source]:
    tables = {
        split: headerless(path) for split in ("train", "valid", "test") if (path := download.find(f"{split}.txt"))
    }
    parts = [(table, download.beside(table.path, split), "image", "label", split) for split, table in tables.items()]
    if not parts and (path := download.find("dr_grading.csv")):
        table = read_table(path, ["id_code", "diagnosis"])
        parts = [(table, download.beside(path, "dr_grading"), "id_code", "diagnosis", "")]
    sources = []
    for table, images, image, column, split in parts:
        for row in table.rows:
            if row.cells[column] == "5":
                row.cells[LEFT_OUT] = "ungradable"
        labels = {_DR: {"column": column, "values": GRADES}}
        sources.append(download.source(images, labels, rows=table, image=[image], split=split or None))
    return sources


def adam(download: Download) -> list[Source]:
    sources = _by_folder(download, "amd", {"AMD": "1", "Non-AMD": "0"}, "non-amd")
    for split, prefix, folder in (("valid", "validation", "image"), ("test", "test", "test-image-400")):
        if path := download.find(f"{prefix}_classification_gt.txt"):
            images = download.find(folder, under=path.parent) or path.parent
            sources.append(download.source(images, {"amd": "label"}, rows=headerless(path), split=split))
    return sources


def palm(download: Download) -> list[Source]:
    labels = {"pathologic_myopia": "Label"}
    sources = []
    for split, name in (("train", "training"), ("valid", "validation"), ("test", "testing")):
        if (part := download.find(name)) and (path := download.find("classification labels.xlsx", under=part)):
            sources.append(
                download.source(download.beside(path, "images"), labels, table=path, image=["imgName"], split=split)
            )
    if sources:
        return sources
    if images := download.find("palm-training400"):  # the older release, where H is high but not pathologic myopia
        by_prefix = {"pathologic_myopia": {"column": "kind", "values": {"P": "1", "N": "0", "H": "0"}}}
        sources.append(download.source(images, by_prefix, from_name=re.compile(r"^(?P<kind>[PNH])\d"), split="train"))
    if (path := download.find("pm_label_and_fovea_location.xlsx")) and (images := download.find("palm-validation400")):
        sources.append(download.source(images, labels, table=path, image=["imgName"], split="valid"))
    return sources


def kaggle_cataract(download: Download) -> list[Source]:
    folders = {"1_normal": "normal", "2_glaucoma": "glaucoma", "2_cataract": "cataract", "3_retina_disease": None}
    labels = {
        task: {"column": "folder", "values": {folder: str(int(shown == task)) for folder, shown in folders.items()}}
        for task in ("normal", "glaucoma", "cataract")
    }
    normal = download.find("1_normal")
    return [download.source(normal.parent, labels)] if normal else []


def hrdc(download: Download) -> list[Source]:
    # Task 1, hypertension, shares half of its file names with task 2, so the photos must come from beside this table.
    path = download.find("hrdc hypertensive retinopathy classification training labels.csv")
    if not path:
        return []
    labels = {"hypertensive_retinopathy": "Hypertensive Retinopathy"}
    return [download.source(download.beside(path, "1-training set", "1-images"), labels, table=path, image=["Image"])]


def refuge(download: Download) -> list[Source]:
    sources = _by_folder(download, "glaucoma", {"Glaucoma": "1", "Non-Glaucoma": "0"}, "non-glaucoma")
    # REFUGE2 trains on all of the first REFUGE; alone, that keeps its own three splits.
    second = bool(download.find("glaucoma.csv", "task1.xls"))
    for split, folder, file, image, column in (
        ("valid", "refuge-validation400", "fovea_locations.xlsx", "ImgName", "Glaucoma Label"),
        ("test", "test400", "glaucoma_label_and_fovea_location.xlsx", "ImgName", "Label(Glaucoma=1)"),
    ):
        if (path := download.find(file)) and (images := download.find(folder)):
            keys = {"table": path, "image": [image], "split": "train" if second else split}
            sources.append(download.source(images, {"glaucoma": column}, rows=None, **keys))
    if path := download.find("glaucoma.csv"):
        keys = {"table": path, "image": ["FileName"], "split": "valid"}
        sources.append(
            download.source(download.beside(path, "images"), {"glaucoma": "Glaucoma Risk"}, rows=None, **keys)
        )
    if path := download.find("task1.xls"):
        images = download.beside(path, "refuge2-test")
        sources.append(download.source(images, {"glaucoma": "label"}, rows=headerless(path), split="test"))
    return sources


def aptos(download: Download) -> list[Source]:
    path = download.find("train.csv")
    if not path:
        return []
    labels = {_DR: {"column": "diagnosis", "values": GRADES}}
    return [download.source(download.beside(path, "train_images"), labels, table=path, image=["id_code"])]


def origa(download: Download) -> list[Source]:
    path = download.find("origalist.csv", "glaucoma.csv")
    if not path:
        return []
    return [download.source(download.beside(path, "images"), {"glaucoma": "Glaucoma"}, table=path, image=["Filename"])]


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
        if path := download.find(f"*rfmid_{name}_labels.csv"):
            sources.append(
                download.source(download.beside(path, *folders), labels, table=path, image=["ID"], split=split)
            )
    return sources
