"""``psscreen calibrate``: fit probabilities and thresholds, and store them with the model."""

from pathlib import Path

import numpy as np

from monai_psscreen.data import PhotoDataset, photo_loader
from monai_psscreen.decisions import Decisions
from monai_psscreen.engines import ScreeningEvaluator
from monai_psscreen.errors import InputError
from monai_psscreen.handlers import ProgressHandler
from monai_psscreen.metrics.calibration import MIN_CASES, fit_decisions
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.weighted import screening_metrics
from monai_psscreen.settings import EvaluationSettings
from monai_psscreen.store import CalibrationInfo, StoredModel
from monai_psscreen.tasks import Tasks
from monai_psscreen.workflows import open_evaluation


def calibrate(
    *,
    bundle: Path,
    datasets: Path | None,
    split: str,
    sensitivity: float | None,
    referral: str | None,
    allow_seen: bool,
    reset: bool,
) -> None:
    if reset:
        return _reset(bundle)
    if sensitivity is not None and not 0 < sensitivity < 1:
        raise InputError(f"--sensitivity: expected a fraction such as 0.9, got {sensitivity}.")
    datasets = datasets or bundle / "datasets.yaml"
    settings = EvaluationSettings(
        bundle_root=bundle, datasets=datasets, split=split, referral=referral, allow_seen=allow_seen
    )
    evaluation = open_evaluation(settings, seen_flag="--allow-seen")
    model = evaluation.model
    dataset = PhotoDataset(evaluation.collection.items(split, labelled=False), size=model.image_size, crop=model.crop)
    evaluator = ScreeningEvaluator(
        device=settings.device,
        val_data_loader=photo_loader(dataset, device=settings.device),
        network=model.load_network(),
        collection=evaluation.collection,
        split=split,
        tasks=model.tasks,
        val_handlers=[ProgressHandler("Scoring")],
    )
    evaluator.run()
    logits, scores = evaluator.state.logits, evaluator.state.scores

    decisions, fitted = fit_decisions(logits, scores, model.tasks, evaluation.decisions, sensitivity=sensitivity)
    if not fitted:
        raise InputError(
            f"No task has {MIN_CASES} positives and {MIN_CASES} negatives in the {split} split. Label more photos."
        )
    record = CalibrationInfo(
        split=split, datasets=list(scores.by_dataset()), photos=len(logits), sensitivity=sensitivity
    )
    model.update(model.info.with_decisions(decisions, record))
    _report(scores.rescored(logits, model.tasks, decisions), model.tasks, decisions, fitted, sensitivity)
    print(f"\nThese figures are from the photos that were fitted. Stored in {bundle / 'models' / 'model.json'}.")


def _reset(bundle: Path) -> None:
    model = StoredModel(bundle)
    model.update(model.info.with_decisions(Decisions.default(model.tasks), None))
    print("The model is uncalibrated again, with the default thresholds and referral rule.")


def _report(scores: Scores, tasks: Tasks, decisions: Decisions, fitted: list[str], target: float | None) -> None:
    print(f"{'':<26}{'positives':>10}{'negatives':>10}{'threshold':>10}{'sensitivity':>13}{'specificity':>13}")
    for name, binary in ClinicalMetrics(scores, tasks, decisions).binary.items():
        negatives, positives = binary.possible[binary.exact].sum(0)
        line = f"{name:<26}{positives:>10}{negatives:>10}"
        if name in fitted:
            threshold = f"{decisions.referral_margin:+.2f}" if name == REFERRAL else f"{decisions.thresholds[name]:.3f}"
            metrics = screening_metrics(binary, np.ones((1, len(binary.decisions))), None)
            line += f"{threshold:>10}{metrics['sensitivity'][0]:>13.2f}{metrics['specificity'][0]:>13.2f}"
            if target is not None and positives / (positives + 1) < target:
                line += "  too few positives to reach the target on new photos"
        else:
            line += f"  not fitted: needs {MIN_CASES} of each"
        print(line)
