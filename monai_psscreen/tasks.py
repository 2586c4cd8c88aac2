"""Tasks, their grades and descriptions, and the label coding. Only this module knows which output is which.

A *label* is the tuple of classes that a photo may belong to: ``(1,)`` for a positive, ``(3,)`` for grade 3,
``(1, 2, 3)`` for a coarse grade. A task without a label is unknown.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import expit, softmax

from monai_psscreen.errors import InputError

__all__ = ["DEFAULT_TASKS", "NEGATIVE", "POSITIVE", "UNKNOWN", "Task", "Tasks"]

POSITIVE, NEGATIVE, UNKNOWN = 1, -1, 0
NORMAL, OTHER_DISEASE = "normal", "other_disease"

Label = tuple[int, ...]

_TITLES = {"amd": "Age-related macular degeneration", NORMAL: "Normal eye", OTHER_DISEASE: "Another disease"}
# The International Clinical Diabetic Retinopathy scale.
_ICDR_GRADES = ("none apparent", "mild", "moderate", "severe", "proliferative")


@dataclass(frozen=True, kw_only=True)
class Task:
    """One thing to screen for.

    Args:
        name: its name in the datasets file and in every output.
        descriptions: phrases for the text encoder; one group for a binary task, one per grade for a graded one.
        absent_when_normal: whether a normal eye is negative for it, or has grade 0.
        title: its name for people, in any language. See ``display_name``.
        view: the part of the eye that the robust recipe looks at for it.
        quality: whether a positive means a photo that is good enough to read. A negative then calls for a retake.
    """

    name: str
    descriptions: tuple[tuple[str, ...], ...]
    absent_when_normal: bool = False
    title: str = ""
    view: Literal["whole", "disc"] = "whole"
    quality: bool = False

    @property
    def refers(self) -> bool:
        """Whether it is a finding that the default rule refers."""
        return self.name != NORMAL and not self.quality

    @property
    def rules_out_other_disease(self) -> bool:
        """Whether it accounts for an abnormal look of the whole eye. A finding in the disc alone does not."""
        return self.refers and self.view == "whole" and self.name != OTHER_DISEASE

    @property
    def display_name(self) -> str:
        """The title; without one, the usual English name."""
        return self.title or _TITLES.get(self.name) or self.name.replace("_", " ").capitalize()

    @property
    def icdr_grades(self) -> tuple[str, ...]:
        """The grades' names, if this is diabetic retinopathy in the five grades of the ICDR scale."""
        if self.name == "diabetic_retinopathy" and self.num_classes == len(_ICDR_GRADES):
            return _ICDR_GRADES
        return ()

    @property
    def num_outputs(self) -> int:
        return len(self.descriptions)

    @property
    def graded(self) -> bool:
        return self.num_outputs > 1

    @property
    def num_classes(self) -> int:
        return max(self.num_outputs, 2)

    def encode(self, label: Label | None) -> np.ndarray:
        """Code a label as one value per output. Of a coarse grade, only the excluded grades are known."""
        if label is None:
            return np.full(self.num_outputs, UNKNOWN, np.float32)
        if not label or not all(0 <= value < self.num_classes for value in label):
            raise ValueError(f"Expected classes from 0 to {self.num_classes - 1} for {self.name}, got {label}.")
        codes = np.full(self.num_classes, NEGATIVE, np.float32)
        codes[list(label)] = POSITIVE if len(set(label)) == 1 else UNKNOWN
        return codes[-self.num_outputs :]

    def possible(self, codes: np.ndarray) -> np.ndarray:
        """Which classes the codes (..., outputs) allow, as booleans (..., classes). The inverse of ``encode``."""
        return codes != NEGATIVE if self.graded else np.concatenate([codes != POSITIVE, codes != NEGATIVE], axis=-1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Class probabilities (..., classes) from this task's logits (..., outputs)."""
        logits = np.asarray(logits, np.float64)
        return softmax(logits, axis=-1) if self.graded else expit(np.concatenate([-logits, logits], axis=-1))


class Tasks(Mapping[str, Task]):
    """Tasks by name, in the order of the network's outputs."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = {task.name: task for task in tasks}
        self._outputs: dict[str, slice] = {}
        self.num_outputs = 0
        for task in self._tasks.values():
            self._outputs[task.name] = slice(self.num_outputs, self.num_outputs + task.num_outputs)
            self.num_outputs += task.num_outputs

    def __getitem__(self, name: str) -> Task:
        return self._tasks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"Tasks({', '.join(self)})"

    def outputs(self, name: str) -> slice:
        """Where a task lies among the network's outputs."""
        return self._outputs[name]

    @property
    def task_outputs(self) -> list[int]:
        """The number of outputs of each task."""
        return [task.num_outputs for task in self.values()]

    @property
    def output_names(self) -> list[str]:
        return [
            f"{name} grade {grade}" if task.graded else name
            for name, task in self.items()
            for grade in range(task.num_outputs)
        ]

    @property
    def normal_output(self) -> int | None:
        """The output of the task ``normal``, whose loss the authors' code balances."""
        return self._outputs[NORMAL].start if NORMAL in self else None

    @property
    def disease_outputs(self) -> list[int]:
        """The outputs that are negative for a normal eye."""
        diseases = [(task, self._outputs[name]) for name, task in self.items() if task.absent_when_normal]
        return [output for task, span in diseases for output in range(span.start + task.graded, span.stop)]

    @property
    def disc_outputs(self) -> list[int]:
        """The outputs of the tasks that ask for a view of the optic disc."""
        return self.outputs_of(name for name, task in self.items() if task.view == "disc")

    def outputs_of(self, names: Iterable[str]) -> list[int]:
        return [output for name in names for output in range(self.num_outputs)[self._outputs[name]]]

    @property
    def descriptions(self) -> list[tuple[str, ...]]:
        """The phrases of each output."""
        return [phrases for task in self.values() for phrases in task.descriptions]

    def require_same_grades(self, of_data: "Tasks") -> None:
        """Refuse a datasets file that grades one of a model's tasks in another way."""
        for name, task in self.items():
            if name in of_data and of_data[name].num_classes != task.num_classes:
                raise InputError(
                    f"The model has {task.num_classes} classes for {name}, and the datasets file "
                    f"{of_data[name].num_classes}. Give the task the same grades, or another name."
                )

    def encode(self, labels: Mapping[str, Sequence[int] | int | None]) -> np.ndarray:
        """Code one photo's labels as 1 positive, -1 negative, 0 unknown. Labels of other tasks have no output."""
        return np.concatenate([task.encode(_as_label(labels.get(name))) for name, task in self.items()])

    def untaught(self, labelled: Collection[str]) -> list[str]:
        """The tasks that labels for those cannot teach. ``other_disease`` is also learnt from ``normal``."""
        return [name for name in self if name not in labelled and not (name == OTHER_DISEASE and NORMAL in labelled)]

    def complete(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Add what the labels imply. A given label is never replaced.

        A normal eye has no disease. An eye that is not normal, and is known for none of these diseases, has another.
        """
        known = {name: label for name, label in labels.items() if label is not None}
        normal = _as_label(known.get(NORMAL))
        if normal == (1,):
            return {name: (0,) for name, task in self.items() if task.absent_when_normal} | known
        if normal == (0,) and OTHER_DISEASE in self:
            diseases = [known[name] for name, task in self.items() if task.refers and name in known]
            if all(0 in np.ravel(label) for label in diseases):
                return {OTHER_DISEASE: (1,)} | known
        return known


def _as_label(value: Any) -> Label | None:
    return None if value is None else tuple(int(item) for item in np.ravel(value))


def _disease(name: str, *descriptions: tuple[str, ...], view: Literal["whole", "disc"] = "whole") -> Task:
    return Task(name=name, descriptions=descriptions, absent_when_normal=True, view=view)


# The terms, spelling included, are those of PSScreen's Table 12, which takes them from FLAIR (Silva-Rodriguez et al.).
DEFAULT_TASKS = Tasks(
    [
        Task(
            name=NORMAL, descriptions=(("healthy", "no findings", "no lesion signs", "no glaucoma", "no retinopathy"),)
        ),
        _disease(
            "glaucoma",
            ("optic nerve abnormalities", "abnormal size of the optic cup", "anomalous size in the optic disc"),
            view="disc",
        ),
        _disease("cataract", ("opacity in the macular area",)),
        _disease("amd", ("many small drusen", "few medium-sized drusen", "large drusen", "macular degeneration")),
        _disease(
            "hypertensive_retinopathy",
            (
                "possible signs of haemorraghe with blot, dot, or flame-shaped",
                "possible presence of microaneurysm, cotton-wool spot, or hard exudate",
                "arteriolar narrowing",
                "vascular wall changes",
                "optic disk edema",
            ),
        ),
        _disease("pathologic_myopia", ("anomalous disc, macular atrophy and possible tessellation",)),
        _disease(
            "diabetic_retinopathy",
            ("no diabetic retinopathy", "no microaneurysms"),
            ("only few microaneurysms",),
            (
                "many exudates near the macula",
                "many haemorrhages near the macula",
                "retinal thickening near the macula",
                "hard exudates",
                "cotton wool spots",
                "few severe haemorrhages",
            ),
            ("venous beading", "many severe haemorrhages", "intraretinal microvascular abnormality"),
            ("preretinal or vitreous haemorrhage", "neovascularization"),
        ),
    ]
)

# Every task that a datasets file may use without describing it.
STANDARD_TASKS = Tasks(
    [
        *DEFAULT_TASKS.values(),
        _disease(OTHER_DISEASE, ("abnormal fundus", "retinal detachment", "vascular occlusion", "macular lesion")),
    ]
)
