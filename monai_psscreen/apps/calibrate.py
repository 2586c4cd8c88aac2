"""``psscreen calibrate``: fit the model's referral policy to a clinic's photos, and store it with the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from monai_psscreen.apps.starter import shipped_policy
from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.shift import MIN_PHOTOS
from monai_psscreen.model_info import CalibrationInfo, ModelInfo
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim, fit_policy
from monai_psscreen.referral.review import PolicyReview
from monai_psscreen.referral.sample import YES_NO_HINT, Sample
from monai_psscreen.referral.thresholds import MIN_CASES
from monai_psscreen.settings import OTHER_TASKS, EvaluationSettings, Rule, Share, Targets, Validated, parse_by_task
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.results import sole_writer
from monai_psscreen.workflows import open_evaluation
from monai_psscreen.workflows.passes import score_folder, score_items


class _ByTask(Validated):
    """The flags that name tasks. Each may be repeated, or hold several between commas."""

    sensitivity: Targets = Field(default_factory=dict)
    rate: Annotated[dict[str, Share], BeforeValidator(parse_by_task)] = Field(default_factory=dict)
    referral: Rule = Field(default_factory=dict)
    exclude: Annotated[dict[str, None], BeforeValidator(parse_by_task)] = Field(default_factory=dict)


class _Proposal(NamedTuple):
    """A new description of the model, and the reasons not to store it."""

    info: ModelInfo
    objections: Sequence[str] = ()


def calibrate(
    *,
    bundle: Path,
    datasets: Path | None,
    split: str | None,
    sensitivity: Sequence[str],
    best_f1: bool,
    allow_seen: bool,
    force: bool,
    photos: Path | None,
    rate: Sequence[str],
    referral: Sequence[str],
    exclude: Sequence[str],
    reset: bool,
    dry_run: bool,
    device: str,
    cache_dir: Path | None,
) -> None:
    of_labels = {"--datasets": datasets, "--split": split, "--sensitivity": sensitivity, "--best-f1": best_f1}
    of_labels |= {"--allow-seen": allow_seen, "--force": force}
    given = {"sensitivity": sensitivity, "rate": rate, "referral": referral, "exclude": exclude}
    flags = _ByTask(**{name: value for name, value in given.items() if value})
    settings = EvaluationSettings(
        bundle_root=bundle,
        datasets=datasets or bundle / "datasets.yaml",
        split=split or "valid",
        allow_seen=allow_seen,
        device=device,
        cache_dir=cache_dir or (bundle / "cache" if (bundle / "cache").is_dir() else None),
    )
    with sole_writer(bundle / "models"):
        model = StoredModel(bundle)
        start = model.decisions.amended(model.tasks, refer=flags.referral, exclude=flags.exclude)
        if reset:
            _refuse("--reset", of_labels | {"--photos": photos} | {f"--{name}": value for name, value in given.items()})
            proposal = _reset(model.info)
        elif photos and rate:
            _refuse("--photos and --rate", of_labels)
            proposal = _from_rates(model, start, Aim(goal="rates", rates=flags.rate), photos, settings)
        elif photos or rate:
            raise InputError("--photos and --rate go together, as in: --photos DIR --rate glaucoma:0.05")
        else:
            aim = Aim(goal="f1" if best_f1 else "sensitivity", sensitivity=flags.sensitivity)
            proposal = _from_labels(model, start, aim, settings)
        _conclude(model, proposal, dry_run=dry_run, force=force)


def _refuse(beside: str, flags: Mapping[str, object]) -> None:
    given = [flag for flag, value in flags.items() if value]
    if given:
        raise InputError(f"{', '.join(given)} would have no effect beside {beside}. Leave one or the other out.")


def _conclude(model: StoredModel, proposal: _Proposal, *, dry_run: bool, force: bool) -> None:
    before, info, objections = model.info.id, proposal.info, "; ".join(proposal.objections)
    print(f"\nRefers: {info.rule_in_words(model.tasks)}.")
    print(f"Excluded with --exclude: {', '.join(info.excluded) or 'nothing'}.")
    if dry_run:
        print("This was a dry run, so nothing was stored.")
        if objections:
            print(f"Storing it would take --force, because {objections}.")
        return
    if objections and not force:
        raise InputError(
            f"Nothing was stored, because {objections}. Check the labels, try another --sensitivity or fine-tuning, "
            "or store it all the same with --force."
        )
    model.update(info)
    if info.id == before:
        print(f"Model {before} is unchanged.")
    else:
        print(f"{model.weights_path.parent} now holds model {info.id}. To undo this: psscreen restore {before}")


def _reset(info: ModelInfo) -> _Proposal:
    trained = info.model_copy(update={"as_trained": info.as_trained or shipped_policy(info)}).uncalibrated()
    if trained.id == info.id:
        print("The model records no other policy than the one that it has.")
    else:
        print("Going back to the policy that the model was trained or shipped with.")
    return _Proposal(trained)


def _from_labels(model: StoredModel, start: Decisions, aim: Aim, settings: EvaluationSettings) -> _Proposal:
    aim.check_targets(start.rule(model.tasks))
    evaluation = open_evaluation(settings, seen_flag="--allow-seen")
    items = evaluation.collection.items(settings.split, labelled=False)
    logits = score_items(model, items, device=settings.device, cache_dir=settings.cache_dir).logits
    labels, weights = zip(*((record.labels, record.weight) for record in evaluation.records), strict=True)
    sample = Sample.for_calibration(model.tasks, logits, labels, weights)
    policy, fitted = fit_policy(sample, aim, start)
    review = PolicyReview(sample, aim, model.decisions, policy, changed=fitted)
    print("\n".join(review.table()))

    unfitted = [name for name in aim.sensitivity if name != OTHER_TASKS and name not in fitted]
    if unfitted or not fitted:
        graded = any(task.graded for task in model.tasks.values())
        raise InputError(
            f"Fitting {', '.join(unfitted) or 'a task'} takes {MIN_CASES} positives and {MIN_CASES} negatives in the "
            f"{settings.split} split. Label more photos, or give the rates that you expect with --photos and --rate."
            + (f" {YES_NO_HINT}" if graded else "")
        )
    record = CalibrationInfo(
        split=settings.split,
        datasets=list(dict.fromkeys(record.dataset for record in evaluation.records)),
        photos=len(logits),
        sensitivity=aim.targets(name for name in fitted if name in policy.rule(model.tasks)),
        positive_rates=_expected_rates(model, policy, sample, fitted),
    )
    return _Proposal(model.info.calibrated(policy, record), review.objections())


def _from_rates(
    model: StoredModel, start: Decisions, aim: Aim, folder: Path, settings: EvaluationSettings
) -> _Proposal:
    tasks, names = model.tasks, [*model.tasks, REFERRAL]
    for name in aim.rates:
        if name not in names:
            raise InputError(
                f"--rate: the model has no task {name!r}.{did_you_mean(name, names)} It has {', '.join(names)}."
            )
    logits = score_folder(model, folder, device=settings.device, cache_dir=settings.cache_dir)[1].logits
    for name, rate in aim.rates.items():
        needed = max(MIN_PHOTOS, round(1 / min(rate, 1 - rate)))
        if len(logits) < needed:
            raise InputError(
                f"A rate of {rate:g} for {name} needs {needed} usable photos, and {folder} has {len(logits)}."
            )
    sample = Sample.for_calibration(tasks, logits, [{}] * len(logits))
    policy, fitted = fit_policy(sample, aim, start)

    print(f"{f'Flagged, of {len(logits)} photos':<30}{'before':>8}{'now':>8}")
    before, now = (
        each.positive_rates(tasks, each.classes(tasks, logits)) | {REFERRAL: each.refers(tasks, logits).mean()}
        for each in (model.decisions, policy)
    )
    for name in names:
        print(f"{name:<30}{before[name]:>8.1%}{now[name]:>8.1%}{'' if name in (*fitted, REFERRAL) else '  as it was'}")
    print("This sets how many photos are flagged. Only labels can show whether they are the right ones.")
    record = CalibrationInfo(
        photos=len(logits), rates=dict(aim.rates), positive_rates=_expected_rates(model, policy, sample, fitted)
    )
    return _Proposal(model.info.calibrated(policy, record))


def _expected_rates(model: StoredModel, policy: Decisions, sample: Sample, fitted: list[str]) -> dict[str, float]:
    """The share of these photos that each fitted task flags, beside the earlier shares of the other tasks."""
    rates = policy.positive_rates(model.tasks, policy.classes(model.tasks, sample.logits), sample.weights)
    earlier = model.info.origin.calibration
    return (earlier.positive_rates if earlier else {}) | {name: rates[name] for name in fitted}
