"""Real label files where they are public, and otherwise folders rebuilt from the datasets' descriptions."""

import shutil
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
import xlwt

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.tasks import DEFAULT_TASKS
from tests.helpers import read_csv, write_datasets

TASKS = dict(zip("NGCAHMD", DEFAULT_TASKS, strict=True))


def build(root, files):
    """Reading decodes no photo, so a photo's content is just its path."""
    contents = files if isinstance(files, dict) else dict.fromkeys(files)
    for name, content in contents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        elif path.suffix == ".xls":
            book = xlwt.Workbook()
            sheet = book.add_sheet("Sheet1")
            for column, value in enumerate(content):
                sheet.write(0, column, value)
            book.save(path)
        else:
            path.write_text(content or str(path))


def load(tmp_path, layout, top=None, **keys):
    entry = {"name": "public", "layout": layout, "root": tmp_path / "root", **keys}
    return read_datasets(write_datasets(tmp_path / "datasets.yaml", entry, **top or {}))


def authors_labels(shared, table, letters):
    rows = read_csv(shared / "data/paper-splits/test" / f"{table}.csv")
    return {next(iter(row.values())): {TASKS[key]: (int(row[key]),) for key in letters} for row in rows}


@pytest.mark.parametrize(
    ("layout", "file", "tables", "photos", "table", "letters"),
    [
        ("aptos", "APTOS/train.csv", ".", "train_images", "APTOS_dataset", "D"),
        ("origa", "ORIGA/glaucoma.csv", ".", "ORIGA/Images", "ORIGA_dataset", "G"),
        (
            "rfmid",
            "RFMiD/RFMiD_Testing_Labels.csv",
            "Test_Set/Test_Set",
            "Test_Set/Test_Set/Test",
            "RFMiD_dataset",
            "NA",
        ),
        (
            "odir",
            "ODIR/off-site test annotation (English).xlsx",
            "Off-site Test Set/Annotation",
            "Off-site Test Set/Images",
            "ODIR_testset",
            "NGCAHMD",
        ),
    ],
)
def test_real_label_files_give_the_authors_labels(shared, tmp_path, layout, file, tables, photos, table, letters):
    expected = authors_labels(shared, table, letters)
    build(tmp_path / "root" / photos, list(expected))
    (tmp_path / "root" / tables).mkdir(exist_ok=True)
    shutil.copy(shared / "data/label-files" / file, tmp_path / "root" / tables)
    collection = load(tmp_path, layout)
    assert {record.path.name: record.labels for record in collection.records} == expected
    assert sorted(collection.left_out["public"].values()) == ([5, 7] if layout == "odir" else [])


def test_odirs_training_workbook(shared, tmp_path):
    workbook = shared / "data/label-files/ODIR/ODIR-5K_Training_Annotations(Updated)_V2.xlsx"
    names = [name for row in list(openpyxl.load_workbook(workbook).active.values)[1:] for name in row[3:5]]
    build(tmp_path / "root/ODIR-5K/ODIR-5K/Training Images", names)
    build(tmp_path / "root/preprocessed_images", names[:10])
    shutil.copy(workbook, tmp_path / "root/ODIR-5K/ODIR-5K/data.xlsx")
    records = load(tmp_path, "odir").records
    assert len(records) == 6918
    assert {record.split for record in records} == {"train", "valid", "test"}

    shutil.rmtree(tmp_path / "root/preprocessed_images")
    records = load(tmp_path, "odir200x3", top={"split_tables": str(shared / "data/paper-splits")}).records
    assert Counter(task for record in records for task, label in record.labels.items() if label == (1,)) == {
        "normal": 200,
        "cataract": 200,
        "pathologic_myopia": 200,
    }


HR = "2-Hypertensive Retinopathy Classification"
RECONSTRUCTED = {
    "ddr": (
        {
            "DR_grading/train.txt": "a.jpg 0\nb.jpg 5\n",
            "DR_grading/test.txt": "c.jpg 1\n",
            **dict.fromkeys(
                ["DR_grading/train/a.jpg", "DR_grading/test/c.jpg", "lesion_segmentation/test/image/c.jpg"]
            ),
        },
        [("a.jpg", "train", 0), ("c.jpg", "test", 1)],
    ),
    "ddr kaggle": (
        {"DR_grading.csv": "id_code,diagnosis\na.jpg,3\n", "DR_grading/DR_grading/a.jpg": None},
        [("a.jpg", None, 3)],
    ),
    "adam": (
        {
            **dict.fromkeys(["Train/Training-image-400/AMD/A1.jpg", "Train/Training-image-400/Non-AMD/N1.jpg"]),
            **dict.fromkeys(["Validation/image/V1.jpg", "Validation/masks/V1.png", "Test/Test-image-400/T1.jpg"]),
            "Validation/validation_classification_GT.txt": "V1.jpg 0\n",
            "Test/test_classification_GT.txt": "T1.jpg  1\n",
        },
        [("A1.jpg", "train", 1), ("N1.jpg", "train", 0), ("V1.jpg", "valid", 0), ("T1.jpg", "test", 1)],
    ),
    "palm": (
        {
            **dict.fromkeys(["PALM/Training/Images/H1.jpg", "PALM/Testing/Images/T1.jpg", "PALM/Testing/Masks/T1.jpg"]),
            "PALM/Training/Classification Labels.xlsx": [["imgName", "Label"], ["H1.jpg", 0]],
            "PALM/Testing/Classification Labels.xlsx": [["imgName", "Label"], ["T1.jpg", 1]],
        },
        [("H1.jpg", "train", 0), ("T1.jpg", "test", 1)],
    ),
    "palm older": (
        {
            **dict.fromkeys(["PALM-Training400/H1.jpg", "PALM-Training400/P1.jpg", "PALM-Validation400/V1.jpg"]),
            "PALM-Validation-GT/PM_Label_and_Fovea_Location.xlsx": [["imgName", "Label"], ["V1.jpg", 1]],
        },
        [("H1.jpg", "train", 0), ("P1.jpg", "train", 1), ("V1.jpg", "valid", 1)],
    ),
    "kaggle_cataract": (
        [f"dataset/{name}.png" for name in ("1_normal/n", "2_cataract/c", "2_glaucoma/g", "3_retina_disease/r")],
        [("n.png", None, 1, 0, 0), ("c.png", None, 0, 0, 1), ("g.png", None, 0, 1, 0), ("r.png", None, 0, 0, 0)],
    ),
    "hrdc": (
        {
            "1-Hypertensive Classification/1-Images/1-Training Set/a.png": None,
            f"{HR}/1-Images/1-Training Set/a.png": None,
            f"{HR}/2-Groundtruths/HRDC Hypertensive Retinopathy Classification Training Labels.csv": (
                "Image,Hypertensive Retinopathy\na.png,1\n"
            ),
        },
        [("a.png", None, 1)],
    ),
    "refuge": (
        {
            **dict.fromkeys(
                f"Train/REFUGE1-train/Training400/{name}.jpg" for name in ("Glaucoma/g1", "Non-Glaucoma/n1")
            ),
            "Train/REFUGE1-train/Disc_Cup_Masks/Non-Glaucoma/n1.bmp": None,
            "Train/REFUGE1-val/REFUGE-Validation400/V1.jpg": None,
            "Train/REFUGE1-val/Fovea_locations.xlsx": [["ImgName", "Glaucoma Label"], ["V1.jpg", 1]],
            "Train/REFUGE1-test/Test400/T1.jpg": None,
            "Train/REFUGE1-test/Glaucoma_label_and_Fovea_location.xlsx": [
                ["ImgName", "Label(Glaucoma=1)"],
                ["T1.jpg", 0],
            ],
            **dict.fromkeys(["Validation/Images/V1.jpg", "Validation/Disc_Masks/V1.png", "Test/refuge2-test/T1.jpg"]),
            "Validation/glaucoma.csv": "FileName,Glaucoma Risk\nV1.jpg,0\n",
            "Test/task1.xls": ["T1.jpg", 1],
        },
        [
            *[("g1.jpg", "train", 1), ("n1.jpg", "train", 0), ("V1.jpg", "train", 1), ("T1.jpg", "train", 0)],
            *[("V1.jpg", "valid", 0), ("T1.jpg", "test", 1)],
        ],
    ),
    "refuge archives": (
        {
            **dict.fromkeys(
                f"REFUGE-Training400/Training400/{name}.jpg" for name in ("Glaucoma/g1", "Non-Glaucoma/n1")
            ),
            "Annotation-Training400/Disc_Cup_Masks/Non-Glaucoma/n1.bmp": None,
            "REFUGE-Training400/Training400/Disc_Cup_Fovea_Illustration/Glaucoma/g1.jpg": None,
            "REFUGE-Validation400/REFUGE-Validation400/V1.jpg": None,
            "REFUGE-Validation400/Disc_Cup_Fovea_Illustration/V1.jpg": None,
            "REFUGE-Validation400-GT/Fovea_locations.xlsx": [["ImgName", "Glaucoma Label"], ["V1.jpg", 1]],
        },
        [("g1.jpg", "train", 1), ("n1.jpg", "train", 0), ("V1.jpg", "valid", 1)],
    ),
    "adam archives": (
        [
            *(
                f"iChallenge-AMD-Training400/Training400/{name}"
                for name in ("AMD/A1.jpg", "Non-AMD/N1.jpg", "x/A1.bmp")
            ),
            "DF-Annotation-Training400/Training400/Disc_Masks/A1.bmp",
        ],
        [("A1.jpg", None, 1), ("N1.jpg", None, 0)],
    ),
    "palm archives": (
        [
            "PALM-Training400/PALM-Training400/P1.jpg",
            "PALM-Training400/PALM-Training400-Annotation-D&F/Disc_Fovea_Illustration/P1.jpg",
            "PALM-Training400/PALM-Training400-Annotation-Lession/Lesion_Masks/Atrophy/P1.bmp",
            "PALM-Training400/Atrophy/P1.bmp",
        ],
        [("P1.jpg", None, 1)],
    ),
    "aptos in three parts": (
        {
            **dict.fromkeys(f"{part}_images/{part}_images/{part}.png" for part in ("train", "val", "test")),
            "train_1.csv": "id_code,diagnosis\ntrain,2\n",
            "valid.csv": "id_code,diagnosis\nval,0\n",
            "test.csv": "id_code,diagnosis\ntest,4\n",
        },
        [("train.png", None, 2), ("val.png", None, 0), ("test.png", None, 4)],
    ),
    "origa among others": (
        {
            **dict.fromkeys(["ACRIMA/Images/Im1.jpg", "ORIGA/ORIGA/Images/1.jpg", "ORIGA/ORIGA/Images_Cropped/1.jpg"]),
            "glaucoma.csv": "Filename,Glaucoma\n1.jpg,1\n",
        },
        [("1.jpg", None, 1)],
    ),
    "hpmi": (
        ["x/HM_IMG1.jpg", "y/PM_IMG1.jpg", "masks/PM_IMG1.png"],
        [("HM_IMG1.jpg", None, 0), ("PM_IMG1.jpg", None, 1)],
    ),
    "rfmid": (
        {
            **dict.fromkeys(["1. Original Images/a. Training Set/1.png", "1. Original Images/c. Testing Set/1.png"]),
            "2. Groundtruths/a. RFMiD_Training_Labels.csv": "ID,Disease_Risk,ARMD\n1,0,0\n",
            "2. Groundtruths/c. RFMiD_Testing_Labels.csv": "ID,Disease_Risk,ARMD\n1,1,1\n",
        },
        [("1.png", "train", 1, 0), ("1.png", "test", 0, 1)],
    ),
}


@pytest.mark.parametrize("name", RECONSTRUCTED)
@pytest.mark.parametrize("nesting", [".", "download/download"])
def test_reconstructed_downloads(name, nesting, tmp_path):
    files, expected = RECONSTRUCTED[name]
    build(tmp_path / "root" / nesting, files)
    records = load(tmp_path, name.split()[0]).records
    assert [
        (record.path.name, split and record.split, *(label for (label,) in record.labels.values()))
        for record, (_, split, *_) in zip(records, expected, strict=True)
    ] == expected
    assert len({record.name for record in records}) == len(records)


def test_a_subset_and_a_wrong_root(tmp_path):
    build(tmp_path / "root", RECONSTRUCTED["rfmid"][0])
    assert [record.path.parent.name for record in load(tmp_path, "rfmid", subset="test").records] == ["c. Testing Set"]
    with pytest.raises(InputError, match="finds its own files"):
        load(tmp_path, "rfmid", table="corrected.csv")
    with pytest.raises(InputError, match="does not hold the aptos download"):
        load(tmp_path, "aptos")


def test_masks_in_class_folders_are_no_download(tmp_path):
    build(tmp_path / "root", ["Disc_Cup_Masks/Glaucoma/g1.bmp", "Disc_Cup_Masks/Non-Glaucoma/n1.bmp"])
    with pytest.raises(InputError, match="does not hold the refuge download"):
        load(tmp_path, "refuge")


def test_a_part_never_takes_another_parts_photos(tmp_path):
    build(tmp_path / "root", {"RFMiD_Testing_Labels.csv": "ID,Disease_Risk,ARMD\n1,1,1\n", "Training/1.png": None})
    with pytest.raises(InputError, match="test does not exist"):
        load(tmp_path, "rfmid")


def test_the_authors_split_of_a_download(shared, tmp_path):
    folders = {"NL": "1_normal", "cataract": "2_cataract", "Glaucoma": "2_glaucoma", "Retina": "3_retina_disease"}
    splits = {
        row["filename"]: split
        for split in ("train", "valid", "test")
        for row in read_csv(shared / f"data/paper-splits/{split}/CAT_{split}set.csv")
    }
    build(tmp_path / "root", [f"{folders[name.split('_')[0]]}/{name}" for name in [*splits, "NL_999.png"]])
    collection = load(tmp_path, "kaggle_cataract", top={"split_tables": str(shared / "data/paper-splits")})
    assert {record.path.name: record.split for record in collection.records} == splits
    assert collection.left_out == {"public": {"not in the authors' split tables": 1}}


def test_an_authors_table_saved_again_by_a_spreadsheet(tmp_path):
    build(tmp_path / "root", {"a.png": None, "own.csv": "Labels\nn;g;c;a;h;m;d;file\n0;1;-1;-1;-1;-1;2;a.png\n"})
    (record,) = load(tmp_path, "psscreen", root=None, images="root", table="root/own.csv").records
    assert record.labels == {"normal": (0,), "glaucoma": (1,), TASKS["D"]: (2,)}


def test_the_authors_own_folder(shared, tmp_path):
    """With every tenth row of each of their tables."""
    for table in (shared / "data/paper-splits").rglob("*.csv"):
        if not table.name.startswith(("HPMI", "APTOS")):
            within = Path(table.parent.name, table.stem)
            header, *rows = table.read_text().splitlines()
            build(tmp_path / "root/labels", {f"{within}.csv": "\n".join([header, *rows[::10]])})
            build(tmp_path / "root/data" / within, [next(iter(row.values())) for row in read_csv(table)[::10]])
    collection = load(tmp_path, "psscreen")
    trained = Counter(record.dataset for record in collection.split("train"))
    assert trained == {"ddr": 627, "adam": 40, "palm": 40, "kaggle_cataract": 36, "hrdc": 43, "refuge": 120}
    assert {record.labels[TASKS["D"]] for record in collection.split("train")[:627]} == {(0,), (1,), (2,), (3,), (4,)}
    rfmid = {record.path.name: record.labels for record in collection.records if record.dataset == "rfmid"}
    assert rfmid == dict(list(authors_labels(shared, "RFMiD_dataset", "NA").items())[::10])
    assert (collection.groups["rfmid"], collection.groups["odir"]) == ("unseen", "odir")
    assert len(load(tmp_path, "psscreen", name="ORIGA").records) == 65
