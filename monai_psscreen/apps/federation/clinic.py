"""One clinic's part: what it takes from the shared weights, what it gives back, and the model that it keeps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.fl.client import MonaiAlgo
from monai.fl.utils.exchange_object import ExchangeObject

from monai_psscreen.apps.federation.traits import describe_start, disagreement
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.handlers import CheckpointHandler
from monai_psscreen.handlers.rounds import per_output
from monai_psscreen.model_info import DatasetInfo
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows import RunRecord

Shared = Mapping[str, np.ndarray]

LOG = "runs/federation.log"
PHOTOS = "photos of "
_TRAIT = "trait: "
# These would choose a model by one clinic's photos, at the cost of a validation and two large files in each round.
_OF_EACH_EPOCH = ("ValidationHandler", "CheckpointHandler")


class Clinic:
    """Trains a bundle round by round through ``MonaiAlgo``, and gives back only what a round has changed.

    The rows of a task travel under names of their own, such as ``glaucoma/classifier.weight``. A server that averages
    each name over the clinics that send it therefore averages a task over the clinics that label it.

    Args:
        bundle: with this clinic's datasets file, and configs that are the same at every clinic.
        name: unlike any other clinic's.
        configs: within the bundle.
        settings: overrides. ``task_names`` must be among them, or in the configs.

    Attributes:
        start: the weights before the first round, under the names that they travel by.
        traits: what must be the same at every clinic. They travel with the weights, and a mismatch is refused.
    """

    def __init__(
        self, bundle: str | Path, *, name: str, configs: Sequence[str] = ("configs/train.json",), **settings: Any
    ) -> None:
        files = [str(Path(bundle, config)) for config in configs]
        workflow = ConfigWorkflow(files, workflow_type="train", logging_file=False, bundle_root=str(bundle), **settings)
        parser = workflow.parser
        if not parser.get("task_names"):
            raise InputError("Give every clinic the same task_names: all the tasks that any of them labels.")
        handlers = parser["train#handlers"]
        parser["train#handlers"] = [each for each in handlers if not each["_target_"].endswith(_OF_EACH_EPOCH)]
        self._algo: Any = MonaiAlgo(
            str(bundle), train_workflow=workflow, config_evaluate_filename=None, final_model_filepath=None
        )
        self._algo.initialize()
        self._name = name
        self._trainer = cast(Any, self._algo.trainer)
        self._record: RunRecord = parser.get_parsed_content("record")
        self._validator = parser.get_parsed_content("validate#evaluator")
        self.photos = len(self._record.data.collection.split("train"))
        self.steps = len(self._trainer.data_loader)
        self.start = {name: piece.numpy() for name, piece in self._pieces(self._weights()).items()}
        self.traits = describe_start(self.start.values(), self._common_settings())

    def train(self, shared: Shared) -> dict[str, np.ndarray]:
        """Train for one epoch from the shared weights. In the first round there are none: the seed decides them."""
        received = self._with(shared)
        self._algo.train(ExchangeObject(weights=received))
        before, after = self._pieces(received), self._pieces(self._weights())
        changed = {name: piece.numpy() for name, piece in after.items() if not torch.equal(piece, before[name])}
        traits = {_TRAIT + name: values for name, values in self.traits.items()}
        return changed | traits | {PHOTOS + self._name: np.array([self.photos], np.float64)}

    def keep(self, shared: Shared) -> None:
        """Store the shared weights as this bundle's model, with thresholds from its own validation photos."""
        CheckpointHandler(self._record, validator=self._validator).attach(self._trainer)
        model = store_as_trained(self._trainer, self._record, self._with(shared))
        others = [count for name, count in shared.items() if name.startswith(PHOTOS) and name != PHOTOS + self._name]
        taught = [task for task in model.tasks if any(name.startswith(f"{task}/") for name in shared)]
        together = DatasetInfo(photos=round(float(np.sum(others))), tasks=taught or list(model.tasks))
        datasets = model.info.origin.datasets | {"the other clinics": together}
        model.update(model.info.with_origin(datasets=datasets, unrecorded_photos=True))

    def _common_settings(self) -> dict[str, Any]:
        """Those that decide what a weight means. A clinic may have its own batch size, for example."""
        data, network = self._record.data, self._trainer.network
        return network.arguments | {
            "network": type(network).__name__,
            "task_names": data.tasks.output_names,
            "image_size": data.image_size,
            "crop": data.crop,
            "structures": list(data.structures),
            "frozen_stages": data.settings.frozen_stages,
        }

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self._trainer.network.state_dict().items()}

    def _pieces(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Views of all that can be averaged, under the names that it travels by."""
        tasks, by_task = self._record.data.tasks, per_output(self._trainer.network)
        pieces = {name: value for name, value in weights.items() if value.is_floating_point() and name not in by_task}
        return pieces | {f"{task}/{name}": weights[name][tasks.outputs(task)] for name in by_task for task in tasks}

    def _with(self, shared: Shared) -> dict[str, torch.Tensor]:
        traits = {name.removeprefix(_TRAIT): values for name, values in shared.items() if name.startswith(_TRAIT)}
        reason = traits and disagreement(self.traits, traits)
        if reason:
            raise InputError(f"The clinics {reason}")
        weights = self._weights()
        pieces = self._pieces(weights)
        given = {name: torch.tensor(value) for name, value in shared.items() if not name.startswith((PHOTOS, _TRAIT))}
        unfit = [name for name, value in given.items() if name not in pieces or pieces[name].shape != value.shape]
        if unfit:
            raise InputError(
                f"The shared weights do not fit this network: {first_few(unfit)}. Give every clinic the same configs."
            )
        for name, value in given.items():
            # A privacy filter's noise can push a small variance below zero.
            pieces[name].copy_(value.clamp(min=0) if name.endswith("running_var") else value)
        return weights


def store_as_trained(trainer: Any, record: RunRecord, weights: Mapping[str, torch.Tensor]) -> StoredModel:
    """Have a trainer's handlers validate, store and describe these weights, as if its last epoch had led to them."""
    trainer.network.load_state_dict(weights)
    state = trainer.state
    trainer.fire_event(Events.STARTED)
    state.epoch = state.max_epochs = state.epoch or state.max_epochs
    for event in (Events.EPOCH_STARTED, Events.EPOCH_COMPLETED, Events.COMPLETED):
        trainer.fire_event(event)
    return StoredModel(record.data.settings.bundle_root)
