"""Leave one site out: each site's figures when it was held out of training, and when it was not."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_psscreen.apps.study.results import summary_cell
from monai_psscreen.apps.study.runs import Run
from monai_psscreen.apps.study.study_file import Places, Study, plan_runs
from monai_psscreen.data import Collection
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.summary import Key, Statistics, paper_statistics
from monai_psscreen.metrics.weighted import paper_metrics, screening_metrics
from monai_psscreen.referral.decisions import default_grade
from monai_psscreen.reports.scores_table import read_scores
from monai_psscreen.reports.study_tables import Cell, Row

_SITE = "site"
_MEANS = ("mF", "mQWK", "mAUC")
COLUMNS = [f"{side}/{metric}" for side in ("held out", "trained on") for metric in _MEANS]
TASK_COLUMNS = ["AUC", "QWK", "sensitivity", "specificity", "flagged"]


class Site(NamedTuple):
    """``without`` is what a training leaves out for it: itself, and any sites that are held out along with it."""

    name: str
    without: list[str]
    split: str
    tasks: list[str]
    has_training_photos: bool


class Comparison(NamedTuple):
    """One variant at one site. A site without training photos has no ``trained_on`` runs."""

    name: str
    tasks: list[str]
    held_out: list[Run]
    trained_on: list[Run]


def plan_comparisons(study: Study, places: Places) -> tuple[list[Comparison], list[str]]:
    """Also return, for the table's legend, what is scored at each site."""

    def runs(site: Site, without: list[str]) -> list[list[Run]]:
        update = {
            "settings": study.settings | ({"held_out_sites": without} if without else {}),
            "evaluation": study.evaluation | {"site": site.name, "split": site.split},
        }
        planned = plan_runs(study.model_copy(update=update), places)
        return [[replace(run, costed=False) for run in own] for own in planned]

    comparisons, notes = [], []
    for site in _sites(places.read(places.datasets), study.hold_out):
        if not site.tasks:
            notes.append(f"{site.name} is left out: it has no test or validation label that the other sites can teach.")
            continue
        photos = "test photos" if site.split == "test" else 'validation photos, so "trained on" is too good'
        notes.append(f"{site.name}: {', '.join(site.tasks)}, on its {photos}.")
        # Without training photos of its own, the site is held out of the ordinary run too.
        unseen, seen = runs(site, site.without), runs(site, [])
        for variant, held_out, trained_on in zip(study.variants, unseen, seen, strict=True):
            held_out = [replace(run, label=f"{run.label}, without {site.name}") for run in held_out]
            trained_on = [replace(run, label=f"{run.label}, with {site.name}") for run in trained_on]
            name = f"{site.name}: {variant.name}"
            comparisons.append(Comparison(name, site.tasks, held_out, trained_on if site.has_training_photos else []))
    if not comparisons:
        raise InputError(f"hold_out: no site of {places.datasets} can be scored. " + " ".join(notes))
    return comparisons, notes


def _sites(collection: Collection, hold_out: str | list[str | list[str]]) -> list[Site]:
    site_of = collection.sites
    entries = list(dict.fromkeys(site_of.values())) if hold_out == "all" else hold_out
    learnt_from = {site_of[record.dataset] for record in collection.records if record.split != "test"}
    sites = []
    for entry in entries:
        together = [entry] if isinstance(entry, str) else entry
        collection.require_sites(together)
        classes = defaultdict(set)
        for record in collection.split("train"):
            if site_of[record.dataset] not in together:
                for task, label in record.labels.items():
                    classes[task].add(label)
        for name in together:
            own = [record for record in collection.records if site_of[record.dataset] == name]
            split = "test" if any(record.split == "test" for record in own) else "valid"
            labelled = {task for record in own if record.split == split for task in record.labels}
            tasks = [task for task in collection.tasks if task in labelled and len(classes[task]) > 1]
            trains = any(record.split == "train" for record in own)
            sites.append(Site(name, sorted(learnt_from.intersection(together)), split, tasks, trains))
    return sites


def comparison_row(comparison: Comparison) -> Row:
    """The means over the site's tasks."""
    sides = comparison.held_out, comparison.trained_on
    cells = [_cell(side, comparison.tasks, ("groups", _SITE, metric)) for side in sides for metric in _MEANS]
    return _row(comparison.name, [*sides[0], *sides[1]], cells)


def task_rows(comparison: Comparison) -> list[Row]:
    """Each task at the held-out site. For one that the site does not label, only the share flagged is known."""
    runs = comparison.held_out
    names = dict.fromkeys(
        key[1] for run in runs if run.finished for key in _figures(run.results, ()) if key[0] == "task"
    )
    return [
        _row(f"{comparison.name}: {name}", runs, [_cell(runs, (), ("task", name, column)) for column in TASK_COLUMNS])
        for name in names
    ]


def _row(name: str, runs: list[Run], cells: list[Cell]) -> Row:
    return Row(name, sum(run.finished for run in runs), len(runs), cells, {})


def _cell(runs: list[Run], tasks: Sequence[str], key: Key) -> Cell:
    finished = [_figures(run.results, tuple(tasks)) for run in runs if run.finished]
    return summary_cell([figures.get(key, Estimate(None, None)) for figures in finished], None)


@cache
def _figures(results: Path, tasks: tuple[str, ...]) -> dict[Key, Estimate]:
    """The means over these tasks; or, given none, each task's own figures on all of the site's photos."""
    scores = read_scores(results)[0]
    if tasks:
        taught = {name: task for name, task in scores.tasks.items() if name in tasks}
        scores = replace(scores, tasks=taught, groups=dict.fromkeys(scores.groups, _SITE))
        return bootstrap(scores, lambda weights: paper_statistics(scores, weights))
    rule = json.loads((results / "metrics.json").read_bytes())["decisions"]["referral"]

    def statistics(weights: np.ndarray) -> Statistics:
        found: Statistics = {}
        for name, task in scores.tasks.items():
            binary = task.from_grade(rule.get(name, default_grade(name, task.possible.shape[1])))
            own = paper_metrics(task, weights) | screening_metrics(binary, weights, None)
            own["flagged"] = weights @ binary.decisions / weights.sum(1)
            found |= {("task", name, column): own[column] for column in TASK_COLUMNS}
        return found

    return bootstrap(scores, statistics)
