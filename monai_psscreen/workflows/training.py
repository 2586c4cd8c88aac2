"""What a training run starts from: its data, its tasks and its first weights. Only the cache is written to."""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from monai_psscreen.data import Collection, read_datasets
from monai_psscreen.data.labels.annotations import keep_masks, refuse_bad_masks
from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.networks import embed_descriptions
from monai_psscreen.networks.backbones.backbone import backbones_of
from monai_psscreen.networks.backbones.pretrained import IMAGENET
from monai_psscreen.networks.base import Embedder, ScreeningNetwork
from monai_psscreen.networks.gcnet.segmenting import SegmentingNetwork
from monai_psscreen.networks.lookup import network_name
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim, Goal
from monai_psscreen.referral.sample import YES_NO_HINT, Cases, possible_classes
from monai_psscreen.referral.thresholds import MIN_CASES
from monai_psscreen.settings import DEFAULT_FALSE_REFERRALS, GCNetSettings, RunSettings, TrainingSettings
from monai_psscreen.store import StoredModel, require_storable
from monai_psscreen.tasks import DEFAULT_TASKS, OTHER_DISEASE, Tasks
from monai_psscreen.workflows.runs import run_version

logger = logging.getLogger(__name__)

_GOALS: dict[bool | str, Goal] = {False: "paper", True: "sensitivity", "sites": "sites", "f1": "f1"}


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The checked data of a run.

    Args:
        tasks: what the model gets outputs for.
        image_size, crop: how photos are prepared; when fine-tuning, as for the model that is tuned.
        structures: the background and what masks show, each with its value in a mask file. Empty for PSScreen.
        parent: the model to fine-tune.
    """

    settings: RunSettings
    collection: Collection
    tasks: Tasks
    image_size: tuple[int, int]
    crop: bool
    structures: dict[str, int]
    parent: StoredModel | None

    @property
    def left_out_tasks(self) -> list[str]:
        """Those that training photos are labelled for, and ``task_names`` gives no output."""
        return [name for name in self.collection.trained_tasks() if name not in self.tasks]

    @cached_property
    def kept_tasks(self) -> list[str]:
        """Those of the model to fine-tune that the training photos cannot teach, for lack of positives or negatives."""
        if self.parent is None:
            return []
        possible = possible_classes(self.tasks, [record.labels for record in self.collection.split("train")])
        return [
            name
            for name, task in self.parent.tasks.items()
            if not Cases.of(possible[name], self.parent.decisions.referable_grade(task)).enough
        ]

    @property
    def earlier_policy(self) -> Decisions:
        return self.parent.decisions if self.parent else Decisions()

    @property
    def aim(self) -> Aim:
        """What the model's thresholds are fitted for."""
        goal = _GOALS[self.settings.fit_thresholds]
        # A recipe's choice is for a new model. A fine-tuned one replaces a policy in use, at the site of its photos.
        if self.parent and goal != "f1":
            goal = "sensitivity"
        return Aim(goal=goal, sensitivity=self.settings.sensitivity, false_referrals=self.settings.false_referrals)

    def log(self) -> None:
        self.collection.log()
        records = self.collection.split("train")
        if self.structures:
            logger.info("%d training photos have a mask.", sum(record.mask is not None for record in records))
        if self.left_out_tasks:
            logger.warning("task_names leaves out the labels of %s.", ", ".join(self.left_out_tasks))
        untaught = self.tasks.untaught({*self.collection.trained_tasks(), *(self.parent.tasks if self.parent else ())})
        if untaught:
            logger.warning("No training photo is labelled for %s, so those outputs learn nothing.", ", ".join(untaught))
        if self.parent and not self.settings.fit_thresholds:
            logger.warning("fit_thresholds false is for a new model. Fine-tuning always fits the tasks it teaches.")
        for name in self.kept_tasks:
            if self.settings.keep_tasks and name in self.collection.trained_tasks():
                hint = f" {YES_NO_HINT}" if self.tasks[name].graded else ""
                message = "%s stays as it is, because teaching it takes %d positives and as many negatives.%s"
                logger.warning(message, name, MIN_CASES, hint)
        if not self.collection.split("valid"):
            logger.warning("There are no validation photos, so the last epoch's model is kept.")

    def views(self, count: int) -> list[dict[str, Any]]:
        """The training items, once for each cached view, each with the name of its ``dataset`` and ``site``."""
        pairs = list(zip(self.collection.items("train"), self.collection.split("train"), strict=True))
        sites = self.collection.sites
        return [
            item | {"view": view, "dataset": record.dataset, "site": sites[record.dataset]}
            for view in range(count or 1)
            for item, record in pairs
        ]

    def strata(self, *, balance: bool) -> dict[str, Any]:
        """The sampler's ``datasets`` and ``quotas``.

        With ``balance``, photos are grouped by their labels and by whether they have a mask, and each group's share
        of its dataset's quota follows the square root of its size.
        """
        records, quotas = self.collection.split("train"), self.collection.quotas()
        if not balance:
            return {"datasets": [record.dataset for record in records], "quotas": quotas}
        groups = [(record.dataset, tuple(sorted(record.labels.items())), bool(record.mask)) for record in records]
        roots = {group: math.sqrt(size) for group, size in Counter(groups).items()}
        totals = {name: sum(root for group, root in roots.items() if group[0] == name) for name in quotas}
        shares = {group: root / totals[group[0]] * quotas[group[0]] for group, root in roots.items()}
        scale = 1000 / sum(shares.values())
        return {
            "datasets": list(map(ascii, groups)),
            "quotas": {ascii(group): math.ceil(scale * share) for group, share in shares.items()},
        }

    def structures_of(self, network: nn.Module) -> dict[str, int]:
        """The structures that a network segments; none if it only classifies."""
        return self.structures if isinstance(network, SegmentingNetwork) else {}


def training_data(settings: RunSettings) -> TrainingData:
    """Read and check the datasets, and for GCNet every mask."""
    parent = StoredModel(settings.finetune) if settings.finetune else None
    if parent and run_version(settings) == 1:
        settings = settings.model_copy(update={"keep_tasks": False})
    kept = parent.tasks if parent else Tasks([])
    known = Tasks([*DEFAULT_TASKS.values(), *kept.values()])
    shares = settings.split_shares if isinstance(settings, GCNetSettings) else None
    collection = read_datasets(settings.datasets, tasks=known, split_shares=shares, cache_dir=settings.cache_dir)
    collection = collection.without_sites(settings.held_out_sites)
    structures = {}
    if isinstance(settings, GCNetSettings):
        refuse_bad_masks(collection.records)
        if settings.max_masks is not None:
            keep_masks(collection.records, settings.max_masks, seed=settings.seed)
        structures = (parent and parent.structures) or collection.structures
        collection.require_structures(structures)
    tasks = _outputs(collection, settings.task_names, kept)
    if isinstance(settings, TrainingSettings) and settings.other_disease and not (parent or settings.task_names):
        tasks = _with_other_disease(tasks, collection, settings)
    data = TrainingData(
        settings=settings,
        collection=collection,
        tasks=tasks,
        image_size=(parent or settings).image_size,
        crop=(parent or settings).crop,
        structures=structures,
        parent=parent,
    )
    data.aim.check_targets(data.earlier_policy.rule(data.tasks))
    if not parent and data.aim.goal != "sensitivity" and settings.sensitivity != TrainingSettings().sensitivity:
        raise InputError("sensitivity has no effect with this recipe's fit_thresholds. Add --fit_thresholds true.")
    if data.aim.goal != "sites" and settings.false_referrals != DEFAULT_FALSE_REFERRALS:
        raise InputError("false_referrals has an effect only on a new model with --fit_thresholds sites.")
    return data


def _outputs(collection: Collection, names: list[str], kept: Tasks) -> Tasks:
    """A tuned model's tasks in their places; then those that are named, or else those that are labelled."""
    labelled = collection.trained_tasks()
    kept.require_same_grades(collection.tasks if names else labelled)
    for name in names:
        if name not in collection.tasks:
            raise InputError(
                f"task_names: there is no task {name!r}.{did_you_mean(name, collection.tasks)} "
                f"The tasks are {', '.join(collection.tasks)}; add your own under tasks: in the datasets file."
            )
        if names.count(name) > 1:
            raise InputError(f"task_names: {name} is given twice.")
    if names and names[: len(kept)] != list(kept):
        raise InputError(f"task_names must start with the tasks of the model to fine-tune: {', '.join(kept)}.")
    if names and not labelled.keys() & set(names):
        raise InputError(f"task_names: no training photo is labelled for any of them, only for {', '.join(labelled)}.")
    return Tasks([*kept.values(), *(collection.tasks[name] for name in names or labelled if name not in kept)])


def _with_other_disease(tasks: Tasks, collection: Collection, settings: TrainingSettings) -> Tasks:
    """The tasks and ``other_disease``, unless too few eyes are known to have one, or to be normal."""
    if OTHER_DISEASE in tasks:
        return tasks
    grown = Tasks([*tasks.values(), collection.tasks[OTHER_DISEASE]])
    possible = possible_classes(grown, [record.labels for record in collection.split("train")])
    if settings.complete_labels and Cases.of(possible[OTHER_DISEASE], 1).enough:
        return grown
    logger.info(
        "The model will look only for the diseases that are named. Learning %s takes complete_labels, %d normal eyes, "
        "and as many that are not normal and have no named disease.",
        OTHER_DISEASE,
        MIN_CASES,
    )
    return tasks


def text_embedder(settings: TrainingSettings) -> Embedder:
    """The function from descriptions to embeddings. It loads the text encoder only when it is called."""

    def embed(descriptions: Any) -> torch.Tensor:
        # The global generator is left alone, so that a network starts from the same weights with any embeddings.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            kind = settings.text_embeddings
            real = embed_descriptions(descriptions, text_encoder=settings.text_encoder, centred=kind == "centred")
            return torch.randn_like(real) * real.square().mean().sqrt() if kind == "random" else real

    return embed


def with_published_statistics(network: Any, *, settings: RunSettings) -> Any:
    """Give a network its backbone's own mean and deviation, unless it names some. They are stored with it.

    Arguments without any mean ImageNet's, so a model or a run from before they were stored stays as it is.
    """
    is_new = not settings.finetune and run_version(settings) > 1
    if is_new and isinstance(network, ScreeningNetwork) and "pixel_statistics" not in network.arguments:
        for backbone in backbones_of(network):
            statistics = backbone.use_published_statistics()
            if statistics != IMAGENET:
                network.arguments["pixel_statistics"] = list(map(list, statistics))
    return network


def start_network(
    network: Any, *, data: TrainingData, embed: Embedder | None = None, checkpointing: bool = False
) -> Any:
    """Make a network ready for training: check it, give it its text, and freeze what the settings say.

    Args:
        network: the config's ``network_def``. When fine-tuning, the stored model's takes its place, so it may be
            left unbuilt, as MONAI's ``_mode_: callable`` leaves it.
        embed: for a network that is guided by text.
        checkpointing: recompute the backbone's activations in the backward pass.
    """
    embed = embed or text_embedder(TrainingSettings())
    if data.parent:
        network = _from_parent(data.parent, network, data, embed)
    else:
        require_storable(network, data.settings.bundle_root)
        network.embed_tasks(data.tasks, embed)
    _require_fit(network, data)
    for backbone in backbones_of(network):
        backbone.freeze(data.settings.frozen_stages)
        backbone.checkpointing = checkpointing
    if data.settings.keep_tasks and data.kept_tasks:
        logger.info("Keeping %s as they are, so only the other tasks' own weights train.", ", ".join(data.kept_tasks))
        network.hold_outputs(data.tasks.outputs_of(data.kept_tasks))
    return network


def require_started(network: Any, data: TrainingData) -> None:
    """A config that replaces ``network``, and not ``network_def``, goes past :func:`start_network`."""
    require_storable(network, data.settings.bundle_root)
    _require_fit(network, data)
    frozen = any(backbone.frozen_parts for backbone in backbones_of(network))
    lacks_text = not (data.parent or getattr(network, "has_text", True))
    if lacks_text or (data.settings.frozen_stages and not frozen):
        raise InputError(
            "This network has not been given its text or frozen. Override network_def in place of network."
        )


def _require_fit(network: Any, data: TrainingData) -> None:
    """Refuse a network whose outputs are not those of the data."""
    for name, needed in network.output_arguments(data.tasks).items():
        if network.arguments[name] != needed:
            raise InputError(
                f"network_def#{name} is {network.arguments[name]}, but the tasks {', '.join(data.tasks)} need "
                f"{needed}. Write $@tasks.{name}, or fix the outputs with task_names."
            )
    if isinstance(network, SegmentingNetwork) and not data.parent:
        if not data.structures or not any(record.mask for record in data.collection.split("train")):
            raise InputError(
                f"No training photo of {data.settings.datasets} has a mask that this bundle reads. Give masks: for a "
                "dataset, raise max_masks, or train without masks by adding configs/methods/resnet50.json."
            )
        given = network.arguments["num_structures"]
        if given != len(data.structures):
            raise InputError(f"network_def#num_structures is {given}, but the masks show {', '.join(data.structures)}.")


def _from_parent(parent: StoredModel, wanted: Any, data: TrainingData, embed: Embedder) -> Any:
    stored, unbuilt = parent.info.network, isinstance(wanted, partial)
    name = network_name(wanted.func if unbuilt else type(wanted))
    if stored.name != name:
        raise InputError(
            f"finetune: {parent.bundle_root} holds a {stored.name}, and these configs train a {name}. "
            f"Use the configs of its method, {parent.info.origin.method}."
        )
    network = parent.load_network().train()
    asked = wanted.keywords if unbuilt else getattr(wanted, "arguments", {})
    network.adopt(asked)
    outputs = {*network.output_arguments(data.tasks), "image_size"}
    own = [
        f"{key} {value}"
        for key, value in stored.arguments.items()
        if key not in outputs and asked.get(key, value) != value
    ]
    logger.info("Fine-tuning %s, with its own image size%s.", parent.bundle_root, "".join(f", {each}" for each in own))
    if data.tasks.num_outputs == network.num_outputs:
        return network
    return network.with_tasks(data.tasks, embed=embed, pretrained=data.settings.pretrained)
