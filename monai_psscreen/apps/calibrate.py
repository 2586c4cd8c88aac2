"""``psscreen calibrate``: fit probabilities and thresholds, and store them with the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from monai_psscreen._results import sole_writer
from monai_psscreen.decisions import Decisions
from monai_psscreen.engines.passes import score_folder, score_items
from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.metrics.calibration import MIN_CASES, fit_decisions, fit_rates
from monai_psscreen.metrics.clinical import ClinicalMetrics, cut_name
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.shift import MIN_PHOTOS
from monai_psscreen.model_info import CalibrationInfo
from monai_psscreen.settings import EvaluationSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import Tasks
from monai_psscreen.workflows import open_evaluation
from monai_psscreen.workflows.evaluation import score_records


def calibrate(
    *,
    bundle: Path,
    datasets: Path | None,
    split: str | None,
    sensitivity: float | None,
    referral: str | None,
    allow_seen: bool,
    reset: bool,
    photos: Path | None = None,
    rate: Sequence[str] = (),
    device: str = "auto",
    cache_dir: Path | None = None,
) -> None:
    labelled = {"--datasets": datasets, "--split": split, "--sensitivity": sensitivity, "--allow-seen": allow_seen}
    settings = EvaluationSettings(
        bundle_root=bundle,
        datasets=datasets or bundle / "datasets.yaml",
        split=split or "valid",
        referral=referral,
        allow_seen=allow_seen,
        device=device,
        cache_dir=cache_dir or (bundle / "cache" if (bundle / "cache").is_dir() else None),
    )
    with sole_writer(bundle / "models"):
        if reset:
            _refuse("--reset", {"--photos": photos, "--rate": rate})
            if idle := [flag for flag, value in (labelled | {"--referral": referral}).items() if value]:
                print(f"Beside --reset, {', '.join(idle)} has no effect.")
            _reset(StoredModel(bundle))
        elif photos and rate:
            _refuse("--photos and --rate", labelled)
            _from_rates(settings, photos, rate)
        elif photos or rate:
            raise InputError("--photos and --rate go together, as in: --photos DIR --rate glaucoma:0.05")
        else:
            _from_labels(settings, sensitivity)
    print(f"Stored in {bundle / 'models' / 'model.json'}.")


def _refuse(beside: str, flags: Mapping[str, object]) -> None:
    if given := [flag for flag, value in flags.items() if value]:
        raise InputError(f"{', '.join(given)} would have no effect beside {beside}. Leave one or the other out.")


def _reset(model: StoredModel) -> None:
    model.update(model.info.with_decisions(Decisions.default(model.tasks), None))
    print("The model is uncalibrated again, with the default thresholds and referral rule.")


def _from_labels(settings: EvaluationSettings, sensitivity: float | None) -> None:
    if sensitivity is not None and not 0 < sensitivity < 1:
        raise InputError(f"--sensitivity: expected a fraction such as 0.9, got {sensitivity}.")
    evaluation = open_evaluation(settings, seen_flag="--allow-seen")
    model, collection, tasks = evaluation.model, evaluation.collection, evaluation.model.tasks
    items = collection.items(settings.split, labelled=False)
    logits = score_items(model, items, device=settings.device, cache_dir=settings.cache_dir).logits
    before = score_records(
        evaluation.records, logits, tasks=tasks, decisions=evaluation.decisions, groups=collection.groups
    )
    decisions, fitted = fit_decisions(logits, before, tasks, evaluation.decisions, sensitivity=sensitivity, shrink=True)
    if not fitted:
        raise InputError(
            f"No task has {MIN_CASES} positives and {MIN_CASES} negatives in the {settings.split} split. Label more "
            "photos, or give the rates that you expect with --photos and --rate."
        )
    record = CalibrationInfo(
        split=settings.split, datasets=list(before.by_dataset()), photos=len(logits), sensitivity=sensitivity
    )
    _store(model, decisions, record, logits, fitted)
    _print_figures(
        before, before.rescored(logits, tasks, decisions), tasks, (evaluation.decisions, decisions), fitted, sensitivity
    )


def _from_rates(settings: EvaluationSettings, folder: Path, given: Sequence[str]) -> None:
    model = StoredModel(settings.bundle_root)
    tasks, rates = model.tasks, _read_rates(given, [*model.tasks, REFERRAL])
    logits = score_folder(model, folder, device=settings.device, cache_dir=settings.cache_dir)[1].logits
    for name, rate in rates.items():
        if len(logits) < (needed := max(MIN_PHOTOS, round(1 / min(rate, 1 - rate)))):
            raise InputError(
                f"A rate of {rate:g} for {name} needs {needed} usable photos, and {folder} has {len(logits)}."
            )
    current = model.decisions.with_rule(settings.referral, tasks)
    decisions = fit_rates(logits, tasks, current, rates)
    _store(model, decisions, CalibrationInfo(photos=len(logits), rates=rates), logits, list(rates))

    print(f"{f'Flagged, of {len(logits)} photos':<30}{'before':>8}{'now':>8}")
    shares = [
        each.positive_rates(tasks, each.classes(tasks, logits)) | {REFERRAL: each.refers(tasks, logits).mean()}
        for each in (current, decisions)
    ]
    for name in (*tasks, REFERRAL):
        kept = "" if name in rates else "  its margin is as it was" if name == REFERRAL else "  as it was"
        print(f"{name:<30}{shares[0][name]:>8.1%}{shares[1][name]:>8.1%}{kept}")
    print("\nThis sets how many photos are flagged. Only labels can show whether they are the right ones.")


def _read_rates(given: Sequence[str], names: list[str]) -> dict[str, float]:
    rates = {}
    for entry in (part.strip() for text in given for part in text.split(",")):
        name, _, number = (part.strip() for part in entry.rpartition(":"))
        try:
            rate = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            rate = -1
        if not 0 < rate < 1 or not name:
            raise InputError(f"--rate: expected a task and a fraction, as in glaucoma:0.05, got {entry!r}.")
        if name not in names:
            raise InputError(
                f"--rate: the model has no task {name!r}.{did_you_mean(name, names)} It has {', '.join(names)}."
            )
        if name in rates:
            raise InputError(f"--rate: {name} is given twice.")
        rates[name] = rate
    return rates


def _store(
    model: StoredModel, decisions: Decisions, record: CalibrationInfo, logits: np.ndarray, fitted: list[str]
) -> None:
    rates = decisions.positive_rates(model.tasks, decisions.classes(model.tasks, logits))
    earlier = model.info.origin.calibration
    record.positive_rates = (earlier.positive_rates if earlier else {}) | {
        name: rates[name] for name in rates.keys() & fitted
    }
    model.update(model.info.with_decisions(decisions, record))


def _print_figures(
    before: Scores,
    after: Scores,
    tasks: Tasks,
    decisions: tuple[Decisions, Decisions],
    fitted: list[str],
    target: float | None,
) -> None:
    old, new = (ClinicalMetrics(scores, tasks, each) for scores, each in zip((before, after), decisions, strict=True))
    print(f"{'':<26}{'positives':>10}{'negatives':>10}{'threshold':>10}  {'sensitivity':<29}specificity")
    for name, binary in new.binary.items():
        task = new.cuts[name][0] if name in new.cuts else name
        negatives, positives = binary.possible[binary.exact].sum(0)
        line = f"{name:<26}{positives:>10}{negatives:>10}"
        if task not in fitted:
            print(f"{line}  not fitted, and as it was: needs {MIN_CASES} of each")
            continue
        line += f"{_threshold(name, task, tasks, decisions[1]):>10}"
        for side in (1, 0):
            own = binary.exact & binary.possible[:, side]
            line += f"  {_change(old.binary[name].decisions[own] == side, binary.decisions[own] == side):<27}"
        if name in new.cuts and (left_out := (after.tasks[task].known & ~binary.exact).sum()):
            line += f"  leaves out {left_out} with a coarse grade"
        if target is not None and positives / (positives + 1) < target:
            line += "  too few positives to reach the target on new photos"
        print(line.rstrip())
    print("\nBefore > now (95% interval). These are the photos that were fitted, so new ones will do less well.")


def _threshold(row: str, name: str, tasks: Tasks, decisions: Decisions) -> str:
    if row == REFERRAL:
        return f"{decisions.referral_margin:+.2f}"
    fitted_row = cut_name(name, decisions.threshold_grades.get(name, 1), decisions.referable_grade(tasks[name]))
    return f"{decisions.thresholds[name]:.3f}" if row == fitted_row else ""


def _change(right_before: np.ndarray, right_now: np.ndarray) -> str:
    if not len(right_now):
        return "undefined"
    low, high = binomtest(int(right_now.sum()), len(right_now)).proportion_ci(method="wilson")
    return f"{right_before.mean():.2f} > {right_now.mean():.2f} ({low:.2f} to {high:.2f})"
