from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import cohen_kappa_score, f1_score, roc_auc_score

from monai_psscreen.metrics import compute_screening_metrics
from monai_psscreen.metrics.bootstrap import bootstrap, exact_interval
from monai_psscreen.metrics.clinical import ClinicalMetrics, calibration_slope
from monai_psscreen.metrics.referral import referral_needs
from monai_psscreen.metrics.scores import Need, Scores, TaskScores
from monai_psscreen.metrics.weighted import auc, paper_metrics, screening_metrics
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.thresholds import fit_scaling
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

DR = "diabetic_retinopathy"


def only(*names):
    return Tasks(DEFAULT_TASKS[name] for name in names)


def scores_of(tasks, logits, labels, patients=None, decisions=None):
    codes = np.array([tasks.encode(label) for label in labels])
    return Scores.from_logits(
        np.array(logits, float),
        codes,
        tasks=tasks,
        decisions=decisions or Decisions(),
        datasets=["a"] * len(codes),
        groups={"a": "meta"},
        patients=patients,
    )


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 2, st.integers(0, 3)), min_size=2, max_size=25), st.integers(0, 99))
def test_weighted_metrics_equal_scikit_learn_on_repeated_photos(photos, seed):
    truth, decided, repeats = np.array(photos).T
    assume(len(set(truth[repeats > 0])) > 1)
    probabilities = np.random.default_rng(seed).integers(1, 4, (len(truth), 5)) / 16  # with ties
    found = paper_metrics(TaskScores(np.eye(5, dtype=bool)[truth], probabilities, decided), repeats[None].astype(float))
    truth, decided, probabilities = (np.repeat(array, repeats, axis=0) for array in (truth, decided, probabilities))
    cuts = range(truth.min() + 1, truth.max() + 1)
    assert found["F"] == pytest.approx(f1_score(truth, decided, average="macro"))
    assert found["QWK"] == pytest.approx(cohen_kappa_score(truth, decided, weights="quadratic"))
    assert found["AUC"] == pytest.approx(
        np.mean([roc_auc_score(truth >= cut, probabilities[:, cut:].sum(1)) for cut in cuts])
    )


def test_a_task_with_one_class_is_undefined_and_spoils_no_mean():
    labels = [[1, -1], [-1, -1], [0, -1]]
    metrics = compute_screening_metrics(
        [[2, 1], [-2, 1], [9, 1]], labels, datasets=["a"] * 3, tasks=only("amd", "glaucoma")
    )
    assert metrics["datasets"]["a"]["glaucoma"] == {"n": 3, "F": None, "QWK": None, "AUC": None}
    assert metrics["datasets"]["a"]["amd"]["n"] == 2
    assert metrics["groups"]["meta"] == {"mF": 1, "mQWK": 1, "mAUC": 1}


def test_a_coarse_grade_counts_only_at_the_cut_offs_that_it_settles():
    scores = scores_of(only(DR), 9 * np.eye(5)[[0, 4, 0]], [{DR: 0}, {DR: 4}, {DR: [1, 2, 3]}]).tasks[DR]
    assert [scores.from_grade(grade).known.sum() for grade in (1, 2, 3, 4)] == [3, 2, 2, 3]
    metrics = paper_metrics(scores, np.ones((1, 3)))
    assert metrics["F"] == metrics["QWK"] == 1
    assert metrics["AUC"] == pytest.approx((0.75 + 1 + 1 + 1) / 4)


def test_predictive_values():
    truth, decided = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [9, 1, 2, 8], axis=0).T
    found = screening_metrics(
        TaskScores(np.eye(2, dtype=bool)[truth], np.eye(2)[decided], decided), np.ones((1, 20)), 0.1
    )
    assert [value.item() for value in found.values()] == pytest.approx([0.9, 0.8, 9 / 11, 8 / 9, 9 / 27, 72 / 73])


def test_referral_is_by_the_worse_eye_and_known_only_where_labels_settle_it():
    tasks = only("normal", "glaucoma", DR)
    clear, mild = {"glaucoma": 0, DR: 0}, {"glaucoma": 0, DR: 1}
    eyes = [{"normal": 1}, mild, clear, {DR: 2}, clear, {"glaucoma": 0}, clear, {"glaucoma": 0, DR: [1, 2]}]
    needs = referral_needs([*eyes, {"normal": 0}], np.arange(9) // 2, tasks, Decisions().rule(tasks))
    assert needs[::2].tolist() == [Need.NO, Need.YES, Need.UNKNOWN, Need.MAYBE, Need.MAYBE]
    # A normal eye is clear of the diseases also for a model without that task.
    assert referral_needs([{"normal": 1}], np.array([0]), only(DR), {DR: 2}) == Need.NO


@given(st.lists(st.floats(-8, 8), min_size=5, max_size=5), st.floats(0.01, 0.99))
def test_a_graded_threshold_decides_the_side_and_referral_agrees(logits, threshold):
    tasks, decisions = only(DR), Decisions(thresholds={DR: threshold}, threshold_grades={DR: 2})
    probabilities = decisions.probabilities(tasks[DR], np.array([logits]))
    assume(abs(probabilities[0, 2:].sum() - threshold) > 1e-9)
    referable = decisions.decide(tasks[DR], probabilities)[0] >= 2
    assert (
        referable
        == (probabilities[0, 2:].sum() > threshold)
        == (decisions.margins(tasks, {DR: probabilities})[DR][0] > 0)
    )


def test_intervals_cover_the_truth_although_eyes_are_correlated():
    random, covered = np.random.default_rng(0), []
    truths = {("AUC",): norm.cdf(1.2 / 2**0.5), ("sensitivity",): norm.cdf(0.6)}
    for _ in range(300):
        sick = np.repeat(random.random(200) < 0.4, 2)
        logits = (
            1.2 * sick - 0.6 + 0.9**0.5 * np.repeat(random.normal(size=200), 2) + 0.1**0.5 * random.normal(size=400)
        )
        scores = scores_of(only("amd"), logits[:, None], [{"amd": int(eye)} for eye in sick], np.arange(400) // 2)

        def statistics(weights, task=scores.tasks["amd"]):
            return {
                ("AUC",): auc(task, weights),
                ("sensitivity",): screening_metrics(task, weights, None)["sensitivity"],
            }

        estimates = bootstrap(scores, statistics, resamples=300, seed=len(covered))
        covered.append(
            [estimates[key].interval[0] <= truth <= estimates[key].interval[1] for key, truth in truths.items()]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


def test_a_sample_without_a_mistake_still_has_an_interval():
    tasks = only("amd")
    scores = scores_of(tasks, [[3]] * 10 + [[-3]] * 2, [{"amd": 1}] * 10 + [{"amd": 0}] * 2, np.arange(12) // 2)
    estimate = ClinicalMetrics(scores, tasks, Decisions()).estimate(resamples=100, seed=0)[
        "screening", "a", "amd", "sensitivity"
    ]
    assert (estimate.value, estimate.interval) == (1, pytest.approx((0.478, 1), abs=1e-3))  # Clopper-Pearson, 5 of 5


def estimates_of(logits, labels, **fields):
    scores = replace(scores_of(only("amd"), np.c_[logits], [{"amd": label} for label in labels]), **fields)
    return ClinicalMetrics(scores, only("amd"), Decisions()).estimate(resamples=200, seed=0)


@pytest.mark.parametrize("photos_each", [1, 2])
def test_a_miss_never_raises_the_lower_bound(photos_each):
    bounds = [
        estimates_of(np.repeat([-1, 1], [missed, 30 - missed]), [1] * 30, patients=np.arange(30) // photos_each)[
            "screening", "a", "amd", "sensitivity"
        ].interval[0]
        for missed in range(6)
    ]
    assert all(np.diff(bounds) < 0)
    assert bounds[1] <= binomtest(29, 30).proportion_ci().low + 1e-9


@given(st.integers(0, 40), st.integers(0, 40), st.floats(0.1, 50))
def test_with_equal_weights_the_exact_interval_is_clopper_and_pearsons(hits, misses, weight):
    assume(hits + misses)
    interval = exact_interval(np.full(hits, weight), np.full(misses, weight), heaviest=(weight, weight))
    assert interval == pytest.approx(tuple(binomtest(hits, hits + misses).proportion_ci()), abs=1e-6)


def test_an_audit_that_finds_no_miss_does_not_show_that_there_is_none():
    # All 50 referrals were graded, and one in twenty of the cleared.
    weights = np.repeat([1.0, 20], [50, 30])
    estimates = estimates_of(np.repeat([1, -1], [50, 30]), [1] * 50 + [0] * 30, weights=weights)
    sensitivity, interval = estimates["screening", "a", "amd", "sensitivity"]
    assert sensitivity == 1 and 0.35 < interval[0] < 0.45  # Up to 3.7 unseen misses stand for 74.
    assert estimates["screening", "a", "amd", "PPV"].interval[0] == pytest.approx(0.025 ** (1 / 50))


def test_subgroups_are_compared_with_the_largest():
    found = np.repeat([1, -1, 1, -1], [56, 14, 48, 32])
    estimates = estimates_of(found, [1] * 150, subgroups={"sex": np.repeat(["F", "M"], [70, 80]).astype(object)})
    gap, interval = estimates["subgroups", "sex", "F", "differences", "a", "amd", "sensitivity"]
    # Newcombe (1998) gives 0.052 to 0.334 for these counts, from Wilson's bounds, which are a little narrower.
    assert gap == pytest.approx(0.2) and interval == pytest.approx((0.045, 0.345), abs=0.02)


def test_the_calibration_slope_shows_overconfidence_and_counts_patients():
    random = np.random.default_rng(0)
    odds = random.normal(-1, 1.5, 2000)
    labels = [{"amd": int(ill)} for ill in random.random(2000) < 1 / (1 + np.exp(-odds))]
    task = scores_of(only("amd"), np.c_[2 * odds], labels).tasks["amd"]
    low, high = calibration_slope(task, np.ones(2000), np.arange(2000)).interval
    assert 0.4 < low < 0.5 < high < 0.6
    twice = np.tile(np.arange(2000), 2)
    assert calibration_slope(task.take(twice), np.ones(4000), twice).interval == pytest.approx((low, high), abs=1e-4)
    assert calibration_slope(task.take(np.arange(6)), np.ones(6), np.arange(6)).value is None


def test_scaling_undoes_overconfidence():
    random = np.random.default_rng(0)
    true_logits = random.normal(-1, 1.5, (5000, 1))
    truth = random.random(5000) < 1 / (1 + np.exp(-true_logits[:, 0]))
    scaling = fit_scaling(DEFAULT_TASKS["amd"], 3 * true_logits + 2, np.stack([~truth, truth], 1))
    assert (scaling.scale, scaling.bias[0]) == pytest.approx((1 / 3, -2 / 3), abs=0.06)
