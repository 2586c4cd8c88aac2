"""The bundle's settings, validated once.

MONAI passes ``--pretrained false`` on as text, and ``--output_dir 2024`` as a number.
"""

import os
import re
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

from monai_psscreen.errors import InputError, _explain

__all__ = ["EvaluationSettings", "GCNetSettings", "InferenceSettings", "TrainingSettings"]

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Runtime = Literal["torch", "onnx", "onnx-int8"]
Location = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser())]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]
Side = Annotated[int, Field(ge=32, le=4096)]


def parse_rule(rule: Any) -> Any:
    """``glaucoma,diabetic_retinopathy:2`` as a mapping from task to grade."""
    if isinstance(rule, str | list | tuple):
        parts = [part.partition(":") for part in (rule.split(",") if isinstance(rule, str) else map(str, rule))]
        return {name.strip(): grade.strip() or None for name, _, grade in parts}
    return rule


Rule = Annotated[dict[str, int | None], BeforeValidator(parse_rule)]


def resolve_device(name: str | torch.device) -> torch.device:
    if str(name) == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: expected auto, cpu, cuda or cuda:N, got {name!r}.") from error
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"device: cuda:{index} was asked for, but PyTorch sees {torch.cuda.device_count()} GPU(s).")
    return torch.device("cuda", index)


class Validated(BaseModel):
    """Options whose faults are reported as one readable message."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    def __init__(self, **values: Any) -> None:
        values = {key: None if value in ("null", "none", "None") else value for key, value in values.items()}
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError("Invalid setting " + "; ".join(_explain(error))) from error


class CommonSettings(Validated):
    bundle_root: Location = Path()
    device: Annotated[torch.device, BeforeValidator(resolve_device)] = Field(default="auto", validate_default=True)  # type: ignore[assignment]
    precision: Precision = "auto"
    workers: NonNegativeInt | None = None


class RunSettings(CommonSettings):
    """The top-level keys that both bundles' ``train.json`` have. Those files hold the defaults."""

    datasets: Location
    held_out_sites: Names
    backbone: str
    pretrained: bool | Location
    finetune: Location | None
    image_size: tuple[Side, Side]
    crop: bool
    frozen_stages: int | Literal["all"]
    epochs: PositiveInt
    steps_per_epoch: PositiveInt | None
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["step", "cosine", "polynomial"]
    loss_variant: Literal["code", "paper"]
    keep: Literal["mF", "mQWK", "mAUC", "last"]
    fit_thresholds: bool
    seed: int = Field(ge=0, lt=2**32)
    compile: bool | Literal["auto"]
    cache_dir: Location | None
    resume: bool

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        if isinstance(size, str) and len(sides := re.findall(r"\d+", size)) == 2:
            return sides
        return size if isinstance(size, list | tuple) else (size, size)

    @field_validator("pretrained", mode="before")
    @classmethod
    def _flag_or_file(cls, value: Any) -> Any:
        flags = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        if str(value).lower() not in flags and not Path(str(value)).expanduser().is_file():
            raise ValueError(f"expected true, false or a file of weights, and {value} is not a file")
        return flags.get(str(value).lower(), value)

    def _recipe(self) -> dict[str, Any]:
        """The settings that decide what is learnt, as JSON."""
        machine = {"bundle_root", "datasets", "device", "precision", "workers", "compile", "cache_dir", "resume"}
        return self.model_dump(mode="json", exclude=machine | {"activation_checkpointing"})


class TrainingSettings(RunSettings):
    """The top-level keys of PSScreen's ``train.json``, which docs/training.md explains."""

    text_encoder: str
    text_embeddings: Literal["real", "centred", "random"]
    normalize: bool
    stages: PositiveInt | None
    quotas_by_size: bool
    cached_views: NonNegativeInt
    backbone_learning_rate: PositiveFloat | None
    layer_decay: float = Field(gt=0, le=1)
    head_width: int = Field(ge=2)
    head_pool: PositiveInt
    feature_distillation_weight: NonNegativeFloat
    self_distillation_weight: NonNegativeFloat
    pseudo_label_weight: NonNegativeFloat
    pseudo_label_threshold: float = Field(ge=0.5, le=1)
    warmup_epochs: NonNegativeInt
    complete_labels: bool
    hide_labels: float = Field(ge=0, lt=1)
    activation_checkpointing: bool


class GCNetSettings(RunSettings):
    """The top-level keys of GCNet's ``train.json``, which docs/gcnet.md explains."""

    split_shares: Annotated[list[PositiveFloat], Field(min_length=2, max_length=3)] | None
    max_masks: NonNegativeInt | None
    balance: bool
    width: float = Field(gt=0, le=4)
    output_stride: PositiveInt
    augmentation: Literal["pepper", "fundus"]
    vertical_flip: bool
    optimizer_name: Literal["sgd", "adam"]
    classification_loss: Literal["cross_entropy", "binary", "focal"]
    classification_weight: NonNegativeFloat
    segmentation_weight: NonNegativeFloat
    embedding_weight: NonNegativeFloat
    pull_weight: NonNegativeFloat
    push_weight: NonNegativeFloat
    size_weight: NonNegativeFloat
    pseudo_masks: Literal["confidence", "ups"] | None
    pseudo_mask_threshold: float = Field(ge=0, le=1)

    @field_validator("batch_size")
    @classmethod
    def _enough_for_batch_norm(cls, size: int) -> int:
        if size < 2 * int(os.environ.get("WORLD_SIZE", 1)):
            raise ValueError(f"the classifier's batch norm needs two photos in each process, got {size} in all")
        return size


class ScoringSettings(CommonSettings):
    output_dir: Location
    runtime: Runtime
    batch_size: PositiveInt | None
    referral: Rule | None
    report: bool


class LabelledSettings(CommonSettings):
    datasets: Location
    split: Literal["train", "valid", "test"]
    site: str | None = None
    allow_seen: bool
    referral: Rule | None


class EvaluationSettings(ScoringSettings, LabelledSettings):
    """The top-level keys of ``evaluate.json``."""

    cache_dir: Location | None
    prevalence: float | None = Field(gt=0, lt=1)
    mistakes: NonNegativeInt
    resamples: int = Field(ge=100)
    seed: int = Field(ge=0, lt=2**32)


class InferenceSettings(ScoringSettings):
    """The top-level keys of ``inference.json``."""

    dataset_dir: Location
    resume: bool
    heatmap: Literal["attention", "gradcam"]
    heatmaps: NonNegativeInt | Literal["all"]
    patient_from_name: re.Pattern[str] | None
    patient_table: Location | None
    patient_column: str
    image_column: Names
    table_sheet: str | None
    table_encoding: str
    boxes: Location | None
    box_columns: list[str] = Field(min_length=4, max_length=4)
    box_class: NonNegativeInt | None
