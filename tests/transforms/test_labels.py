import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen.tasks import DEFAULT_TASKS, Task, Tasks
from monai_psscreen.transforms import CompleteLabelsd, EncodeLabelsd, HideLabelsd

labels = st.fixed_dictionaries(
    {},
    optional={
        name: st.sets(st.integers(0, task.num_classes - 1), min_size=1, max_size=task.num_classes - 1).map(sorted)
        for name, task in DEFAULT_TASKS.items()
    },
)


def test_the_coding_of_the_paper():
    encode = EncodeLabelsd("label")
    assert encode({"label": {"normal": 0, "amd": 1, "diabetic_retinopathy": 2}})["label"].tolist() == [
        *(-1, 0, 0, 1, 0, 0),
        *(-1, -1, 1, -1, -1),
    ]
    assert encode({"label": {"diabetic_retinopathy": [1, 2, 3]}})["label"][6:].tolist() == [-1, 0, 0, 0, -1]
    with pytest.raises(ValueError, match="glaucomma"):
        encode({"label": {"glaucomma": 1}})
    with pytest.raises(ValueError, match="from 0 to 1"):
        encode({"label": {"glaucoma": -1}})


@given(labels)
def test_no_label_changes_meaning(given_labels):
    codes = EncodeLabelsd("label")({"label": given_labels})["label"].numpy()
    for name, task in DEFAULT_TASKS.items():
        possible = np.flatnonzero(task.possible(codes[DEFAULT_TASKS.outputs(name)])).tolist()
        assert possible == given_labels.get(name, list(range(task.num_classes)))


@given(labels)
def test_completion_only_adds_negatives_to_normal_eyes(given_labels):
    completed = CompleteLabelsd("label")({"label": given_labels})["label"]
    added = {name: label for name, label in completed.items() if name not in given_labels}
    assert completed == added | given_labels
    assert added == (
        dict.fromkeys(DEFAULT_TASKS.keys() - given_labels, (0,)) if given_labels.get("normal") == [1] else {}
    )


def test_a_normal_eye_says_nothing_about_an_added_task():
    tasks = Tasks([DEFAULT_TASKS["normal"], Task(name="left_eye", descriptions=(("left",),))])
    assert CompleteLabelsd("label", tasks=tasks)({"label": {"normal": 1}})["label"] == {"normal": 1}


def test_a_photo_always_loses_the_same_labels():
    def hidden(seed):
        hide = HideLabelsd("label", share=0.3, id_key="id", seed=seed)
        return [hide({"id": photo, "label": dict.fromkeys(DEFAULT_TASKS, 0)})["label"] for photo in range(300)]

    assert hidden(0) == hidden(0) != hidden(1)
    assert np.mean([len(kept) for kept in hidden(0)]) / 7 == pytest.approx(0.7, abs=0.03)
