"""A study's run, and finding one that was made before the bundle's wiring changed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_psscreen.bundle_support.config import settings_class
from monai_psscreen.errors import InputError
from monai_psscreen.settings import OF_THE_MACHINE, GCNetSettings, TrainingSettings
from monai_psscreen.utils.files import bundle_template

RUN_FILE = "run.json"


@dataclass(frozen=True)
class Run:
    """One training, or one zero-shot model, and its evaluation."""

    variant: str
    label: str
    folder: Path
    configs: list[Path]
    settings: dict[str, Any]
    evaluation_config: Path
    evaluation: dict[str, Any]
    evaluation_name: str
    costed: bool = True

    @property
    def results(self) -> Path:
        return self.folder / self.evaluation_name

    @property
    def trained(self) -> Path:
        """An empty file, written when training has ended."""
        return self.folder / "trained"

    @property
    def cost(self) -> Path:
        return self.folder / "cost.json"

    @property
    def log(self) -> Path:
        return self.folder / "output.log"

    @property
    def finished(self) -> bool:
        return (self.results / "metrics.json").is_file() and (self.cost.is_file() or not (self.configs and self.costed))

    @property
    def state(self) -> str:
        if self.finished:
            return "finished"
        return "begun" if self.folder.exists() else "to do"

    def description(self) -> dict[str, Any]:
        """The content of ``run.json``."""
        return {
            "label": self.label,
            "configs": list(map(str, self.configs)),
            "stock": _are_stock(self.configs),
        } | self.settings


def earlier_folder(run: Run, config: dict[str, Any], data_sha256: str) -> Path | None:
    """A run's folder is named by its whole config, so a release that rewires the bundle would repeat every run.

    While the configs are the installed ones, a run with the same overlays, settings and data therefore stands in.
    """
    if run.folder.exists() or not _are_stock(run.configs):
        return None
    method = run.folder.parent.name.rpartition("-")[0]
    for path in sorted(run.folder.parents[1].glob(f"{method}-*/{run.folder.name}/runs/*/settings.json")):
        folder = path.parents[2]
        described, recorded = (json.loads(each.read_bytes()) for each in (folder / RUN_FILE, path))
        same_files = [Path(name).name for name in described["configs"]] == [file.name for file in run.configs]
        same_overrides = _nested(described) == _nested(run.settings)
        same_run = described.get("stock", True) and same_files and same_overrides
        if same_run and recorded["data_sha256"] == data_sha256 and _same_recipe(recorded["settings"], config):
            return folder
    return None


def _are_stock(configs: list[Path]) -> bool:
    stock = {path.read_bytes() for path in bundle_template().glob("**/configs/**/*.json")}
    return all(path.read_bytes() in stock for path in configs)


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    """The overrides that a recipe does not record."""
    plain = {*TrainingSettings.model_fields, *GCNetSettings.model_fields, "label", "configs", "stock"} - {"precision"}
    return {key: value for key, value in settings.items() if key not in plain}


def _same_recipe(recorded: dict[str, Any], config: dict[str, Any]) -> bool:
    kind = GCNetSettings if settings_class(config) is GCNetSettings else TrainingSettings
    try:
        recipe = kind(
            **{key: config[key] for key in kind.model_fields if key in config and key not in OF_THE_MACHINE}
        ).recipe()
    except InputError:  # which the run itself will report
        return False
    return all(value == (config | recipe).get(key) for key, value in (kind().recipe() | recorded).items())
