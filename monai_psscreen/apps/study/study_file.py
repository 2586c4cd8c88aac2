"""The study file, and the runs that it asks for."""

import hashlib
import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from monai_psscreen.apps.study.runs import Run, earlier_folder
from monai_psscreen.bundle_support.config import merge_configs
from monai_psscreen.data import Collection, read_datasets
from monai_psscreen.errors import InputError, explain, first_few
from monai_psscreen.settings import OF_THE_MACHINE
from monai_psscreen.utils.files import bundle_template
from monai_psscreen.utils.yaml_file import read_yaml

# By the number of names in front of them in a column.
_METRICS = {
    1: ("mF", "mQWK", "mAUC", "ACA"),
    2: ("F", "QWK", "AUC", "accuracy", "precision", "recall"),
    3: ("Dice", "IoU"),
}
_PATH_SETTINGS = ("pretrained", "text_encoder", "finetune")
_SET_BY_STUDY = ("bundle_root", "dataset_dir", "datasets", "seed", "resume", "output_dir")


class _Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    datasets: str | None = None
    configs: list[str] = []
    settings: dict[str, Any] = {}

    @field_validator("configs", mode="before")
    @classmethod
    def _listed(cls, configs: Any) -> Any:
        return [configs] if isinstance(configs, str) else configs


class Variant(_Recipe):
    name: str
    zero_shot: Literal["clip", "biomedclip", "flair"] | None = None
    weights: str | None = None
    published: list[str | None] = []


class Study(_Recipe):
    title: str = ""
    seeds: list[int] = Field([0], min_length=1)
    evaluation: dict[str, Any] = {}
    columns: list[str] = []
    hold_out: Literal["all"] | list[str | list[str]] = []
    variants: list[Variant] = Field(min_length=1)

    @field_validator("hold_out", mode="before")
    @classmethod
    def _listed_sites(cls, sites: Any) -> Any:
        return [sites] if isinstance(sites, str) and sites != "all" else sites

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for column in self.columns:
            *path, metric = column.split("/")
            if metric not in _METRICS.get(len(path), ()):
                raise ValueError(f"columns: expected GROUP/mF, DATASET/TASK/F, DATASET/ACA or the like; got {column!r}")
        for variant in self.variants:
            if variant.published and len(variant.published) != len(self.columns):
                raise ValueError(
                    f"{variant.name}: published: needs one entry for each of the {len(self.columns)} columns"
                )
        own_data = "datasets" in self.evaluation or any(each.datasets or each.zero_shot for each in self.variants)
        if self.hold_out and (self.columns or own_data):
            raise ValueError("hold_out: has its own columns, and needs trained variants on the one datasets file")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is given twice")
        return self


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(read_yaml(path))
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {first_few(explain(error), separator='; ')}") from error


class Places:
    """Where a study finds its configs and data, and where it writes.

    Args:
        path: the study file.
        bundle, datasets, output: the command's flags.
        strict: refuse a datasets file with errors.
    """

    def __init__(
        self, study: Study, path: Path, *, bundle: Path | None, datasets: Path | None, output: Path, strict: bool = True
    ) -> None:
        self._study, self._folder, self.output = study, path.resolve().parent, output.resolve()
        holders = (each for each in (self._folder, self._folder.parent) if (each / "configs").is_dir())
        bundle = (bundle or next(holders, bundle_template())).resolve()
        self.configs = bundle / "configs"
        self.datasets = datasets or self.beside(study.datasets or "datasets.yaml")
        default = bundle / "cache" if (bundle / "cache").is_dir() else self.output / "cache"
        self.cache_dir = study.settings.get("cache_dir", str(default))
        # Only a cache that is there already is used, because planning leaves no folder behind.
        filled = Path(str(self.cache_dir))
        self.read = cache(partial(read_datasets, strict=strict, cache_dir=filled if filled.is_dir() else None))

    def beside(self, name: str) -> Path:
        return self._folder / Path(name).expanduser()

    def local(self, value: Any) -> Any:
        """A setting that names a file beside the study becomes its whole path."""
        return str(self.beside(value).resolve()) if isinstance(value, str) and self.beside(value).exists() else value

    def data_of(self, variant: Variant) -> tuple[Path, Path]:
        """The datasets files to train on and to test on."""
        data = self.beside(variant.datasets) if variant.datasets else self.datasets
        tests = self._study.evaluation.get("datasets")
        return data, self.beside(tests) if tests else data

    def datasets_files(self) -> list[Path]:
        """All that the study reads. A zero-shot model reads none to train on."""
        pairs = (self.data_of(variant)[bool(variant.zero_shot) :] for variant in self._study.variants)
        return list(dict.fromkeys(file for pair in pairs for file in pair))


def plan_runs(study: Study, places: Places) -> list[list[Run]]:
    """The runs of each variant. A run's folder is named by all that decides its result, so studies share runs."""
    read, evaluate_file = places.read, places.configs / "evaluate.json"
    _resolve(
        [evaluate_file], {key: value for key, value in study.evaluation.items() if key != "datasets"}, "evaluation"
    )
    runs = []
    for variant in study.variants:
        data, test_data = places.data_of(variant)
        evaluation = {"cache_dir": places.cache_dir} | study.evaluation | {"datasets": str(test_data.resolve())}
        scored = f"eval-{_key(study.evaluation | {'datasets': _data_digest(read(test_data), True)})}"
        if variant.zero_shot:
            model = {"zero_shot": variant.zero_shot, "weights": places.local(variant.weights)}
            root = places.output / "runs" / f"{variant.zero_shot}-{_key(model)}"
            runs.append([Run(variant.name, variant.name, root, [], model, evaluate_file, evaluation, scored)])
            continue
        names = ["train", *study.configs, *variant.configs]
        files = [
            places.beside(name)
            if places.beside(name).is_file()
            else places.configs / f"{name.removesuffix('.json')}.json"
            for name in names
        ]
        settings = study.settings | variant.settings
        settings |= {key: places.local(settings[key]) for key in _PATH_SETTINGS if key in settings}
        resolved = {
            key: value for key, value in _resolve(files, settings, variant.name).items() if key not in OF_THE_MACHINE
        }
        method = resolved["method"]["_target_"].rpartition(".")[2].lower()
        root = places.output / "runs" / f"{method}-{_key([resolved, _data_digest(read(data), False)])}"
        settings = {"cache_dir": places.cache_dir, **settings, "datasets": str(data.resolve())}
        own = []
        for seed in study.seeds:
            label, seeded = f"{variant.name}, seed {seed}", settings | {"seed": seed}
            run = Run(variant.name, label, root / f"seed-{seed}", files, seeded, evaluate_file, evaluation, scored)
            earlier = earlier_folder(run, resolved | {"seed": seed}, read(data).digest())
            own.append(replace(run, folder=earlier or run.folder))
        runs.append(own)
    return runs


def _resolve(files: list[Path], settings: dict[str, Any], where: str) -> dict[str, Any]:
    """The configs with the settings laid over them. MONAI would let a misspelt setting pass."""
    merged = merge_configs(files).get()
    unknown = [key for key in settings if key.replace("::", "#").partition("#")[0] not in merged]
    if unknown:
        raise InputError(f"{where}: no config has the setting(s) {first_few(unknown)}.")
    reserved = [key for key in settings if key in _SET_BY_STUDY]
    if reserved:
        raise InputError(f"{where}: the study itself sets {first_few(reserved)}. Use seeds: and datasets: instead.")
    return merged | settings


def _data_digest(collection: Collection, with_tests: bool) -> str:
    return _key([collection.digest(with_tests=with_tests), collection.groups if with_tests else None])


def _key(facts: object) -> str:
    # 1 and 1.0 are the same setting.
    normal = json.loads(json.dumps(facts), parse_int=float)
    return hashlib.sha256(json.dumps(normal, sort_keys=True).encode()).hexdigest()[:10]
