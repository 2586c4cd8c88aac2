import csv
import shutil

from monai_psscreen.cli import main
from monai_psscreen.data import read_datasets
from tests.helpers import read_csv, write_datasets


def test_test_photos_are_never_listed(trained, sites, tmp_path, capsys):
    line = ["worklist", "--bundle", str(trained), "--count", "1000", "--output", str(tmp_path / "sheet.csv")]
    assert main([*line, "--datasets", str(sites.datasets), "--task", "amd"]) == 0
    records = read_datasets(sites.datasets).records
    others = {(record.dataset, record.name) for record in records if record.split != "test"}
    assert {(row["dataset"], row["image"]) for row in read_csv(tmp_path / "sheet.csv")} == others
    assert f"The {len(records) - len(others)} test photo(s) are left out" in capsys.readouterr().out

    (tmp_path / "sheet.csv").unlink()
    entry = {"name": "a", "images": sites.photos, "table": sites.photos.with_name("labels.csv"), "split": "test"}
    only_tests = write_datasets(tmp_path / "d.yaml", entry | {"labels": {"amd": "amd"}})
    assert main([*line, "--datasets", str(only_tests)]) == 1 and not (tmp_path / "sheet.csv").exists()


def test_the_manuals_route_keeps_the_graders_labels_and_suggests_none(trained, sites, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sites.photos.parent, tmp_path / "work"))
    assert main(["worklist", "--bundle", str(trained), "--photos", "photos", "--task", "glaucoma", "--count", "5"]) == 0
    sheet = tmp_path / "work/worklist.csv"
    rows = read_csv(sheet)
    assert [row["suggested"] for row in rows] == [""] * 5
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *((row | {"label": "yes"}).values() for row in rows)])
    entry = {"name": "clinic", "images": "photos", "table": "labels.csv", "patient": "patient"}
    entry |= {"labels": {"amd": "amd"}, "corrections": "worklist.csv"}
    records = read_datasets(write_datasets(sheet.with_name("clinic.yaml"), entry)).records
    assert {r.name for r in records if r.labels.get("glaucoma") == (1,)} == {row["image"] for row in rows}
