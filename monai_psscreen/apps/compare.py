"""``psscreen compare``: the paired difference between two evaluations of the same photos."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_psscreen.errors import InputError, _some
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.summary import Key, Statistics, nest, paper_statistics
from monai_psscreen.reports.scores_table import read_scores


def paired_differences(first: Path, second: Path) -> dict[Key, dict[str, Estimate]]:
    """Each metric of both, and second minus first, on the tasks that they share. Both get the same resamples."""
    (one, names), (other, other_names) = read_scores(first), read_scores(second)
    photos, other_photos = (
        list(zip(one.datasets, names, strict=True)),
        list(zip(other.datasets, other_names, strict=True)),
    )
    if photos != other_photos:
        odd = sorted(f"{dataset}/{name}" for dataset, name in set(photos) ^ set(other_photos))
        raise InputError(f"The evaluations are of different photos ({_some(odd)}). Use the same datasets and split.")
    shared = [name for name in one.tasks if name in other.tasks]
    if not shared:
        raise InputError("The two models have no task in common.")
    if differing := [
        name for name in shared if not np.array_equal(one.tasks[name].possible, other.tasks[name].possible)
    ]:
        raise InputError(f"The evaluations have different labels for {_some(differing)}. Use the same tables.")
    pair = [replace(one, tasks={name: scores.tasks[name] for name in shared}) for scores in (one, other)]

    def statistics(weights: np.ndarray) -> Statistics:
        before, after = (paper_statistics(scores, weights) for scores in pair)
        sides = {"first": before, "second": after, "difference": {key: after[key] - before[key] for key in before}}
        return {(*key, side): values[key] for key in before for side, values in sides.items()}

    results: dict[Key, dict[str, Estimate]] = {}
    for key, estimate in bootstrap(one, statistics).items():
        results.setdefault(key[:-1], {})[key[-1]] = estimate
    return results


def compare(first: Path, second: Path, *, as_json: bool) -> None:
    results = paired_differences(first, second)
    if as_json:
        flat = {
            key: {side: estimate.value for side, estimate in sides.items()} | {"interval": sides["difference"].interval}
            for key, sides in results.items()
        }
        print(json.dumps(nest(flat), indent=2))
        return
    titles = {key: " ".join(("group", *key[1:]) if key[0] == "groups" else key[1:]) for key in results}
    width = max(map(len, titles.values()))
    print(f"{'':<{width}}   first  second  difference  95% interval")
    for key, sides in results.items():
        before, after, (difference, interval) = sides.values()
        if difference is None or interval is None:
            print(f"{titles[key]:<{width}}   undefined")
        else:
            figures = f"{before.value:8.3f}{after.value:8.3f}{difference:+12.3f}"
            print(f"{titles[key]:<{width}}{figures}  {interval[0]:+.3f} to {interval[1]:+.3f}")
