"""Decisions as a reader sees them: a disease's chance, and the cut-off that it has to pass.

Cut-offs are read off ``Decisions.margins``, so a page cannot disagree with the decisions.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from monai_psscreen.referral.decisions import Decisions, log_odds
from monai_psscreen.tasks import NORMAL, Task, Tasks


class Disease(NamedTuple):
    """A task in a reader's terms. For the task ``normal``, the disease is that the eye is not normal.

    Args:
        grade: from which a graded task counts; None for a binary one.
        cut_off: the chance above which it refers, if it ``refers``. None if that differs from photo to photo, as it
            does where the likeliest grade decides.
        own_cut_off: the same for the task's own decision, which knows nothing of the referral margin.
    """

    name: str
    title: str
    grade: int | None
    refers: bool
    cut_off: float | None
    own_cut_off: float | None


def describe_diseases(tasks: Tasks, decisions: Decisions) -> list[Disease]:
    def shared_cut_off(task: Task, margin: float) -> float | None:
        any_photos = np.random.default_rng(0).dirichlet(np.ones(task.num_classes), 32)
        each = cut_offs(task, decisions, any_photos, margin=margin)
        return round(float(each[0]), 6) if np.allclose(each, each[0]) else None

    return [
        Disease(
            name=name,
            title=f"Not “{task.display_name}”" if name == NORMAL else task.display_name,
            grade=decisions.referable_grade(task) if task.graded else None,
            refers=name in decisions.rule(tasks),
            cut_off=shared_cut_off(task, decisions.referral_margin),
            own_cut_off=shared_cut_off(task, 0),
        )
        for name, task in tasks.items()
    ]


def chances(task: Task, decisions: Decisions, probabilities: np.ndarray) -> np.ndarray:
    """Each photo's chance of the disease, from its referable grade on."""
    reached = probabilities[:, decisions.referable_grade(task) :].sum(1)
    return 1 - reached if task.name == NORMAL else reached


def cut_offs(task: Task, decisions: Decisions, probabilities: np.ndarray, *, margin: float) -> np.ndarray:
    """For each photo, the chance at which it would be ``margin`` past the task's own decision."""
    grade = decisions.referable_grade(task)
    # The task has a cut-off of its own even where the referral rule leaves it out.
    thresholds = decisions.model_dump(include={"thresholds", "threshold_grades", "grade_thresholds"})
    alone = Decisions(**thresholds, referral={task.name: grade})
    past = alone.margins(Tasks([task]), {task.name: probabilities})[task.name] - margin
    odds = log_odds(probabilities, grade)
    if task.quality:  # Its margin is that of failing, and its chance that of passing.
        return expit(odds + past)
    return expit((-odds if task.name == NORMAL else odds) - past)
