"""The classes that older configs name. Each hands on to ``monai_psscreen.workflows``."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import torch

from monai_psscreen.bundle_support.command_line import refuse_stray_words
from monai_psscreen.data import Collection
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.networks.gcnet.segmenting import SegmentingNetwork
from monai_psscreen.settings import EvaluationSettings, InferenceSettings, RunSettings
from monai_psscreen.store import StoredModel, network_class
from monai_psscreen.tasks import Tasks
from monai_psscreen.workflows import (
    Evaluation,
    RunRecord,
    open_evaluation,
    open_run,
    start_network,
    text_embedder,
    training_data,
)

__all__ = ["EvaluationPlan", "GCNetPlan", "ScreeningPlan", "TrainingPlan"]


class TrainingPlan(RunRecord):
    """A run's data and record, and networks by name.

    Args:
        record: to share with a config that has one.
    """

    def __init__(self, settings: RunSettings, *, record: RunRecord | None = None) -> None:
        refuse_stray_words()
        super().__init__(**vars(record or open_run(training_data(settings))))
        self.settings: Any = settings
        self.collection: Collection = self.data.collection
        self.tasks: Tasks = self.data.tasks
        self.image_size, self.crop = self.data.image_size, self.data.crop

    @property
    def run_folder(self) -> Path:
        return self.folder

    def views(self) -> list[dict[str, Any]]:
        return self.data.views(self.settings.cached_views)

    def build_network(self, name: str, **options: Any) -> Any:
        """The seeded first weights of a class in ``monai_psscreen.networks``, or those of the model to fine-tune."""
        kind = network_class(name)
        torch.manual_seed(self.settings.seed)
        network = partial(kind)
        if not self.data.parent:
            network = kind(**self._arguments(kind) | options | kind.output_arguments(self.tasks))
        return start_network(network, data=self.data, **self._start_options())

    def _arguments(self, kind: type) -> dict[str, Any]:
        arguments = self.settings.model_dump(include={"backbone", "pretrained", "normalize", "stages", "image_size"})
        if issubclass(kind, PSScreenNet):
            arguments |= self.settings.model_dump(include={"head_width", "head_pool"})
            arguments["text_embeddings"] = text_embedder(self.settings)(self.tasks.descriptions)
        return arguments

    def _start_options(self) -> dict[str, Any]:
        return {"embed": text_embedder(self.settings), "checkpointing": self.settings.activation_checkpointing}


class GCNetPlan(TrainingPlan):
    """The same for the GCNet bundle."""

    def __init__(self, settings: RunSettings, *, record: RunRecord | None = None) -> None:
        super().__init__(settings, record=record)
        self.structures = self.data.structures

    def strata(self) -> dict[str, Any]:
        return self.data.strata(balance=self.settings.balance)

    def structures_of(self, network: Any) -> dict[str, int]:
        return self.data.structures_of(network)

    def _arguments(self, kind: type) -> dict[str, Any]:
        settings = self.settings
        if not issubclass(kind, SegmentingNetwork):
            return settings.model_dump(include={"backbone", "pretrained", "image_size"})
        offered = {"width": settings.width, "dropout": 0.3 if settings.pseudo_masks == "ups" else 0.0}
        return (
            settings.model_dump(include={"backbone", "pretrained", "output_stride"})
            | {key: value for key, value in offered.items() if key in inspect.signature(kind).parameters}
            | {"num_structures": len(self.structures)}
        )

    def _start_options(self) -> dict[str, Any]:
        return {}


class EvaluationPlan(Evaluation):
    """What :func:`open_evaluation` returns."""

    def __init__(self, settings: EvaluationSettings) -> None:
        refuse_stray_words()
        super().__init__(**vars(open_evaluation(settings)))


class ScreeningPlan:
    """A screening run's settings and model."""

    def __init__(self, settings: InferenceSettings) -> None:
        refuse_stray_words()
        self.settings = settings
        self.model = StoredModel(settings.bundle_root)
