from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from monai_psscreen.data import Record
from monai_psscreen.data.labels.splits import assign_splits, hashed_split

photos = st.lists(
    st.tuples(st.sampled_from("ab"), st.none() | st.sampled_from("pqrstuvw"), st.integers(0, 40)), max_size=30
)


def split(entries):
    records = [
        Record(dataset=dataset, name=f"{index}.jpg", path=Path(), labels={}, patient=patient, fingerprint=f"#{content}")
        for index, (dataset, patient, content) in enumerate(entries)
    ]
    assign_splits(records)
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
