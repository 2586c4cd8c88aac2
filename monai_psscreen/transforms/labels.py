"""Partial labels, as MONAI dictionary transforms. Apply them in this order: hide, complete, encode.

Before encoding, a photo's labels are a mapping from task to class, or to a list of possible grades.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_psscreen.tasks import DEFAULT_TASKS, Tasks


class EncodeLabelsd(MapTransform):
    """Turn labels into one value per output: 1 positive, -1 negative, 0 unknown.

    Args:
        leave_out: tasks that may be labelled, and have no output.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        tasks: Tasks = DEFAULT_TASKS,
        leave_out: Sequence[str] = (),
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.tasks = tasks
        self._expected = {*tasks, *leave_out}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            unknown = [name for name in result[key] if name not in self._expected]
            if unknown:
                raise ValueError(f"Expected labels for {', '.join(self.tasks)}, got {', '.join(unknown)}.")
            result[key] = torch.from_numpy(self.tasks.encode(result[key]))
        return result


class CompleteLabelsd(MapTransform):
    """Add what the labels imply; see :meth:`Tasks.complete`."""

    def __init__(self, keys: KeysCollection, *, tasks: Tasks = DEFAULT_TASKS, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.tasks = tasks

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        return result | {key: self.tasks.complete(result[key]) for key in self.key_iterator(result)}


class HideLabelsd(MapTransform):
    """Make a share of the labels unknown, to simulate partial labelling.

    A photo loses the same labels every time; a fresh draw would reveal them all over the epochs.

    Args:
        keys: the labels.
        share: the chance that a task's label is hidden.
        id_key: what identifies the photo, such as its path.
        seed: another seed hides other labels.
    """

    def __init__(
        self, keys: KeysCollection, *, share: float, id_key: str, seed: int = 0, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        if not 0 <= share <= 1:
            raise ValueError(f"Expected a share from 0 to 1, got {share}.")
        self.share = share
        self.id_key = id_key
        self.seed = seed

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = {task: label for task, label in data[key].items() if self._keeps(data[self.id_key], task)}
        return result

    def _keeps(self, photo: object, task: str) -> bool:
        digest = hashlib.sha256(ascii((self.seed, str(photo), task)).encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48 >= self.share
