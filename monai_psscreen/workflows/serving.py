"""The two ends of screening as dictionary transforms, for tools that run a bundle's parts themselves.

MONAI Label and Deploy take ``preprocessing``, ``inferer`` and ``postprocessing`` from ``inference.json``.
"""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_psscreen.errors import InputError
from monai_psscreen.model_info import ModelInfo, refuse_code
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import Task, Tasks
from monai_psscreen.transforms.augmentation import to_unit_range
from monai_psscreen.transforms.dictionary import PreparePhotod

_REFERABLE = "referable"


class NetworkInputd(PreparePhotod):
    """From a path or an array to what a network takes: RGB in 0..1 (3, height, width).

    An array is (height, width, 3) or (3, height, width).
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        keys = list(self.key_iterator(result))
        prepared = super().__call__({key: _channels_first(result[key]) for key in keys})
        # Deploy reads the image's metadata, and would pass any further tensor to the network.
        return result | {key: MetaTensor(to_unit_range(prepared[key])) for key in keys}


def _channels_first(source: Any) -> Any:
    if not isinstance(source, torch.Tensor | np.ndarray):
        return source
    pixels = np.asarray(source.cpu() if isinstance(source, torch.Tensor) else source)
    return np.moveaxis(pixels, -1, 0) if pixels.shape[-1] in (3, 4) else pixels


class DecideFromLogitsd(MapTransform):
    """Turn one photo's logits into its calibrated probabilities and decisions, as ``predictions.csv`` has them.

    The result is one vector, because Label and Deploy pass on nothing else: each output's probability, then each
    task's decision or grade, then 1 if the photo has a finding that refers.

    Args:
        outputs: each task's number of outputs, in the network's order.
        decisions: the fields of :class:`Decisions`.
        bundle_root: a bundle whose model takes the place of both, since it may have been calibrated after packing.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        outputs: Mapping[str, int],
        decisions: Mapping[str, Any],
        bundle_root: str | Path | None = None,
    ) -> None:
        super().__init__(keys)
        if bundle_root is None:
            self._tasks = Tasks(Task(name=name, descriptions=((name,),) * count) for name, count in outputs.items())
            # These tasks do not say which are about quality, so a config's rule lists all that refer.
            excluded = list(outputs) if decisions.get("referral") else decisions.get("excluded", [])
            self._decisions = Decisions(**{**decisions, "excluded": excluded})
        else:
            model = StoredModel(bundle_root)
            self._tasks, self._decisions = model.tasks, model.decisions

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result, tasks, decisions = dict(data), self._tasks, self._decisions
        for key in self.key_iterator(result):
            logits = np.asarray(torch.as_tensor(result[key]).detach().float().cpu()).reshape(1, tasks.num_outputs)
            if not np.isfinite(logits).all():
                raise InputError("The network's output is not finite. Set precision to float32 in inference.json.")
            probabilities = decisions.all_probabilities(tasks, logits)
            values = [probabilities[name][0, -task.num_outputs :] for name, task in tasks.items()]
            values += [*decisions.classes(tasks, logits).values(), decisions.refers(tasks, logits)]
            result[key] = MetaTensor(np.concatenate(values).astype(np.float32))
        return result


def served_channels(tasks: Tasks) -> list[str]:
    """What each number of :class:`DecideFromLogitsd` is."""
    return [*tasks.output_names, *(f"{name} decision" for name in tasks), _REFERABLE]


def serving_config(info: ModelInfo) -> dict[str, Any]:
    """The keys for ``inference.json``. They need no file, because Deploy may have only the exported network."""
    tasks = Tasks(info.tasks)
    preparation = {"size": info.image_size, "crop": info.crop}
    decisions = info.model_dump(mode="json", include=set(Decisions.model_fields)) | {"referral": info.rule(tasks)}
    deciding = {"outputs": dict(zip(tasks, tasks.task_outputs, strict=True)), "decisions": decisions}
    refuse_code(deciding, "model.json")
    deciding["bundle_root"] = "$None if @bundle_root == '.' else @bundle_root"  # type: ignore[assignment]

    def composed(transform: type, key: str, arguments: dict[str, Any]) -> dict[str, Any]:
        only = {"_target_": f"monai_psscreen.workflows.{transform.__name__}", "keys": key, **arguments}
        return {"_target_": "Compose", "transforms": [only]}

    return {
        "device": {"_target_": "monai_psscreen.settings.resolve_device", "name": "auto"},
        "preprocessing": composed(NetworkInputd, "image", preparation),
        "postprocessing": composed(DecideFromLogitsd, "pred", deciding),
    }
