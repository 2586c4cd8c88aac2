"""What a training run starts from: its data, its tasks, its first weights and its folder."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from monai_psscreen import __version__, store
from monai_psscreen.data import Collection, read_datasets
from monai_psscreen.engines.finetuning import extend_network, merged_tasks, output_arguments
from monai_psscreen.engines.process import from_main
from monai_psscreen.engines.runs import latest_run, new_run, seen_fingerprints
from monai_psscreen.networks import Backbone, PSScreenNet, embed_descriptions
from monai_psscreen.settings import RunSettings
from monai_psscreen.store import ModelInfo, StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

__all__ = ["TrainingPlan"]

logger = logging.getLogger(__name__)


class TrainingPlan:
    """Read and check the data of a run, before any network is built. Writes nothing.

    Attributes:
        collection: the datasets.
        tasks: what the model gets outputs for.
        image_size, crop: how photos are prepared; when fine-tuning, as for the model that is tuned.
    """

    def __init__(self, settings: RunSettings) -> None:
        self.settings: Any = settings
        self._parent = parent = StoredModel(settings.finetune) if settings.finetune else None
        known = Tasks({**DEFAULT_TASKS, **(parent.tasks if parent else {})}.values())
        self.collection = self._read(known)
        self.tasks = self.collection.trained_tasks()
        if parent:
            self.tasks = merged_tasks(parent.tasks, self.tasks)
        self.image_size = (parent or settings).image_size
        self.crop = (parent or settings).crop

    def _read(self, tasks: Tasks, **options: Any) -> Collection:
        return read_datasets(self.settings.datasets, tasks=tasks, **options).without_sites(self.settings.held_out_sites)

    @cached_property
    def run_folder(self) -> Path:
        root = self.settings.bundle_root
        return from_main((latest_run(root) if self.settings.resume else None) or new_run(root))

    def views(self) -> list[dict[str, Any]]:
        """The training items, once for each cached view, each with the name of its ``dataset``."""
        pairs = list(zip(self.collection.items("train"), self.collection.split("train"), strict=True))
        views = range(max(self.settings.cached_views, 1))
        return [item | {"view": view, "dataset": record.dataset} for view in views for item, record in pairs]

    def build_network(self, name: str, **options: Any) -> Any:
        """The seeded first weights of a class in ``monai_psscreen.networks``, or those of the model to fine-tune.

        Args:
            options: further arguments for the class.
        """
        settings = self.settings
        torch.manual_seed(settings.seed)  # also for any layers of the method, which is built around the network next
        if self._parent:
            logger.info("Fine-tuning %s, with its own network and image size.", settings.finetune)
            network = extend_network(self._parent, self.tasks, name=name, settings=settings)
        else:
            network_class = store.network_class(name)
            network = self._new_network(network_class, options | output_arguments(network_class, self.tasks))
        for backbone in (module for module in network.modules() if isinstance(module, Backbone)):
            backbone.freeze(settings.frozen_stages)
            backbone.checkpointing = getattr(settings, "activation_checkpointing", False)
        return network

    def _new_network(self, network_class: Any, options: dict[str, Any]) -> Any:
        settings = self.settings
        options = options | settings.model_dump(include={"backbone", "pretrained", "normalize", "stages", "image_size"})
        if not issubclass(network_class, PSScreenNet):
            return network_class(**options)
        with torch.random.fork_rng(devices=[]):  # the network starts the same with either kind of embeddings
            embeddings = embed_descriptions(
                self.tasks.descriptions,
                text_encoder=settings.text_encoder,
                centred=settings.text_embeddings == "centred",
            )
            if settings.text_embeddings == "random":
                embeddings = torch.randn_like(embeddings) * embeddings.square().mean().sqrt()
        head = {"text_width": embeddings.shape[1], "head_width": settings.head_width, "head_pool": settings.head_pool}
        network = network_class(**options, **head)
        network.decoupling.text_embeddings.copy_(embeddings)
        return network

    def _fingerprints(self) -> set[str]:
        inherited = seen_fingerprints(self._parent) if self._parent else None
        return {record.fingerprint for record in self.collection.split("train")} | (inherited or set())

    def _describe(self, network: Any, **facts: Any) -> ModelInfo:
        datasets: dict[str, dict[str, Any]] = {}
        for record in self.collection.split("train"):
            licence = self.collection._specs[record.dataset].licence
            entry = datasets.setdefault(record.dataset, {"photos": 0, "tasks": [], "licence": licence})
            entry["photos"] += 1
            entry["tasks"] += [task for task in record.labels if task not in entry["tasks"]]
        origin = {
            "package_version": __version__,
            "run": self.run_folder.name,
            "datasets": datasets,
            "settings": self.settings._recipe(),
            "text_encoder_from_hub": not Path(getattr(self.settings, "text_encoder", "")).exists(),
            "boxes": any(record.box for record in self.collection.split("train")),
            **facts,
        }
        if self._parent:
            earlier = self._parent._info.origin
            origin["unrecorded_photos"] = earlier.get("unrecorded_photos") or seen_fingerprints(self._parent) is None
            origin["finetuned_from"] = {
                "weights_sha256": self._parent._info.weights_sha256,
                **self._parent._info.origin,
            }
        return store.describe(network, self.tasks, image_size=self.image_size, crop=self.crop, origin=origin)
