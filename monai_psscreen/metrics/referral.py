"""The decision to refer a patient, as a binary task."""

import numpy as np
from scipy.special import expit

from monai_psscreen.decisions import Decisions
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.tasks import NORMAL, Tasks

REFERRAL = "referral"


def referral_scores(scores: Scores, tasks: Tasks, decisions: Decisions) -> TaskScores:
    """One known row per patient, that of the first photo, where the labels settle it.

    A patient needs referral if any eye is known to be referable, and does not if every eye is known not to be, for
    every task of the rule. A normal eye counts as free of the diseases that it excludes.
    """
    normal = ~scores.tasks[NORMAL].possible[:, 0] if NORMAL in tasks else False
    certain, conceivable = [], []
    for name, grade in decisions.rule(tasks).items():
        below, reached = scores.tasks[name].from_grade(grade).possible.T[:: -1 if name == NORMAL else 1]
        certain.append(~below)
        conceivable.append(reached & ~(normal & np.bool_(tasks[name].absent_when_normal)))
    numbers = scores.patient_numbers()
    needed, possibly = (_worst_of_patient(np.any(flags, axis=0), numbers) for flags in (certain, conceivable))
    possible = np.ones((len(numbers), 2), bool)
    first = np.unique(numbers, return_index=True)[1]
    possible[first] = np.stack([~needed, needed | possibly], axis=1)[first]
    margins = decisions.margins(tasks, {name: task.probabilities for name, task in scores.tasks.items()})
    past = _worst_of_patient(np.max(list(margins.values()), axis=0), numbers) - decisions.referral_margin
    return TaskScores(possible, expit(np.stack([-past, past], axis=1)), (past > 0).astype(int))


def _worst_of_patient(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    worst = np.full(patients.max() + 1, values.min())
    np.maximum.at(worst, patients, values)
    return worst[patients]
