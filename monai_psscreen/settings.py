"""The bundle's settings, each described and validated once.

To add one, add its field here and run ``python tools/generate_settings.py``, which writes it into the configs and
docs/settings.md. Every setting has a default, because users hold copies of configs that lack the newer ones.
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
from monai_psscreen.utils.sizes import Side

__all__ = ["EvaluationSettings", "GCNetSettings", "InferenceSettings", "TrainingSettings"]

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Runtime = Literal["torch", "onnx", "onnx-int8"]
# MONAI passes ``--output_dir 2024`` on as a number.
Location = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser())]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Schedule = Literal["step", "cosine", "polynomial"]
SplitShares = Annotated[list[PositiveFloat], Field(min_length=2, max_length=3)]

# These suit a run to the machine, and leave what is learnt alone.
OF_THE_MACHINE = ("device", "workers", "compile", "activation_checkpointing", "cache_dir")
# These act only once the weights are trained, so a run may resume with others.
_AFTER_TRAINING = ("sensitivity", "false_referrals", "force")

DEFAULT_SENSITIVITY = 0.9
DEFAULT_FALSE_REFERRALS = 0.25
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
        remedy = missing_kernels(own) if torch.cuda.is_available() else None
        if remedy:
            _warn_once(f"device auto is the CPU: {remedy}")
        name = "cuda" if torch.cuda.is_available() and not remedy else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: expected auto, cpu, cuda or cuda:N, got {name!r}.") from error
    if device.type != "cuda":
        return device
    index = own if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"device: cuda:{index} was asked for, but PyTorch sees {torch.cuda.device_count()} GPU(s).")
    remedy = missing_kernels(index)
    if remedy:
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


Device = Annotated[torch.device, BeforeValidator(resolve_device), Field(validate_default=True)]
Size = Annotated[tuple[Side, Side], Field(validate_default=True)]


def setting(default: Any, description: str = "", **limits: Any) -> Any:
    """A field whose default is written as in a config. One without a description has that of its base class."""
    return Field(default, description=description, **limits)


def _in_bundle(name: str, description: str, *, within: str = "bundle_root") -> Any:
    """A path that defaults to a name in the bundle. A config spells that as an expression."""
    extra: dict[str, Any] = {"name": name, "expression": f"$str(@{within}) + '/{name}'"}
    return Field(
        default_factory=lambda given: given["bundle_root"] / name, description=description, json_schema_extra=extra
    )


class CommonSettings(Validated):
    bundle_root: Location = setting(".", "The folder of `models/` and `runs/`.", validate_default=True)
    device: Device = setting("auto", "`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if PyTorch can use one.")
    precision: Precision = setting(
        "auto",
        "On CUDA `auto` is bfloat16, or else float16. On the CPU it is float32, but a transformer's blocks score in "
        "bfloat16 where the processor has it.",
    )
    workers: NonNegativeInt | None = setting(None, "Loader processes: by default none on the CPU, up to 12 on CUDA.")


class RunSettings(CommonSettings):
    """The top-level keys that both bundles' ``train.json`` have."""

    datasets: Location = _in_bundle("datasets.yaml", "The [datasets file](datasets.md).", within="dataset_dir")
    held_out_sites: Names = setting([], "Sites to leave out, with any copies of their photos.")
    task_names: Names = setting([], "The outputs, in order. By default, the tasks that the training photos label.")
    backbone: str = setting("resnet101.tv_in1k", "The [backbone's name](methods.md#backbones).")
    pretrained: bool | Location = setting(True, "Start from the backbone's published weights, or from this file.")
    finetune: Location | None = setting(None, "A bundle whose model is to be fine-tuned.")
    keep_tasks: bool = setting(True, "When fine-tuning, keep the tasks that your data has too few labels for.")
    image_size: Size = setting(512, "One number, or height and width. Photos are padded to it, not stretched.")
    crop: bool = setting(True, "Crop each photo to the field of view.")
    frozen_stages: int | Literal["all"] = setting(0, "Stages frozen, with the stem: `all`, or -1 for all but the last.")
    epochs: PositiveInt = setting(20, "Epochs to train for.")
    steps_per_epoch: PositiveInt | None = setting(None, "By default, enough to see every dataset once.")
    val_interval: PositiveInt = setting(1, "Epochs between validations. The last epoch is always validated.")
    batch_size: PositiveInt = setting(16, "Photos per step, across all GPUs. The datasets share each batch.")
    learning_rate: PositiveFloat = setting(1e-5, "The initial learning rate. PSScreen's optimiser is Adam.")
    weight_decay: NonNegativeFloat = setting(5e-4, "The optimiser's weight decay.")
    schedule: Schedule = setting("step", "The learning rate's decay. `step` divides it by 10 every 10 epochs.")
    loss_variant: Literal["code", "paper"] = setting("code", "Follow the authors' code, or their printed equations.")
    keep: Literal["mF", "mQWK", "mAUC", "last"] = setting("mF", "What chooses among the validated epochs' models.")
    fit_thresholds: bool | Literal["sites", "f1"] = setting(
        True,
        "Fit the [thresholds](policy.md) for `sensitivity`, or with `f1` for the best F1. For a new model, `sites` "
        "fits them together for an unseen site, and `false` keeps the papers' thresholds.",
    )
    sensitivity: Targets = setting(
        DEFAULT_SENSITIVITY, "The target. `0.9,glaucoma:0.8` gives one disease its own.", validate_default=True
    )
    false_referrals: Share = setting(
        DEFAULT_FALSE_REFERRALS, "With `sites`, the share of eyes without a known finding that may be referred."
    )
    force: bool = setting(False, "Store a fine-tuned model that misses its target or refers nearly everyone.")
    seed: Seed = setting(0, "Seeds the initial weights, the sampling and the augmentation.")
    compile: bool | Literal["auto"] = setting("auto", "Use `torch.compile`; `auto` does on CUDA, if the method can.")
    cache_dir: Location | None = _in_bundle("cache", "Prepared photos, 0.8 MB each at 512 px. `null` turns it off.")
    resume: bool = setting(False, "Continue the latest run.")

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        if isinstance(size, str) and len(re.findall(r"\d+", size)) == 2:
            return re.findall(r"\d+", size)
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
    """The top-level keys of PSScreen's ``train.json``."""

    text_encoder: str = setting("emilyalsentzer/Bio_ClinicalBERT", "A hub name or a folder. Only training needs it.")
    text_embeddings: Literal["real", "centred", "random"] = setting(
        "real", "`centred` subtracts the default tasks' mean and rescales. `random` is noise of the same size."
    )
    normalize: bool = setting(False, "Apply the mean and standard deviation that the backbone was published with.")
    stages: PositiveInt | None = setting(None, "Backbone stages to keep, by default all. Fewer give a finer map.")
    quotas_by_size: bool = setting(False, "Sample datasets in proportion to the square root of their size, not evenly.")
    cached_views: NonNegativeInt = setting(0, "Cache the frozen stages' features of each photo in this many versions.")
    cache_precision: Literal["auto", "float32", "bfloat16"] = setting(
        "float32", "The precision that computes cached features. `auto` takes whichever is faster."
    )
    backbone_learning_rate: PositiveFloat | None = setting(None, "The last stage's rate; by default the head's.")
    layer_decay: float = setting(1.0, "Each earlier stage's rate, as a fraction of the next one's.", gt=0, le=1)
    head_width: int = setting(1024, "The width of each disease's feature.", ge=2)
    head_pool: PositiveInt = setting(2, "The pooling factor in front of the head.")
    feature_distillation_weight: NonNegativeFloat = setting(0.05, "The weight of feature distillation; 0 turns it off.")
    self_distillation_weight: NonNegativeFloat = setting(1.0, "The weight of self-distillation; 0 turns it off.")
    pseudo_label_weight: NonNegativeFloat = setting(0.6, "The weight of the pseudo-label loss; 0 turns it off.")
    pseudo_label_threshold: float = setting(0.95, "The confidence that a pseudo-label needs.", ge=0.5, le=1)
    warmup_epochs: NonNegativeInt = setting(5, "Epochs without pseudo-labels.")
    complete_labels: bool = setting(True, "Count a normal eye as negative for every disease.")
    other_disease: bool = setting(False, "Add [that finding](recipes.md#another-disease), if `normal` can teach it.")
    hide_labels: float = setting(0.0, "The fraction of training labels to hide, always the same ones.", ge=0, lt=1)
    activation_checkpointing: bool = setting(False, "Save memory by recomputing each block in the backward pass.")


class GCNetSettings(RunSettings):
    """The top-level keys of GCNet's ``train.json``."""

    backbone: str = setting("resnet50.a1_in1k", "The name of a timm ResNet.")
    image_size: Size = setting(256)
    crop: bool = setting(False)
    frozen_stages: int | Literal["all"] = setting(2, "Stages frozen, with the stem. Their batch norms still update.")
    epochs: PositiveInt = setting(300)
    batch_size: PositiveInt = setting(4, "Photos per step, across all GPUs. Each process needs at least two.")
    learning_rate: PositiveFloat = setting(1e-3, "The initial learning rate.")
    schedule: Schedule = setting("polynomial")
    split_shares: SplitShares | None = setting(None, "The training, validation and test shares of an automatic split.")
    max_masks: NonNegativeInt | None = setting(None, "Keep only this many training and validation masks, by the seed.")
    balance: bool = setting(False, "Sample each combination of labels and mask by the square root of its count.")
    width: float = setting(1.0, "Multiplies the channels between the encoder and the classifier.", gt=0, le=4)
    output_stride: PositiveInt = setting(4, "8 restores the max-pool, 16 also stage 3's stride, and 32 stage 4's.")
    augmentation: Literal["pepper", "fundus"] = setting("pepper", "Pepper noise and flips, or PSScreen's augmentation.")
    vertical_flip: bool = setting(True, "Let the `pepper` augmentation turn photos upside down.")
    optimizer_name: Literal["sgd", "adam", "adamw"] = setting("sgd", "SGD has Nesterov momentum 0.9.")
    classification_loss: Literal["cross_entropy", "binary", "focal"] = setting("cross_entropy", "Focal has exponent 2.")
    classification_weight: NonNegativeFloat = setting(1.0, "The paper's alpha. A small one lets the masks lead.")
    segmentation_weight: NonNegativeFloat = setting(1.0, "The paper's beta.")
    embedding_weight: NonNegativeFloat = setting(1.0, "The paper's gamma.")
    pull_weight: NonNegativeFloat = setting(1.0, "The paper's lambda, within the embedding loss.")
    push_weight: NonNegativeFloat = setting(1.0, "The paper's rho, within the embedding loss.")
    size_weight: NonNegativeFloat = setting(0.01, "The paper's omega, within the embedding loss.")
    pseudo_masks: Literal["confidence", "ups"] | None = setting(
        "confidence", "How pseudo-masks are selected in the run's second half. `ups` makes ten passes with dropout."
    )
    pseudo_mask_threshold: float = setting(0.7, "The confidence that a pseudo-mask's pixel needs.", ge=0, le=1)

    @field_validator("batch_size")
    @classmethod
    def _enough_for_batch_norm(cls, size: int) -> int:
        if size < 2 * int(os.environ.get("WORLD_SIZE", 1)):
            raise ValueError(f"the classifier's batch norm needs two photos in each process, got {size} in all")
        return size


class ScoringSettings(CommonSettings):
    runtime: Runtime = setting("torch", "What runs the network. The ONNX runtimes need `psscreen export` first.")
    batch_size: PositiveInt | None = setting(None, "By default 64 on CUDA; on the CPU one per thread, and at least 4.")
    referral: Rule | None = setting(None, "Replaces the model's referral rule: `glaucoma,diabetic_retinopathy:2`.")
    dicom_visit: Literal["study", "date"] = setting("study", "Use `date` if every file has a DICOM study of its own.")
    one_eye: bool = setting(False, "Let a good photo of one eye be enough for `no referral`.")
    report: bool = setting(True, "Write `report.html`.")


class EvaluationSettings(ScoringSettings):
    """The top-level keys of ``evaluate.json``."""

    datasets: Location = _in_bundle("datasets.yaml", "The [datasets file](datasets.md).", within="dataset_dir")
    output_dir: Location = _in_bundle("eval", "The folder for the results.")
    split: Literal["train", "valid", "test"] = setting("test", "The split to score.")
    site: str | None = setting(None, "Score only this site.")
    allow_seen: bool = setting(False, "Score photos that the model was trained on, which is otherwise refused.")
    cache_dir: Location | None = setting(None, "Keep prepared photos and frozen features here for the next evaluation.")
    prevalence: float | None = setting(None, "Also give predictive values at this prevalence.", gt=0, lt=1)
    mistakes: NonNegativeInt = setting(8, "Worst mistakes shown per task. With 0 the report can be shared.")
    resamples: int = setting(1000, "Bootstrap resamples for the confidence intervals.", ge=100)
    seed: Seed = setting(0, "Seeds the bootstrap.")


class InferenceSettings(ScoringSettings):
    """The top-level keys of ``inference.json``."""

    dataset_dir: Location = _in_bundle("photos", "The folder of photos to screen.")
    output_dir: Location = _in_bundle("results", "The folder for the results.")
    resume: bool = setting(True, "Continue an interrupted run. `false` starts again.")
    heatmap: Literal["attention", "gradcam"] = setting("gradcam", "How the report's heatmaps are computed.")
    heatmaps: NonNegativeInt | Literal["all"] = setting(50, "How many photos get heatmaps, the most urgent first.")
    patient_from_name: re.Pattern[str] | None = setting(None, "A regular expression whose group is the patient's id.")
    patient_table: Location | None = setting(None, "A table that gives each photo's patient.")
    patient_from_dicom: bool = setting(True, "Without either of those, take patient ids from DICOM files.")
    patient_column: str = setting("patient", "The patient table's column of ids.")
    visit_column: str | None = setting("visit", "Its column of visits. The default may be absent; `null` ignores it.")
    date_column: str | None = setting("date", "Its column of dates, likewise.")
    eye_column: str | None = setting("eye", "Its column of left and right, likewise.")
    image_column: Names = setting("image", "A table's column of file names, or one per eye.", validate_default=True)
    table_sheet: str | None = setting(None, "The workbook's sheet, for a table of patients or boxes.")
    table_encoding: str = setting("utf-8", "The text encoding of those tables.")
    boxes: Location | None = setting(None, "Score within boxes: `disc`, a folder of YOLO files, or a table.")
    box_columns: list[str] = setting(["left", "top", "right", "bottom"], "Of that table.", min_length=4, max_length=4)
    box_class: NonNegativeInt | None = setting(None, "The class to take from YOLO files.")
