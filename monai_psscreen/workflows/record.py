"""The record of a training run: its folder, and what was really built."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_psscreen import __version__, store
from monai_psscreen.bundle_support.config import as_built, comparable, installed_configs, parts, reachable
from monai_psscreen.errors import InputError
from monai_psscreen.model_info import DatasetInfo
from monai_psscreen.settings import GCNetSettings
from monai_psscreen.store import ModelInfo, Origin
from monai_psscreen.utils.distributed import from_main
from monai_psscreen.utils.results import new_run
from monai_psscreen.workflows.runs import hashes_of, latest_run, run_version, seen_fingerprints
from monai_psscreen.workflows.training import TrainingData

# The parts of a config that decide what is learnt, beside the settings and the network.
_RECIPE = ("method", "loss", "optimizer", "lr_scheduler", "train::random_transforms", "train::augmentation")
# What a run had, if its record does not say.
_UNRECORDED: dict[str, Any] = {"loss": None, "random_transforms": []}
# A run may grow longer, and its thresholds are fitted only once it has ended.
_MAY_CHANGE = ("epochs", "max_epochs", "fit_thresholds")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What the training handlers write down. Their ``trainer`` is a :class:`DualStreamTrainer`.

    Args:
        folder: under ``runs/``. It is made when training starts.
        config: what builds the run, if a config does.
    """

    data: TrainingData
    folder: Path
    config: ConfigParser | None

    @property
    def family(self) -> str:
        return "gcnet" if isinstance(self.data.settings, GCNetSettings) else "psscreen"

    def built(self, trainer: Any) -> dict[str, Any]:
        """Each part of the recipe, with its arguments."""
        built = {"network": {"_target_": type(trainer.network).__name__, **trainer.network.arguments}}
        if self.config is not None:
            shared = installed_configs(self.family)["train.json"].keys() - self.data.settings.recipe().keys()
            given = [name for name in _RECIPE if name in self.config]
            built |= {name.removeprefix("train::"): as_built(self.config, name, shared=shared) for name in given}
        facts = {"optimizer_class": type(trainer.optimizer).__name__, "max_epochs": trainer.state.max_epochs}
        return json.loads(json.dumps(built | facts))

    def wiring(self) -> dict[str, Any]:
        """The parts of the recipe that differ from the installed ``train.json``, and the new keys that they need."""
        config = parts(self.config.get()) if self.config else {}
        installed = installed_configs(self.family)["train.json"]
        names = [name for name in ("network_def", "network", *_RECIPE) if name in config]
        own = {name: value for name, value in config.items() if name in names or name not in installed}
        needed = sorted(reachable(own, names))
        return {name: own[name] for name in needed if comparable(own[name]) != comparable(installed.get(name))}

    def summary(self, trainer: Any) -> dict[str, Any]:
        """The content of the run's ``settings.json``."""
        return {
            "format_version": run_version(self.data.settings),
            "settings": self.data.settings.recipe() | trainer.method.options,
            "method": type(trainer.method).__name__,
            "built": self.built(trainer),
            "data_sha256": self.data.collection.digest(),
        }

    def require_same(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        """Refuse to resume a run under another recipe. Both are summaries."""
        defaults = type(self.data.settings)(keep_tasks=self.data.settings.keep_tasks).recipe()
        changes = _changes(defaults | earlier["settings"], now["settings"])
        if earlier["method"] != now["method"]:
            changes.append(f"the method was {earlier['method']}")
        changes = changes or _changes(_UNRECORDED | earlier.get("built", {}), _UNRECORDED | now["built"])
        if earlier["data_sha256"] != now["data_sha256"]:
            changes.append("its photos, labels or splits have changed")
        if changes:
            raise InputError(
                f"Cannot resume {self.folder}: {'; '.join(changes)}. Repeat that run's command with "
                "--resume true, or leave --resume out to start a new run."
            )

    def fingerprints(self) -> set[str]:
        """The photos that the model trains on, or that a model before it did."""
        inherited = seen_fingerprints(self.data.parent) if self.data.parent else None
        return hashes_of(self.data.collection.split("train")) | (inherited or set())

    def describe(self, trainer: Any, validation: dict[str, Any]) -> ModelInfo:
        """The model as it is after the trainer's latest epoch, with the paper's thresholds."""
        data, built = self.data, self.built(trainer)
        origin = Origin(
            package_version=__version__,
            run=self.folder.name,
            datasets=self._datasets(),
            settings=self._settings_in_effect(trainer, built),
            built=built,
            text_encoder_from_hub=not Path(data.settings.recipe().get("text_encoder", "")).exists(),
            boxes=any(record.box for record in data.collection.split("train")),
            method=type(trainer.method).__name__,
            method_options=trainer.method.options,
            epoch=trainer.state.epoch,
            validation=validation,
            **self._ancestry(),
        )
        facts = {"image_size": data.image_size, "crop": data.crop, "structures": data.structures_of(trainer.network)}
        return store.describe(trainer.network, data.tasks, family=self.family, origin=origin, **facts)

    def _settings_in_effect(self, trainer: Any, built: dict[str, Any]) -> dict[str, Any]:
        """An override of a part, such as ``optimizer``, goes past the setting that it would otherwise take."""
        recipe, defaults = self.data.settings.recipe(), trainer.optimizer.defaults
        actual = (built["method"] if isinstance(built.get("method"), dict) else {}) | built["network"]
        actual |= {"epochs": built["max_epochs"], "image_size": list(self.data.image_size), "crop": self.data.crop}
        actual |= {"learning_rate": float(defaults["lr"]), "weight_decay": defaults.get("weight_decay", 0)}
        return {key: actual.get(key, value) for key, value in recipe.items()}

    def _datasets(self) -> dict[str, DatasetInfo]:
        collection, datasets = self.data.collection, {}
        for name in collection.quotas():
            own = [record for record in collection.split("train") if record.dataset == name]
            tasks = list(dict.fromkeys(task for record in own for task in record.labels))
            datasets[name] = DatasetInfo(photos=len(own), tasks=tasks, licence=collection.licences[name])
        return datasets

    def _ancestry(self) -> dict[str, Any]:
        parent = self.data.parent
        if not parent:
            return {}
        return {
            "unrecorded_photos": parent.info.origin.unrecorded_photos or seen_fingerprints(parent) is None,
            "finetuned_from": parent.info.origin.model_copy(update={"weights_sha256": parent.info.weights_sha256}),
        }


def open_run(data: TrainingData, config: ConfigParser | None = None) -> RunRecord:
    """Choose the run's folder: the latest when resuming, or else a new one. ``initialize`` supplies ``config``."""
    root = data.settings.bundle_root
    folder = from_main((latest_run(root) if data.settings.resume else None) or new_run(root))
    return RunRecord(data=data, folder=folder, config=config)


def _changes(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def lasting(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        # A network lists no outputs for a view that it leaves out, and a run may be older than that view.
        return {key: inner for key, inner in value.items() if key not in _MAY_CHANGE and inner != []}

    return [
        f"{key} was {value} and is now {now[key]}"
        for key, value in earlier.items()
        if key not in _MAY_CHANGE and lasting(now.get(key, value)) != lasting(value)
    ]
