from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from monai_psscreen import InputError
from monai_psscreen.data import Record, read_datasets
from monai_psscreen.data.labels.duplicates import find_copies
from monai_psscreen.data.labels.splits import assign_splits, hashed_split
from tests.helpers import put_photos, write_datasets

photos = st.lists(
    st.tuples(st.sampled_from("ab"), st.none() | st.sampled_from("pqrstuvw"), st.integers(0, 40)), max_size=30
)


def split(entries):
    records = [
        Record(dataset=dataset, name=f"{index}.jpg", path=Path(), labels={}, patient=patient, fingerprint=f"#{content}")
        for index, (dataset, patient, content) in enumerate(entries)
    ]
    assign_splits(records, find_copies(records))
    return records


@given(photos)
def test_no_patient_and_no_copy_straddles_two_splits(entries):
    splits = defaultdict(set)
    for record in split(entries):
        splits[record.unit].add(record.split)
        splits[record.fingerprint].add(record.split)
    assert all(len(found) == 1 and found <= {"train", "valid", "test"} for found in splits.values())


@given(photos, photos)
def test_adding_new_photos_moves_nobody(old, new):
    new = [(dataset, patient, f"new {index}") for index, (dataset, patient, _) in enumerate(new)]
    assert [record.split for record in split(old + new)[: len(old)]] == [record.split for record in split(old)]


def test_a_copy_follows_the_first():
    assert hashed_split("2") != hashed_split("3")
    assert [record.split for record in split([("a", "3", 0), ("b", "2", 0)])] == [hashed_split("3")] * 2


def test_the_default_split_is_70_15_15_and_never_changes():
    shares = Counter(hashed_split(str(patient)) for patient in range(10_000))
    assert [shares[name] / 10_000 for name in ("train", "valid", "test")] == pytest.approx([0.7, 0.15, 0.15], abs=0.015)
    assert "".join(hashed_split(str(patient))[1] for patient in range(12)) == "rrarreerrrrr"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["1", "Yes", "0", "0.0", ""]), st.booleans(), st.booleans()), max_size=10))
def test_every_row_is_kept_with_its_meaning_or_counted(read, rows):
    lines = [
        f"{'' if exists else 'gone'}{index},{cell},{excluded}" for index, (cell, exists, excluded) in enumerate(rows)
    ]
    entry = "labels: {glaucoma: G}, exclude: {X: true}, missing_images: skip"
    collection = read(
        "\n".join(["image,G,X", *lines]), entry, photos=[f"{index}.png" for index in range(10)], strict=False
    )
    expected = {
        f"{index}.png": {"glaucoma": (int(cell in ("1", "Yes")),)} if cell else {}
        for index, (cell, exists, excluded) in enumerate(rows)
        if exists and not excluded
    }
    assert {record.name: record.labels for record in collection.records} == expected
    assert len(expected) + sum(collection.left_out["clinic"].values()) == len(rows)


BY_FOLDER = "labels: {glaucoma: {column: folder, values: {well: 0, sick: 1}}}"


def splits(collection):
    return {record.name: record.split for record in collection.records}


def kinds(collection):
    return {problem.kind for problem in collection.problems} - {"no_patient", "one_class"}


def test_the_folders_of_the_fault_are_followed(shared):
    collection = read_datasets(shared / "data/faults/split-folders-ignored/datasets.yaml")
    assert Counter((name.partition("/")[0], split) for name, split in splits(collection).items()) == {
        ("train", "train"): 6,
        ("val", "valid"): 2,
        ("test", "test"): 4,
    }


def test_folders_are_followed_at_any_depth_and_in_any_spelling(read):
    folders = {"2024/Training": "train", "2024/Training/val": "valid", "VALIDATION/a": "valid", "a/b/testing": "test"}
    expected = {f"{folder}/sick/{index}.png": split for folder, split in folders.items() for index in range(6)}
    collection = read(None, BY_FOLDER, photos=[*expected, "contest/well/0.png"])
    assert splits(collection) == expected | {"contest/well/0.png": hashed_split("contest/well/0")}
    (outside,) = (problem for problem in collection.problems if problem.kind == "outside_split_folders")
    assert outside.images == ("contest/well/0.png",)
    assert set(splits(read(None, f"{BY_FOLDER}, split: test", photos=())).values()) == {"test"}
    ignored = splits(read(None, f"{BY_FOLDER}, split: by_patient", photos=()))
    assert ignored == {name: hashed_split(name.removesuffix(".png").lower()) for name in ignored}


def test_a_lone_train_folder_gets_the_default_split(read):
    collection = read(None, BY_FOLDER, photos=[f"train/sick/{index}.png" for index in range(30)])
    assert set(splits(collection).values()) == {"train", "valid", "test"} and not kinds(collection)


def test_a_photo_folder_may_itself_be_named_for_a_split_but_not_the_folder_of_the_file(tmp_path):
    project, labels = tmp_path / "test", {"amd": {"column": "folder", "values": {"sick": 1}}}
    folders = {"a": "data/train/images", "b": "data/test/images", "c": "val", "d": "photos"}
    put_photos(project, [f"{folder}/sick/{index}.png" for folder in folders.values() for index in range(20)])
    entries = [{"name": name, "images": folder, "labels": labels} for name, folder in folders.items()]
    found = defaultdict(set)
    for record in read_datasets(write_datasets(project / "d.yaml", *entries)).records:
        found[record.dataset].add(record.split)
    assert found == {"a": {"train"}, "b": {"test"}, "c": {"valid"}, "d": {"train", "valid", "test"}}


def test_folders_that_part_a_patient_are_refused_and_parted_eyes_are_named(read):
    photos = ["train/sick/7_left.png", "test/sick/7_right.png"]
    assert kinds(read(None, BY_FOLDER, photos=photos)) == {"eyes_in_two_splits"}
    with pytest.raises(InputError, match=r"split: by_patient.*7 in test and train"):
        read(None, BY_FOLDER + r", from_name: '(?P<id>\d+)_', patient: id", photos=())


@pytest.mark.parametrize(
    "names",
    [
        ("sick/{}_left.png", "sick/{}_right.png"),
        ("sick/{}_left.png", "well/{}_Right.jpg"),
        ("sick/RET{}OD.png", "sick/RET{}OS.png"),
        ("sick/{}_l1.png", "sick/{}_l2.png", "sick/{}_r1.png"),
        ("sick/site1_L_{}.png", "well/site1_R_{}.png"),
        ("sick/{} LE 10.31.png", "sick/{} RE 10.34.png"),
        ("sick/{}LeftEye.png", "sick/{}RightEye.png"),
        ("p{}/OD/sick/a.png", "p{}/OS/sick/b.png"),
        ("p{}/sick/left.png", "p{}/sick/right.png"),
        ("left/sick/{}.png", "right/sick/{}.png"),
        (f"sick/{{}}_jpg.rf.{'a' * 32}.png", f"sick/{{}}_jpg.rf.{'b' * 32}.png"),
    ],
)
def test_names_that_pair_two_eyes_keep_them_together(read, names):
    people = [[name.format(person) for name in names] for person in range(24)]
    found = splits(read(None, BY_FOLDER, photos=[name for person in people for name in person]))
    assert all(len({found[name] for name in person}) == 1 for person in people)
    assert len(set(found.values())) > 1


def test_names_that_pair_nothing_are_split_as_they_always_were(read):
    photos = [f"sick/{name}{index}.png" for index in range(12) for name in ("colour_", "close_", "9_left_")]
    assert splits(read(None, BY_FOLDER, photos=photos)) == {name: hashed_split(name[:-4]) for name in photos}
