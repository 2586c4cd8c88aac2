import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.reports.cut_offs import chances, cut_offs, describe_diseases
from monai_psscreen.tasks import DEFAULT_TASKS, Task, Tasks

DR = "diabetic_retinopathy"
SHARES = st.floats(0.01, 0.99)


@given(
    thresholds=st.fixed_dictionaries({}, optional={"normal": SHARES, "amd": SHARES, DR: SHARES}),
    grades=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    margin=st.floats(-3, 3),
)
def test_a_photo_refers_exactly_when_its_chance_passes_the_cut_off(thresholds, grades, margin):
    rule = {"normal": 1, "amd": 1, DR: grades[0]}
    decisions = Decisions(thresholds=thresholds, threshold_grades={DR: grades[1]}).with_rule(rule, DEFAULT_TASKS)
    decisions = decisions.model_copy(update={"referral_margin": margin})
    random = np.random.default_rng(0)
    probabilities = {name: random.dirichlet(np.ones(DEFAULT_TASKS[name].num_classes), 200) for name in rule}
    diseases = {disease.name: disease for disease in describe_diseases(DEFAULT_TASKS, decisions) if disease.refers}
    assert diseases.keys() == rule.keys()
    for name, margins in decisions.margins(DEFAULT_TASKS, probabilities).items():
        task, stated = DEFAULT_TASKS[name], diseases[name].cut_off
        each = cut_offs(task, decisions, probabilities[name], margin=margin)
        assert np.array_equal(chances(task, decisions, probabilities[name]) > each, margins > margin)
        assert task.graded if stated is None else np.allclose(each, stated, atol=1e-6)


def test_a_quality_task_has_its_threshold_as_cut_off():
    tasks = Tasks([DEFAULT_TASKS["amd"], Task(name="good", descriptions=(("sharp",),), quality=True)])
    assert describe_diseases(tasks, Decisions(thresholds={"good": 0.2}))[1].own_cut_off == 0.2
