"""Fitting a referral policy, on scores whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from monai_psscreen import InputError
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim, fit_policy
from monai_psscreen.referral.review import PolicyReview
from monai_psscreen.referral.sample import Sample
from monai_psscreen.referral.thresholds import f1_cut, sensitive_cut
from monai_psscreen.tasks import DEFAULT_TASKS, Task, Tasks

DR = "diabetic_retinopathy"
TASKS = Tasks([DEFAULT_TASKS["glaucoma"], DEFAULT_TASKS[DR]])


def draw(size, seed, *, skill=2.0):
    """Logits, and the truth of both tasks. DR has one score of severity, as in the robust recipe."""
    random = np.random.default_rng(seed)
    glaucoma, grades = (random.random(size) < 0.15).astype(int), random.choice(5, size, p=[0.5, 0.1, 0.2, 0.1, 0.1])
    severity = 0.5 * skill * grades + random.normal(0, 0.7, size)
    by_grade = severity[:, None] * np.arange(5) - np.arange(5) ** 2 / 2
    return np.column_stack([skill * glaucoma + random.normal(size=size), by_grade]), glaucoma, grades


def sample_of(logits, **labels):
    rows = [dict(zip(labels, values, strict=True)) for values in zip(*labels.values(), strict=True)]
    return Sample.for_calibration(TASKS, logits, rows)


def labelled(size, seed, **options):
    logits, glaucoma, grades = draw(size, seed, **options)
    return sample_of(logits, glaucoma=glaucoma, **{DR: grades})


def objections(sample, aim):
    policy, fitted = fit_policy(sample, aim, Decisions())
    return " ".join(PolicyReview(sample, aim, Decisions(), policy, changed=fitted).objections())


def test_each_tasks_target_is_met_on_new_photos_and_every_case_found_is_referred():
    aim, reached = Aim(sensitivity={"glaucoma": 0.75}), []
    logits, glaucoma, grades = draw(6000, seed=100)
    for seed in range(10):
        policy, _ = fit_policy(labelled(300, seed), aim, Decisions(referral_margin=2))
        classes = policy.classes(TASKS, logits)
        reached.append([classes["glaucoma"][glaucoma == 1].mean(), (classes[DR] >= 2)[grades >= 2].mean()])
        assert np.array_equal(policy.refers(TASKS, logits), (classes["glaucoma"] == 1) | (classes[DR] >= 2))
    above_target = np.mean(reached, axis=0) - [0.75, 0.9]
    assert np.all(above_target > 0) and np.all(above_target < 0.08)


@given(st.integers(0, 1000), st.integers(5, 60), st.floats(0.05, 0.99), st.floats(0, 8))
def test_a_threshold_finds_its_target_and_gives_up_no_case_for_nothing(seed, count, target, gap):
    random = np.random.default_rng(seed)
    positives, negatives = gap + random.normal(size=count), random.normal(size=30)
    cut = sensitive_cut(positives, negatives, target)
    assert np.mean(positives > cut) >= target
    missed = positives[positives <= cut]
    assert not len(missed) or missed.max() < negatives[negatives <= cut].max(initial=np.inf)


def test_the_cut_for_best_f_is_the_best_of_all_cuts():
    random = np.random.default_rng(0)
    truth = random.random(80) < 0.3
    scores = truth + random.normal(size=80).round(1)
    best = max(f1_score(truth, scores >= cut, average="macro") for cut in scores)
    assert f1_score(truth, scores > f1_cut(scores[truth], scores[~truth]), average="macro") == pytest.approx(best)


@pytest.mark.parametrize("yes", [(1, 2, 3, 4), (2, 3, 4)])
@pytest.mark.parametrize("retrained", [None, [DR]])
def test_yes_or_no_fits_the_threshold_and_keeps_the_severe_grades_apart(yes, retrained):
    earlier, _ = fit_policy(labelled(1000, seed=0), Aim(goal="sites"), Decisions())
    logits, _, grades = draw(400, seed=1)
    sample = sample_of(logits, **{DR: [yes if grade in yes else tuple(range(yes[0])) for grade in grades]})
    moved = np.array([1, 0.5, 0.5, 0.5, 0.5, 0.5]) if retrained else 1
    policy, fitted = fit_policy(replace(sample, logits=moved * logits), Aim(), earlier, retrained=retrained)

    logits, _, grades = draw(3000, seed=2)
    before, now = earlier.classes(TASKS, logits)[DR], policy.classes(TASKS, moved * logits)[DR]
    assert fitted == [DR] and policy.part(TASKS["glaucoma"]) == earlier.part(TASKS["glaucoma"])
    assert np.mean(now[np.isin(grades, yes)] >= 2) > 0.87 and np.mean(now[grades == 0] >= 2) < 0.4
    assert np.mean((now == before)[before >= 3]) > 0.9 and np.mean(now[before < 3] >= 3) < 0.03


def test_new_weights_never_inherit_a_threshold():
    earlier, _ = fit_policy(labelled(300, seed=0), Aim(), Decisions())
    policy, fitted = fit_policy(labelled(6, seed=1), Aim(), earlier, retrained=["glaucoma"])
    assert not fitted and policy.part(TASKS[DR]) == earlier.part(TASKS[DR])
    assert policy.thresholds["glaucoma"] == 0.5 and "glaucoma" not in policy.calibration


def test_a_threshold_from_training_photos_does_not_trust_their_separation():
    sample = labelled(400, seed=0, skill=12)
    policy, _ = fit_policy(replace(sample, held_out=~sample.held_out), Aim(), Decisions(), retrained=list(TASKS))
    logits, glaucoma, _ = draw(3000, seed=1, skill=2.5)
    assert policy.classes(TASKS, logits)["glaucoma"][glaucoma == 1].mean() > 0.9


def test_a_result_that_misses_cases_or_refers_nearly_everyone_is_objected_to():
    assert objections(labelled(400, seed=0), Aim()) == ""
    assert "cases of glaucoma, under 90%" in objections(labelled(400, seed=0), Aim(goal="f1"))
    assert "refers nearly everyone" in objections(labelled(400, seed=0, skill=0), Aim())


def test_a_disease_refers_unless_it_is_excluded_by_name():
    policy = Decisions().amended(TASKS, refer={DR: 1}, exclude=[])
    assert policy.rule(TASKS) == {"glaucoma": 1, DR: 1}
    policy = policy.amended(TASKS, refer={}, exclude=["glaucoma"])
    grown = Tasks([*TASKS.values(), Task(name="naevus", descriptions=(("naevus",),))])
    assert policy.rule(grown) == {DR: 1, "naevus": 1}
    assert "glaucoma" in policy.amended(TASKS, refer={"glaucoma": None}, exclude=[]).rule(TASKS)
    with pytest.raises(InputError, match="nothing is left"):
        policy.amended(TASKS, refer={}, exclude=[DR])


def test_an_audit_is_fitted_with_its_weights():
    random, tasks = np.random.default_rng(0), Tasks([DEFAULT_TASKS["amd"]])
    logits = random.normal(-1, 1.5, 20_000)
    ill = random.random(20_000) < 1 / (1 + np.exp(-logits))
    weights = np.where(logits > 0, 1, 10)  # Every flagged photo was graded, and a tenth of the others.
    graded = random.random(20_000) < 1 / weights
    labels = [{"amd": int(each)} for each in ill[graded]]
    found = {}
    for name, stated in (("weighted", weights[graded].tolist()), ("plain", ())):
        sample = Sample.for_calibration(tasks, logits[graded, None], labels, stated)
        found[name] = fit_policy(sample, Aim(), Decisions())[0].refers(tasks, logits[ill, None]).mean()
        assert bool(PolicyReview(sample, Aim(), Decisions(), Decisions(), changed=["amd"]).objections()) == bool(stated)
    assert found["plain"] < 0.7 and 0.88 < found["weighted"] < 0.95
