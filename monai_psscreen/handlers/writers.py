"""Writing the results of an evaluation or a screening run, on the first rank."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from monai_psscreen._files import write_json
from monai_psscreen._spreadsheet import write_csv
from monai_psscreen.data.folder_dataset import OK
from monai_psscreen.data.folders import is_photo
from monai_psscreen.decisions import Decisions
from monai_psscreen.engines import EvaluationPlan, ScreeningPlan
from monai_psscreen.engines.process import is_main
from monai_psscreen.engines.screening import PATIENTS, PREDICTIONS, REPORT
from monai_psscreen.errors import InputError, _some
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.summary import nest, sample_sizes
from monai_psscreen.reports.predictions import Predictions, Referral
from monai_psscreen.reports.scores_table import SCORES, write_scores
from monai_psscreen.reports.screening_page import ScreeningPage

__all__ = ["EvaluationWriter", "ScreeningWriter"]

logger = logging.getLogger(__name__)

_OWN_PAGE = 'content="monai_psscreen'


def _remove_outdated(path: Path, mark: str) -> None:
    """An earlier run's file would pass for this run's. A user's file of the same name lacks the mark, and stays."""
    if path.is_file():
        with path.open("rb") as file:
            ours = mark.encode() in file.read(200)
        if ours:
            path.unlink()


class _Writer:
    def __init__(self, plan: Any) -> None:
        self._plan = plan

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _write(self, engine: Any) -> None:
        raise NotImplementedError


class EvaluationWriter(_Writer):
    """Write ``metrics.json``, ``scores.csv`` and ``report.html`` when a :class:`ScreeningEvaluator` completes."""

    _plan: EvaluationPlan

    def _write(self, engine: Any) -> None:
        plan, settings, scores = self._plan, self._plan.settings, engine.state.scores
        metrics = ClinicalMetrics(
            scores,
            plan.model.tasks,
            plan.decisions,
            prevalence=settings.prevalence,
            accuracy=plan.model._info.family == "gcnet",
        )
        estimates = metrics.estimate(resamples=settings.resamples, seed=settings.seed)
        counts = {
            dataset: {
                "photos": len(rows),
                "patients": len({plan._records[row].patient for row in rows} - {None}) or None,
            }
            for dataset, rows in scores.by_dataset().items()
        }
        sizes = sample_sizes(scores) | {(*key, "n"): size for key, size in metrics.sizes().items()}
        content = nest(sizes | {key: estimate.value for key, estimate in estimates.items()})
        content |= {
            "intervals": nest({key: estimate.interval for key, estimate in estimates.items()}),
            "counts": counts,
            "left_out": plan.collection.left_out,
            "not_scored": plan._unscored,
            "split": settings.split,
            "runtime": settings.runtime,
            "prevalence": settings.prevalence,
            "photos_trained_on": plan._seen,
            "weights_sha256": plan.model._info.weights_sha256,
            "decisions": plan.decisions.model_dump(include=set(Decisions.model_fields)),
        }
        write_scores(settings.output_dir / SCORES, scores, [record.name for record in plan._records])
        write_json(settings.output_dir / "metrics.json", content)
        if settings.report:
            from monai_psscreen.reports.evaluation_page import write_evaluation_page  # loads Matplotlib

            write_evaluation_page(settings.output_dir / REPORT, plan, metrics, estimates, counts)
        else:
            _remove_outdated(settings.output_dir / REPORT, _OWN_PAGE)
        logger.info("Wrote the results to %s.", settings.output_dir)


class ScreeningWriter(_Writer):
    """Write ``predictions.csv``, ``patients.csv`` and ``report.html`` when a :class:`FolderEvaluator` completes."""

    _plan: ScreeningPlan

    def _write(self, engine: Any) -> None:
        plan, folder = self._plan, self._plan.settings.output_dir
        outcomes = plan._journal.read()
        if lost := [name for name in plan._names if name not in outcomes]:
            raise InputError(f"{folder} has no rows for {_some(lost)}. All ranks must write to the same shared folder.")
        predictions = Predictions(
            [outcomes[name] for name in plan._names],
            plan.model.tasks,
            plan._decisions,
            structures=plan.model.structures,
            masks=plan._masks,
        )
        write_csv(folder / PREDICTIONS, predictions.header, predictions.rows())

        notes = []
        referrals = None
        if plan._patients is None:
            _remove_outdated(folder / PATIENTS, ",".join(Referral._fields))
        else:
            referrals = predictions.referrals(plan._patients)
            write_csv(folder / PATIENTS, Referral._fields, referrals)
            strays = [name for name in plan._names if name not in plan._patients]
            if strays := [name for name in strays if is_photo(plan.settings.dataset_dir / name)]:
                notes.append(
                    f"{len(strays)} photo(s) belong to no patient, and are not in {PATIENTS}: {_some(strays)}."
                )
                logger.warning("%s", notes[-1])
        if plan.settings.report:
            ScreeningPage(plan, predictions).write(folder / REPORT, plan._patients or {}, referrals, notes)
        else:
            _remove_outdated(folder / REPORT, _OWN_PAGE)
        plan._journal.discard()

        tally = Counter((outcome.status == OK, bool(outcome.message)) for outcome in predictions.outcomes)
        scored = tally[True, False] + tally[True, True]
        logger.info(
            "Scored %d photo(s), %d with a warning; %d file(s) not scored. Wrote the results to %s.",
            *(scored, tally[True, True], tally[False, True], folder),
        )
