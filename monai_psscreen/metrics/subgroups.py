"""Turning a column's values into subgroups: numbers are binned, and rare values are pooled."""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from monai_psscreen.metrics.scores import Scores
from monai_psscreen.utils.text import fold, fold_identifier

MAX_SUBGROUPS = 30
# A subgroup of fewer patients than this could point to a person.
MIN_PATIENTS = 10
EMPTY, RARE = "(empty)", "(rarer values)"

_FEW_VALUES = 5
_DECADES = [40.0, 50.0, 60.0, 70.0, 80.0]
_NUMBER = re.compile(r"(-?\d{1,12}(?:[.,]\d+)?) ?(?:y|yrs?|years?)?")
_AGE = re.compile(r"(?<![a-z])(patient)?age(?![a-z])")


def find_subgroups(scores: Scores, *, hide_small: bool) -> dict[str, dict[str, np.ndarray]]:
    """The rows of each subgroup of each column. A column whose values are all pooled has none.

    Args:
        hide_small: pool values until every subgroup has ``MIN_PATIENTS`` in each dataset.
    """
    patients, subgroups = scores.patient_numbers(), {}
    for column, values in scores.subgroups.items():
        by_value = _binned(column, _rows_by_value(values), patients)
        pooled = defaultdict(list)
        for dataset in scores.by_dataset():
            own = {value: rows[scores.datasets[rows] == dataset] for value, rows in by_value.items()}
            own = {value: rows for value, rows in own.items() if len(rows)}
            for value, rows in _pooled(own, patients, hide_small=hide_small).items():
                pooled[value].append(rows)
        subgroups[column] = {value: np.sort(np.concatenate(parts)) for value, parts in pooled.items()}
    return subgroups


def _rows_by_value(values: np.ndarray) -> dict[str, np.ndarray]:
    """None marks a dataset without the column. Spellings that differ only in case or spacing are one value."""
    rows = defaultdict(list)
    spellings: dict[str, str] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows[spellings.setdefault(fold_identifier(value), value or EMPTY)].append(row)
    return {value: np.array(rows[value]) for value in sorted(rows)}


def _binned(column: str, by_value: dict[str, np.ndarray], patients: np.ndarray) -> dict[str, np.ndarray]:
    """Ages go by decades, and other measures by quartiles. A few numbers that many patients share are codes."""
    matches = {value: _NUMBER.fullmatch(fold(value)) for value in by_value}
    numbers = {value: float(match[1].replace(",", ".")) for value, match in matches.items() if match}
    if not numbers:
        return by_value
    rows = np.concatenate([by_value[value] for value in numbers])
    measured = np.repeat(list(numbers.values()), [len(by_value[value]) for value in numbers])
    most_codes = np.clip(len(np.unique(patients[rows])) // MIN_PATIENTS, _FEW_VALUES, MAX_SUBGROUPS)
    if _AGE.search(fold(column)) and _DECADES[0] <= np.median(measured) <= 120:
        edges = _DECADES
    elif len(numbers) > most_codes:
        quartiles = np.quantile(measured, [0.25, 0.5, 0.75], method="higher")
        # An edge at the lowest value would leave the first bin empty.
        second_lowest = np.min(measured[measured > measured.min()], initial=measured.max())
        edges = np.unique(np.maximum(quartiles, second_lowest)).tolist()
    else:
        return by_value
    names = [
        f"under {edges[0]:.12g}",
        *(f"{low:.12g} to under {high:.12g}" for low, high in pairwise(edges)),
        f"{edges[-1]:.12g} or more",
    ]
    bins = np.digitize(measured, edges)
    binned = {name: rows[bins == index] for index, name in enumerate(names)}
    return binned | {value: own for value, own in by_value.items() if value not in numbers}


def _pooled(by_value: dict[str, np.ndarray], patients: np.ndarray, *, hide_small: bool) -> dict[str, np.ndarray]:
    if not hide_small and len(by_value) <= MAX_SUBGROUPS:
        return by_value
    sizes = {value: len(np.unique(patients[rows])) for value, rows in by_value.items()}
    common = [value for value in sorted(sizes, key=sizes.__getitem__, reverse=True) if sizes[value] >= MIN_PATIENTS]
    common = common[: MAX_SUBGROUPS - 1]
    kept = {value: rows for value, rows in by_value.items() if value in common}
    if not kept or len(kept) == len(by_value):
        return kept
    name, rest = RARE, np.concatenate([rows for value, rows in by_value.items() if value not in kept])
    # Leaving a small pool out would not hide it, since it is the total less the other subgroups.
    if hide_small and len(np.unique(patients[rest])) < MIN_PATIENTS:
        name, rest = f"{common[-1]} and rarer values", np.concatenate([rest, kept.pop(common[-1])])
    return kept | {name: rest}
