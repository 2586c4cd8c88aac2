import logging

import openpyxl
import pytest

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from tests.helpers import put_photos, write_datasets

DR = "diabetic_retinopathy"
HEADER = "dataset,image,task,current,suggested,reason,label"
LABELS = f"labels: {{glaucoma: G, {DR}: {{column: D, values: {{NPDR: [1, 2, 3], 5: unknown}}}}}}"


@pytest.fixture
def corrected(read, tmp_path):
    """Each row is the dataset, image, task and label."""

    def corrected(*rows, table="image,G,D\na,1,2\nb,,0\n", entry=LABELS, **options):
        lines = [",".join([*row.split(",")[:3], "", "", "why", row.split(",")[3]]) for row in rows]
        (tmp_path / "sheet.csv").write_text("\n".join([HEADER, *lines]))
        return read(table, f"{entry}, corrections: sheet.csv", **options)

    return corrected


def labels(collection):
    return {record.name: record.labels for record in collection.records}


def test_filled_rows_change_add_and_remove_labels(corrected, caplog):
    collection = corrected(
        "clinic,a.png,glaucoma,No",
        f"clinic,./a.png,{DR},npdr",
        "Clinic,b.png,glaucoma,",
        "clinic,b.png,AMD,1.0",
        f"clinic,b.png,{DR},Unknown",
        "clinic,b.png,amd,yes",
    )
    assert labels(collection) == {"a.png": {"glaucoma": (0,), DR: (1, 2, 3)}, "b.png": {"amd": (1,)}}
    with caplog.at_level(logging.INFO):
        collection.log()
    assert "4 label(s) changed by corrections" in caplog.text


def test_a_correction_never_goes_to_a_task_that_is_only_spelt_alike(tmp_path):
    put_photos(tmp_path / "photos", ["a.png"])
    (tmp_path / "labels.csv").write_text("image,G\na,0")

    def corrected(task, labelled):
        (tmp_path / "sheet.csv").write_text(f"dataset,image,task,label\nclinic,a.png,{task},1")
        entry = {"name": "clinic", "images": "photos", "table": "labels.csv", "corrections": "sheet.csv"}
        entry["labels"] = dict.fromkeys(labelled, "G")
        return labels(read_datasets(write_datasets(tmp_path / "datasets.yaml", entry, tasks={"Glaucoma": {}})))["a.png"]

    assert corrected("glaucoma", ["Glaucoma"]) == {"Glaucoma": (1,)}
    assert corrected("glaucoma", ["glaucoma", "Glaucoma"]) == {"glaucoma": (1,), "Glaucoma": (0,)}
    with pytest.raises(InputError, match=r"'GLAUCOMA' may mean the tasks glaucoma, Glaucoma.*row 2"):
        corrected("GLAUCOMA", ["glaucoma", "Glaucoma"])


def test_a_sheet_that_agrees_changes_nothing(corrected, read):
    collection = corrected("clinic,a.png,glaucoma,1", "clinic,b.png,glaucoma,")
    assert collection.corrected == {"clinic": 0}
    assert collection.digest(with_tests=True) == read("image,G,D\na,1,2\nb,,0\n", LABELS).digest(with_tests=True)


def test_a_class_means_itself_where_values_recode_the_table(corrected):
    entry = "labels: {normal: {column: R, values: {0: 1, 1: 0}}}"
    collection = corrected("clinic,a.png,normal,1", table="image,R\na,1\nb,1", entry=entry)
    assert labels(collection) == {"a.png": {"normal": (1,)}, "b.png": {"normal": (0,)}}


def test_a_correction_mends_the_master_tables_faults(corrected):
    table, entry = "image,G,N\na,?,0\nb,1,1", "labels: {glaucoma: G, normal: N}"
    collection = corrected("clinic,a.png,glaucoma,1", "clinic,b.png,normal,0", table=table, entry=entry)
    assert list(labels(collection).values()) == [{"glaucoma": (1,), "normal": (0,)}] * 2


def test_photos_without_a_row_or_a_table(corrected):
    photos = ["a.png", "b.png", "x/a.png"]
    entry = "labels: {glaucoma: {column: G, values: {'': 0}}}"
    collection = corrected("clinic,a.png,amd,1", table="image,G\nb,1", entry=entry, photos=photos)
    assert labels(collection) == {"b.png": {"glaucoma": (1,)}, "a.png": {"amd": (1,)}}
    collection = corrected("clinic,x/a.png,amd,1", table=None, entry="split: train")
    assert labels(collection) == {"a.png": {}, "b.png": {}, "x/a.png": {"amd": (1,)}}
    with pytest.raises(InputError, match="no row in the table to give their patient"):
        corrected("clinic,a.png,amd,1", table="image,G,P\nb,1,7", entry=f"{entry}, patient: P")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("clinic,c.png,glaucoma,1", "no such photo.*sheet.csv, row 3: 'c.png'"),
        ("clinic,,glaucoma,1", "no such photo.*row 3"),
        ("clinic,b.png,glacoma,1", "unknown task 'glacoma'. Did you mean glaucoma.*row 3"),
        ("clinic,b.png,glaucoma,NPDR", "the label is 'NPDR'.*row 3"),
        ("clinic,A,glaucoma,unknown", "different labels.*row 2 and sheet.csv, row 3"),
        (",b.png,glaucoma,1", "no dataset.*row 3"),
        ('clinic,"b.png,amd,1', "row 3: a quote"),
    ],
)
def test_a_faulty_row_is_named(corrected, row, message):
    with pytest.raises(InputError, match=message):
        corrected("clinic,a.png,glaucoma,0", row)


def test_one_workbook_serves_several_datasets(tmp_path):
    put_photos(tmp_path, ["east/a.png", "east/b.png", "west/a.png"])
    book = openpyxl.Workbook()
    book.active.append(HEADER.split(","))
    for dataset, image, label in [("east", "a", 1), ("'-west", "a", 0), ("north", "a", 1), ("east", "b", 0)]:
        book.active.append([dataset, f"{image}.png", "amd", "", "", "", label])
    book.save(tmp_path / "sheet.xlsx")
    east = {"name": "east", "images": "east", "corrections": ["sheet.xlsx"], "exclude": ["b.png"]}
    west = {"name": "-west", "images": "west", "corrections": "sheet.xlsx"}
    collection = read_datasets(write_datasets(tmp_path / "d.yaml", east, west))
    assert [record.labels for record in collection.records] == [{"amd": (1,)}, {"amd": (0,)}]
    north, excluded = (problem.message for problem in collection.problems if problem.kind == "unused_correction")
    assert "'north'" in north and "row 4" in north
    assert "left out" in excluded and "row 5" in excluded


def test_corrected_labels_are_counted_for_the_photos_of_a_split(corrected):
    rows = ["clinic,a,glaucoma,0", "clinic,b,glaucoma,1", f"clinic,b,{DR},unknown", "clinic,c,glaucoma,1"]
    table, photos = "image,G,D,S\na,1,2,train\nb,0,0,test\nc,1,3,valid", ["a.png", "b.png", "c.png"]
    collection = corrected(*rows, table=table, entry=f"{LABELS}, split: S", photos=photos)
    assert collection.corrected_in(collection.split("test")) == {"clinic": {DR: 1, "glaucoma": 1}}
    assert collection.corrected_in(collection.split("valid")) == {}


def test_a_sheet_whose_labels_would_all_be_discarded_is_refused(corrected):
    with pytest.raises(InputError, match=r"labels for 'scans' are not used.*If they are for clinic.*row 2"):
        corrected("scans,a.png,glaucoma,0")


def test_a_photo_folders_name_must_mean_one_dataset(tmp_path):
    put_photos(tmp_path, ["east/photos/a.png", "west/photos/a.png"])
    (tmp_path / "sheet.csv").write_text("dataset,image,task,label\nphotos,a.png,amd,1")
    entries = [{"name": name, "images": f"{name}/photos", "corrections": "sheet.csv"} for name in ("east", "west")]
    with pytest.raises(InputError, match="'photos' may mean east, west"):
        read_datasets(write_datasets(tmp_path / "d.yaml", *entries))
