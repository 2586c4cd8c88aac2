"""Leave one site out: each site's figures when it was held out of training, and when it was not."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.apps.study.results import summary_cell
from monai_psscreen.apps.study.runs import Run
from monai_psscreen.apps.study.study_file import Study, plan_runs
from monai_psscreen.data import Collection, read_datasets
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.summary import paper_statistics
from monai_psscreen.reports.scores_table import read_scores
from monai_psscreen.reports.study_tables import Row

_METRICS = ("mF", "mQWK", "mAUC")
COLUMNS = [f"{side}/{metric}" for side in ("held out", "trained on") for metric in _METRICS]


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


def plan_comparisons(
    study: Study, path: Path, *, bundle: Path | None, datasets: Path | None, output: Path
) -> tuple[list[Comparison], list[str]]:
    """Also return, for the table's legend, what is scored at each site."""

    def runs(site: Site, without: list[str]) -> list[list[Run]]:
        update = {
            "settings": study.settings | ({"held_out_sites": without} if without else {}),
            "evaluation": study.evaluation | {"site": site.name, "split": site.split},
        }
        planned = plan_runs(study.model_copy(update=update), path, bundle=bundle, datasets=datasets, output=output)
        return [[replace(run, costed=False) for run in own] for own in planned]

    file = datasets or path.resolve().parent / Path(study.datasets or "datasets.yaml").expanduser()
    comparisons, notes = [], []
    for site in _sites(read_datasets(file), study.hold_out):
        if not site.tasks:
            notes.append(f"{site.name} is left out: it has no test or validation label that the other sites can teach.")
            continue
        photos = "test photos" if site.split == "test" else 'validation photos, which flatters "trained on"'
        notes.append(f"{site.name}: {', '.join(site.tasks)}, on its {photos}.")
        # Without training photos of its own, the site is held out of the ordinary run too.
        unseen, seen = runs(site, site.without), runs(site, [])
        for variant, held_out, trained_on in zip(study.variants, unseen, seen, strict=True):
            held_out = [replace(run, label=f"{run.label}, without {site.name}") for run in held_out]
            trained_on = [replace(run, label=f"{run.label}, with {site.name}") for run in trained_on]
            name = f"{site.name}: {variant.name}"
            comparisons.append(Comparison(name, site.tasks, held_out, trained_on if site.has_training_photos else []))
    if not comparisons:
        raise InputError(f"hold_out: no site of {file} can be scored. " + " ".join(notes))
    return comparisons, notes


def _sites(collection: Collection, hold_out: str | list[str | list[str]]) -> list[Site]:
    site_of = collection.sites
    entries = list(dict.fromkeys(site_of.values())) if hold_out == "all" else hold_out
    learnt_from = {site_of[record.dataset] for record in collection.records if record.split != "test"}
    sites = []
    for together in ([entry] if isinstance(entry, str) else entry for entry in entries):
        collection.require_sites(together)
        classes = defaultdict(set)
        for record in collection.split("train"):
            for task, label in record.labels.items() if site_of[record.dataset] not in together else ():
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
    @cache
    def figures(results: Path) -> dict[tuple[str, ...], Estimate]:
        scores = read_scores(results)[0]
        taught = {name: task for name, task in scores.tasks.items() if name in comparison.tasks}
        scores = replace(scores, tasks=taught, groups=dict.fromkeys(scores.groups, "site"))
        return bootstrap(scores, lambda weights: paper_statistics(scores, weights))

    sides = comparison.held_out, comparison.trained_on
    cells = [
        summary_cell([figures(run.results)["groups", "site", metric] for run in side if run.finished], None)
        for side in sides
        for metric in _METRICS
    ]
    runs = [run for side in sides for run in side]
    return Row(comparison.name, sum(run.finished for run in runs), len(runs), cells, {})
