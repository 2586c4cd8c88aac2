"""The bundle's settings, validated once.

MONAI passes ``--pretrained false`` on as text, and ``--output_dir 2024`` as a number. Every setting has a
default, that of the shipped config, because users hold copies of configs that lack the newer ones.
"""

import logging
import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from monai_psscreen.errors import InputError, explain
from monai_psscreen.utils.devices import missing_kernels

__all__ = ["EvaluationSettings", "GCNetSettings", "InferenceSettings", "TrainingSettings"]

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Runtime = Literal["torch", "onnx", "onnx-int8"]
Location = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser())]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]
Side = Annotated[int, Field(ge=32, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Schedule = Literal["step", "cosine", "polynomial"]

# These suit a run to the machine, and leave what is learnt alone.
OF_THE_MACHINE = ("device", "workers", "compile", "activation_checkpointing", "cache_dir")
# These act only once the weights are trained, so a run may resume with others.
_AFTER_TRAINING = ("sensitivity", "force")

DEFAULT_SENSITIVITY = 0.9
OTHER_TASKS = "*"


def parse_by_task(given: Any) -> Any:
    """``glaucoma,diabetic_retinopathy:2`` as a mapping from each name to what follows its colon, or to None."""
    if not isinstance(given, str | list | tuple):
        return given
    by_task: dict[str, str | None] = {}
    for entry in (given if isinstance(given, str) else ",".join(map(str, given))).split(","):
        name, _, value = (part.strip() for part in entry.partition(":"))
        if name in by_task:
            raise ValueError(f"{name} is given twice")
        by_task[name] = value or None
    return by_task


def _parse_targets(given: Any) -> Any:
    """``0.9,glaucoma:0.8`` as a mapping. A number without a task is for all the others."""
    entries = parse_by_task(str(given) if isinstance(given, int | float) else given)
    if not isinstance(entries, dict):
        return entries
    targets = {name: value for name, value in entries.items() if value is not None}
    bare = [name for name, value in entries.items() if value is None]
    if len(bare) > 1:
        raise ValueError(f"expected one fraction for all tasks, or a task for each, got {', '.join(bare)}")
    return {OTHER_TASKS: bare[0] if bare else DEFAULT_SENSITIVITY} | targets


def _parse_percent(share: Any) -> Any:
    return float(share[:-1]) / 100 if isinstance(share, str) and share.endswith("%") else share


Share = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_parse_percent)]
Rule = Annotated[dict[str, int | None], BeforeValidator(parse_by_task)]
Targets = Annotated[dict[str, Share], BeforeValidator(_parse_targets)]


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)


def resolve_device(name: str | torch.device) -> torch.device:
    own = int(os.environ.get("LOCAL_RANK", 0))
    if str(name) == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cuda" and (remedy := missing_kernels(own)):
            _warn_once(f"device auto is the CPU: {remedy}")
            name = "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: expected auto, cpu, cuda or cuda:N, got {name!r}.") from error
    if device.type != "cuda":
        return device
    index = own if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"device: cuda:{index} was asked for, but PyTorch sees {torch.cuda.device_count()} GPU(s).")
    if remedy := missing_kernels(index):
        raise InputError(f"device: {remedy} Or pass --device cpu.")
    return torch.device("cuda", index)


class Validated(BaseModel):
    """Options whose faults are reported as one readable message."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    def __init__(self, **values: Any) -> None:
        values = {key: None if value in ("null", "none", "None") else value for key, value in values.items()}
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError("Invalid setting " + "; ".join(explain(error))) from error


class CommonSettings(Validated):
    bundle_root: Location = Path()
    device: Annotated[torch.device, BeforeValidator(resolve_device)] = Field(default="auto", validate_default=True)  # type: ignore[assignment]
    precision: Precision = "auto"
    workers: NonNegativeInt | None = None


def _in_bundle(name: str) -> Any:
    return Field(default_factory=lambda values: values["bundle_root"] / name)


class RunSettings(CommonSettings):
    """The top-level keys that both bundles' ``train.json`` have."""

    datasets: Location = _in_bundle("datasets.yaml")
    held_out_sites: Names = []
    task_names: Names = []
    backbone: str = "resnet101.tv_in1k"
    pretrained: bool | Location = True
    finetune: Location | None = None
    keep_tasks: bool = True
    image_size: tuple[Side, Side] = (512, 512)
    crop: bool = True
    frozen_stages: int | Literal["all"] = 0
    epochs: PositiveInt = 20
    steps_per_epoch: PositiveInt | None = None
    val_interval: PositiveInt = 1
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-5
    weight_decay: NonNegativeFloat = 5e-4
    schedule: Schedule = "step"
    loss_variant: Literal["code", "paper"] = "code"
    keep: Literal["mF", "mQWK", "mAUC", "last"] = "mF"
    fit_thresholds: bool | Literal["sites", "f1"] = True
    sensitivity: Targets = {OTHER_TASKS: DEFAULT_SENSITIVITY}
    force: bool = False
    seed: Seed = 0
    compile: bool | Literal["auto"] = "auto"
    cache_dir: Location | None = _in_bundle("cache")
    resume: bool = False

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        if isinstance(size, str) and len(sides := re.findall(r"\d+", size)) == 2:
            return sides
        return size if isinstance(size, list | tuple) else (size, size)

    @field_validator("task_names", mode="before")
    @classmethod
    def _between_commas(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    @field_validator("pretrained", mode="before")
    @classmethod
    def _flag_or_file(cls, value: Any) -> Any:
        flags = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        if str(value).lower() not in flags and not Path(str(value)).expanduser().is_file():
            raise ValueError(f"expected true, false or a file of weights, and {value} is not a file")
        return flags.get(str(value).lower(), value)

    def recipe(self) -> dict[str, Any]:
        """The settings that decide what is learnt, as JSON."""
        left_out = {*OF_THE_MACHINE, *_AFTER_TRAINING, "bundle_root", "datasets", "precision", "resume"}
        return self.model_dump(mode="json", exclude=left_out)


class TrainingSettings(RunSettings):
    """The top-level keys of PSScreen's ``train.json``, which docs/training.md explains."""

    text_encoder: str = "emilyalsentzer/Bio_ClinicalBERT"
    text_embeddings: Literal["real", "centred", "random"] = "real"
    normalize: bool = False
    stages: PositiveInt | None = None
    quotas_by_size: bool = False
    cached_views: NonNegativeInt = 0
    cache_precision: Literal["auto", "float32", "bfloat16"] = "float32"
    backbone_learning_rate: PositiveFloat | None = None
    layer_decay: float = Field(1.0, gt=0, le=1)
    head_width: int = Field(1024, ge=2)
    head_pool: PositiveInt = 2
    feature_distillation_weight: NonNegativeFloat = 0.05
    self_distillation_weight: NonNegativeFloat = 1.0
    pseudo_label_weight: NonNegativeFloat = 0.6
    pseudo_label_threshold: float = Field(0.95, ge=0.5, le=1)
    warmup_epochs: NonNegativeInt = 5
    complete_labels: bool = True
    hide_labels: float = Field(0.0, ge=0, lt=1)
    activation_checkpointing: bool = False


class GCNetSettings(RunSettings):
    """The top-level keys of GCNet's ``train.json``, which docs/gcnet.md explains."""

    backbone: str = "resnet50.a1_in1k"
    image_size: tuple[Side, Side] = (256, 256)
    crop: bool = False
    frozen_stages: int | Literal["all"] = 2
    epochs: PositiveInt = 300
    batch_size: PositiveInt = 4
    learning_rate: PositiveFloat = 1e-3
    schedule: Schedule = "polynomial"
    split_shares: Annotated[list[PositiveFloat], Field(min_length=2, max_length=3)] | None = None
    max_masks: NonNegativeInt | None = None
    balance: bool = False
    width: float = Field(1.0, gt=0, le=4)
    output_stride: PositiveInt = 4
    augmentation: Literal["pepper", "fundus"] = "pepper"
    vertical_flip: bool = True
    optimizer_name: Literal["sgd", "adam", "adamw"] = "sgd"
    classification_loss: Literal["cross_entropy", "binary", "focal"] = "cross_entropy"
    classification_weight: NonNegativeFloat = 1.0
    segmentation_weight: NonNegativeFloat = 1.0
    embedding_weight: NonNegativeFloat = 1.0
    pull_weight: NonNegativeFloat = 1.0
    push_weight: NonNegativeFloat = 1.0
    size_weight: NonNegativeFloat = 0.01
    pseudo_masks: Literal["confidence", "ups"] | None = "confidence"
    pseudo_mask_threshold: float = Field(0.7, ge=0, le=1)

    @field_validator("batch_size")
    @classmethod
    def _enough_for_batch_norm(cls, size: int) -> int:
        if size < 2 * int(os.environ.get("WORLD_SIZE", 1)):
            raise ValueError(f"the classifier's batch norm needs two photos in each process, got {size} in all")
        return size


class ScoringSettings(CommonSettings):
    runtime: Runtime = "torch"
    batch_size: PositiveInt | None = None
    referral: Rule | None = None
    report: bool = True


class EvaluationSettings(ScoringSettings):
    """The top-level keys of ``evaluate.json``."""

    datasets: Location = _in_bundle("datasets.yaml")
    output_dir: Location = _in_bundle("eval")
    split: Literal["train", "valid", "test"] = "test"
    site: str | None = None
    allow_seen: bool = False
    cache_dir: Location | None = None
    prevalence: float | None = Field(None, gt=0, lt=1)
    mistakes: NonNegativeInt = 8
    resamples: int = Field(1000, ge=100)
    seed: Seed = 0


class InferenceSettings(ScoringSettings):
    """The top-level keys of ``inference.json``."""

    dataset_dir: Location = _in_bundle("photos")
    output_dir: Location = _in_bundle("results")
    resume: bool = True
    heatmap: Literal["attention", "gradcam"] = "gradcam"
    heatmaps: NonNegativeInt | Literal["all"] = 50
    patient_from_name: re.Pattern[str] | None = None
    patient_table: Location | None = None
    patient_from_dicom: bool = True
    dicom_visit: Literal["study", "date"] = "study"
    one_eye: bool = False
    patient_column: str = "patient"
    visit_column: str | None = "visit"
    date_column: str | None = "date"
    eye_column: str | None = "eye"
    image_column: Names = ["image"]
    table_sheet: str | None = None
    table_encoding: str = "utf-8"
    boxes: Location | None = None
    box_columns: list[str] = Field(["left", "top", "right", "bottom"], min_length=4, max_length=4)
    box_class: NonNegativeInt | None = None
