import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.subgroups import MIN_PATIENTS, find_subgroups


def subgroups(values, column="x", *, hide_small=False, datasets=None):
    scores = Scores(
        tasks={},
        datasets=np.array(datasets or ["a"] * len(values), object),
        patients=np.arange(len(values)),
        groups={},
        subgroups={column: np.array(list(map(str, values)), object)},
    )
    return find_subgroups(scores, hide_small=hide_small)[column]


def sizes(*arguments, **options):
    return {value: len(rows) for value, rows in subgroups(*arguments, **options).items()}


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (
            "Patient Age",
            [39, 40, "49,5", "071Y", "85 years", "", "unknown"],
            {"under 40": 1, "40 to under 50": 2, "70 to under 80": 1, "80 or more": 1, "(empty)": 1, "unknown": 1},
        ),
        ("hba1c", np.arange(40) / 2, {"under 5": 10, "5 to under 10": 10, "10 to under 15": 10, "15 or more": 10}),
        ("years", [0] * 34 + [1, 2, 3, 4, 5, 6], {"under 1": 34, "1 or more": 6}),
        ("age_group", [1, 2, 3, 3], {"1": 1, "2": 1, "3": 2}),
        ("clinic", list(range(8)) * 10, dict.fromkeys("01234567", 10)),
        ("town", ["Oslo"] * 10 + [f"t{number}" for number in range(40)], {"Oslo": 10, "(rarer values)": 40}),
    ],
)
def test_measures_are_binned_codes_stay_and_rare_values_are_pooled(column, values, expected):
    assert sizes(values, column) == expected


def test_a_small_subgroup_cannot_be_had_by_subtraction():
    assert sizes(["F"] * 20 + ["M"] * 12 + ["X"], hide_small=True) == {"F": 20, "M and rarer values": 13}


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("FFFFMMMXY")), min_size=25, max_size=90))
def test_every_shared_subgroup_is_large_and_a_dataset_has_all_of_its_photos_in_them_or_none(photos):
    datasets, values = map(list, zip(*photos, strict=True))
    found = subgroups(values, hide_small=True, datasets=datasets)
    for dataset in "ab":
        own = [sum(datasets[row] == dataset for row in rows) for rows in found.values()]
        assert all(size == 0 or size >= MIN_PATIENTS for size in own)
        assert sum(own) in (0, datasets.count(dataset))
