"""``psscreen compare``: the paired difference between two evaluations of the same photos."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.summary import Key, Statistics, nest, paper_statistics
from monai_psscreen.reports.scores_table import read_scores


def paired_differences(pairs: Sequence[Sequence[Path]]) -> dict[Key, dict[str, Estimate]]:
    """Each metric's mean over the firsts and over the seconds, and their difference. All get the same resamples."""
    evaluations = _alike([read_scores(folder) for pair in pairs for folder in pair])

    def statistics(weights: np.ndarray) -> Statistics:
        figures = [paper_statistics(scores, weights) for scores in evaluations]
        sides: Statistics = {}
        for key in (key for key in figures[0] if all(key in each for each in figures)):
            first, second = (np.mean([each[key] for each in figures[side::2]], axis=0) for side in (0, 1))
            sides |= {(*key, "first"): first, (*key, "second"): second, (*key, "difference"): second - first}
        return sides

    results: dict[Key, dict[str, Estimate]] = {}
    for key, estimate in bootstrap(evaluations[0], statistics).items():
        results.setdefault(key[:-1], {})[key[-1]] = estimate
    return results


def _alike(evaluations: list[tuple[Scores, list[str]]]) -> list[Scores]:
    """Keep the tasks that all have, and refuse other photos or labels."""
    one = evaluations[0][0]
    shared = [name for name in one.tasks if all(name in scores.tasks for scores, _ in evaluations)]
    photos = [
        [f"{dataset}/{name}" for dataset, name in zip(s.datasets, names, strict=True)] for s, names in evaluations
    ]
    for (other, _), own in zip(evaluations, photos, strict=True):
        if own != photos[0]:
            odd = first_few(sorted(set(own) ^ set(photos[0])))
            raise InputError(f"The evaluations are of different photos ({odd}). Use the same datasets and split.")
        differing = [
            name for name in shared if not np.array_equal(one.tasks[name].possible, other.tasks[name].possible)
        ]
        if differing:
            raise InputError(f"The evaluations have different labels for {first_few(differing)}. Use the same tables.")
    if not shared:
        raise InputError("The models have no task in common.")
    return [
        replace(one, tasks={name: scores.tasks[name] for name in shared}, overlaps=scores.overlaps)
        for scores, _ in evaluations
    ]


def compare(first: Path, second: Path, *, also: list[list[Path]], as_json: bool) -> None:
    results = paired_differences([[first, second], *also])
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
