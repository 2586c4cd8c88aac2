"""The content of ``model.json``. It may come from anyone, so it is checked against itself, and is never code."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_serializer

from monai_psscreen.errors import InputError, explain, first_few
from monai_psscreen.metrics.shift import Reference
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.tasks import Task, Tasks
from monai_psscreen.utils.sizes import Side

FORMAT_VERSION = 2


class NetworkInfo(BaseModel):
    """A network's class, named as in :mod:`monai_psscreen.networks.lookup`, and the arguments that build it."""

    name: str = Field(pattern=r"^(scripts(\.\w+)+\.)?\w+$")
    arguments: dict[str, Any]


class DatasetInfo(BaseModel):
    """What a training dataset gave."""

    photos: int
    tasks: list[str]
    licence: str | None = None


class CalibrationInfo(BaseModel):
    """The photos that the thresholds were last fitted on. Unlabelled ones have no split, and ``rates``."""

    split: str | None = None
    datasets: list[str] = []
    photos: int
    sensitivity: float | dict[str, float] | None = None
    rates: dict[str, float] = {}
    positive_rates: dict[str, float] = {}


class TrainedPolicy(BaseModel):
    """The policy that a model was trained or shipped with, which ``calibrate --reset`` returns to."""

    decisions: Decisions
    calibration: CalibrationInfo | None = None


class Origin(BaseModel):
    """How a model came about. Keys that this release does not know are kept.

    Args:
        run: its folder under ``runs/``.
        settings: the recipe.
        built: the parts that the config built, such as ``loss`` and ``optimizer``, with their arguments.
        boxes: whether it was trained on boxes within the photos.
        unrecorded_photos: whether it descends from a model whose training photos are not known.
        weights_licence: where the weights have one of their own.
        moved: how far fine-tuning moved each earlier task's probabilities and decisions, on its own photos.
        weights_sha256: of the model that another was fine-tuned from.
    """

    model_config = ConfigDict(extra="allow", frozen=True)

    package_version: str | None = None
    run: str | None = None
    datasets: dict[str, DatasetInfo] = {}
    settings: dict[str, Any] = {}
    built: dict[str, Any] = {}
    text_encoder_from_hub: bool = False
    boxes: bool = False
    method: str | None = None
    method_options: dict[str, Any] = {}
    epoch: int | None = None
    validation: dict[str, Any] = {}
    calibration: CalibrationInfo | None = None
    unrecorded_photos: bool = False
    finetuned_from: "Origin | None" = None
    weights_licence: str | None = None
    moved: dict[str, dict[str, float]] = {}
    weights_sha256: str | None = None

    @property
    def cache_precision(self) -> str:
        return self.settings.get("cache_precision", "float32")

    def lineage(self) -> Iterator["Origin"]:
        """This origin, and those of the models that it was fine-tuned from."""
        yield self
        if self.finetuned_from:
            yield from self.finetuned_from.lineage()

    @model_serializer(mode="wrap")
    def _only_what_is_known(self, serialize: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {
            key: value for key, value in serialize(self).items() if key in self.model_fields_set and value is not None
        }


class ModelInfo(Decisions):
    """The content of ``model.json``.

    Args:
        as_trained: None while the policy is that of training.
    """

    format_version: Literal[2] = 2
    network: NetworkInfo
    weights_sha256: str = ""
    tasks: list[Task] = Field(min_length=1)
    image_size: tuple[Side, Side]
    crop: bool = True
    family: Literal["psscreen", "gcnet"] = "psscreen"
    structures: dict[str, int] = Field(default_factory=dict)
    origin: Origin = Origin()
    reference: Reference | None = None
    as_trained: TrainedPolicy | None = None

    @property
    def decisions(self) -> Decisions:
        """The referral policy alone."""
        return Decisions(**{name: getattr(self, name) for name in Decisions.model_fields})

    @property
    def id(self) -> str:
        """Names these weights under this referral policy. Whatever changes either gives another id."""
        facts = self.model_dump(mode="json", include={"weights_sha256", *Decisions.model_fields}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]

    def contradictions(self) -> Iterator[str]:
        tasks, arguments = Tasks(self.tasks), self.network.arguments
        if len(tasks) < len(self.tasks) or not all(task.descriptions for task in self.tasks):
            yield "tasks: each needs a name of its own, and descriptions."
        elif arguments.get("num_outputs", tasks.num_outputs) != tasks.num_outputs or (
            arguments.get("task_outputs", tasks.task_outputs) != tasks.task_outputs
        ):
            built = arguments.get("num_outputs", arguments.get("task_outputs"))
            yield f"its tasks list another number of outputs ({tasks.num_outputs}) than the weights have ({built})."
        if arguments.get("num_structures", 0) != len(self.structures):
            yield f"structures: the weights segment {arguments.get('num_structures', 0)}, not {len(self.structures)}."
        yield from self.faults(tasks)
        if self.as_trained:
            yield from (f"as_trained.{fault}" for fault in self.as_trained.decisions.faults(tasks))

    def with_origin(self, **changes: Any) -> Self:
        return self.model_copy(update={"origin": self.origin.model_copy(update=changes)})

    def with_decisions(self, decisions: Decisions, calibration: CalibrationInfo | None) -> Self:
        return self.model_copy(update=dict(decisions)).with_origin(calibration=calibration)

    def calibrated(self, decisions: Decisions, calibration: CalibrationInfo) -> Self:
        """With another policy, and still knowing that of training."""
        trained = self.as_trained or TrainedPolicy(decisions=self.decisions, calibration=self.origin.calibration)
        return self.with_decisions(decisions, calibration).model_copy(update={"as_trained": trained})

    def uncalibrated(self) -> Self:
        if self.as_trained is None:
            return self
        trained = self.with_decisions(self.as_trained.decisions, self.as_trained.calibration)
        return trained.model_copy(update={"as_trained": None})

    def expected_rates(self) -> dict[str, float]:
        """The share of photos that each task flags, on the training photos or on those it was calibrated on."""
        rates = dict(self.reference.positive_rates) if self.reference else {}
        if self.origin.calibration:
            rates |= self.origin.calibration.positive_rates
        return rates

    def untaught_tasks(self) -> list[str]:
        """Those that have an output, as ``task_names`` asked, although no training photo was labelled for them."""
        lineage = list(self.origin.lineage())
        if not all(origin.datasets for origin in lineage):
            return []
        labelled = {task for origin in lineage for dataset in origin.datasets.values() for task in dataset.tasks}
        return Tasks(self.tasks).untaught(labelled)

    def network_config(self) -> dict[str, Any]:
        """The network as a component of a bundle's config, which needs no file and no download."""
        name = self.network.name
        return {"_target_": name if "." in name else f"monai_psscreen.networks.{name}", **self.network.arguments}


def read_info(path: Path) -> ModelInfo:
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        newer = version > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {path}, which must lie beside the weights: {error}") from error
    if newer:
        raise InputError(
            f"{path} has format_version {version}; this release reads {FORMAT_VERSION}. Upgrade monai_psscreen."
        )
    try:
        info = _from_version_1(content) if version == 1 else ModelInfo.model_validate(content)
        faults = list(info.contradictions())
    except ValidationError as error:
        faults = explain(error)
    if faults:
        raise InputError(first_few([f"{path}: {fault}" for fault in faults], most=20, separator="\n"))
    refuse_code(info.network.arguments, f"{path}: network.arguments")
    refuse_code([task.name for task in info.tasks], f"{path}: tasks")
    return info


def _from_version_1(content: dict[str, Any]) -> ModelInfo:
    """Version 1 listed all the tasks that refer, and calibration kept no copy of the policy that it replaced."""
    info = ModelInfo.model_validate(content | {"format_version": FORMAT_VERSION})
    if info.referral:
        excluded = [task.name for task in info.tasks if task.refers and task.name not in info.referral]
        info = info.model_copy(update={"excluded": excluded})
    # Only the command recorded rates. What it replaced is known if training fitted nothing, and is otherwise lost.
    calibration = info.origin.calibration
    by_command = calibration is not None and bool(calibration.rates or calibration.positive_rates)
    if by_command and not info.origin.settings.get("fit_thresholds"):
        info = info.model_copy(update={"as_trained": TrainedPolicy(decisions=Decisions.default(Tasks(info.tasks)))})
    return info


def refuse_code(value: Any, where: str) -> None:
    """Refuse data that a MONAI config would take for an expression, a reference or a class to build."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in ("_target_", "_mode_", "_requires_"):
                raise InputError(f"{where}: {key} would be code in a config. Remove it.")
            refuse_code(inner, f"{where}.{key}")
    elif isinstance(value, str) and value.startswith(("$", "@", "%")):
        raise InputError(f"{where}: {value!r} would be code in a config. Correct it.")
