"""A stored model: ``models/model.pt``, a bare state dict, and ``models/model.json``, all else that inference needs."""

import hashlib
import io
import json
import pickle
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_psscreen.errors import InputError
from monai_psscreen.model_info import ModelInfo, NetworkInfo, Origin, read_info
from monai_psscreen.networks.lookup import network_class, network_name
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.files import copy_file, flush_to_disk, partial_path, sha256, write_json, writing
from monai_psscreen.utils.results import list_runs, new_run, unused_path

__all__ = ["ModelInfo", "Origin", "StoredModel", "describe"]

_REPLACED = "replaced"


def describe(network: Any, tasks: Tasks, **facts: Any) -> ModelInfo:
    """The description of a network, with the default thresholds.

    Args:
        facts: ``image_size``, and any other field of :class:`ModelInfo`.
    """
    return ModelInfo(
        network=NetworkInfo(name=network_name(type(network)), arguments=network.arguments),
        tasks=list(tasks.values()),
        **dict(Decisions.default(tasks)),
        **facts,
    )


def require_storable(network: Any, bundle_root: str | Path) -> None:
    """Refuse a network that could not be loaded from this bundle once it is stored."""
    try:
        network_class(network_name(type(network)), Path(bundle_root).expanduser())
    except InputError as error:
        raise InputError(
            f"network_def: a {type(network).__name__} cannot be stored. {error} For a plain classifier, use "
            "ClassMapNet with any timm model as its backbone."
        ) from error


def serialize(content: object) -> memoryview:
    """In memory first, because torch.save reports a full disk as an obscure RuntimeError."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getbuffer()


class StoredModel:
    """The model of a bundle. Files are read when first needed.

    Args:
        bundle_root: the folder that holds ``models/``.
    """

    def __init__(self, bundle_root: str | Path) -> None:
        self.bundle_root = Path(str(bundle_root)).expanduser()
        self.weights_path = self.bundle_root / "models" / "model.pt"
        self._description = self.weights_path.with_suffix(".json")

    @cached_property
    def info(self) -> ModelInfo:
        """The content of ``model.json``, checked against the weights."""
        if not self.weights_path.is_file():
            raise InputError(
                f"There is no trained model: {self.weights_path} does not exist. Run training first, import a model "
                "with psscreen import-checkpoint, or pass the right --bundle_root."
            )
        digest = sha256(self.weights_path)
        if self._interrupted(digest):
            return read_info(partial_path(self._description))
        info = read_info(self._description)
        if info.weights_sha256 != digest:
            raise InputError(f"{self.weights_path} is damaged, or is not the file that {self._description} describes.")
        if "." in info.network.name:  # A config may get this name as its _target_, so it is checked before any use.
            self.network_class(info)
        return info

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self.info.tasks)

    @property
    def decisions(self) -> Decisions:
        """The thresholds, calibration and referral rule."""
        return self.info.decisions

    @property
    def image_size(self) -> tuple[int, int]:
        return self.info.image_size

    @property
    def crop(self) -> bool:
        return self.info.crop

    @property
    def structures(self) -> dict[str, int]:
        """What the model segments, from the background on, each with its value in a mask file. Empty if it does not."""
        return self.info.structures

    def network_class(self, info: ModelInfo) -> Any:
        """A model that is kept under ``runs/`` uses the scripts of the bundle around it."""
        root = self.bundle_root.absolute()
        run = root.parent if root.name.startswith(_REPLACED) else root
        is_kept = run.parent.name == "runs" and not (root / "scripts").is_dir()
        return network_class(info.network.name, run.parents[1] if is_kept else root)

    def load_network(self) -> Any:
        """The network with its weights, on the CPU, in evaluation mode."""
        arguments = self.info.network.arguments | {"pretrained": False}
        name, unfit = self.info.network.name, f"{self._description} does not fit"
        try:
            network = self.network_class(self.info)(**arguments)
        except InputError:
            raise
        except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
            raise InputError(
                f"{unfit} a {name}: {error}. If a newer release wrote it, upgrade monai_psscreen."
            ) from error
        try:
            network.load_state_dict(torch.load(self.weights_path, map_location="cpu", weights_only=True))
        except (RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{unfit} {self.weights_path}: {' '.join(str(error).split())[:300]}") from error
        return network.eval()

    def save(self, network: nn.Module, info: ModelInfo, *, keep_earlier: bool = True) -> None:
        """Store a network, as :func:`describe` describes it.

        Args:
            keep_earlier: keep the model that it replaces, under ``runs/``.
        """
        weights = serialize({key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()})
        if keep_earlier:
            self.keep()
        self._write(weights, info.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()}))

    def update(self, info: ModelInfo) -> None:
        """Store a new description of the same weights. If that changes the policy, the model before it is kept."""
        self._finish_interrupted_save()
        if self._description.is_file() and read_info(self._description).id != info.id:
            self.keep()
        write_json(self._description, info.model_dump(mode="json"))
        self._remember(info)
        self._fit_metadata()

    def replace_with(self, other: "StoredModel") -> None:
        """Become a copy of another model. Call ``keep`` first."""
        self._write(memoryview(other.weights_path.read_bytes()), other.info)

    def keep(self, run: Path | None = None) -> None:
        """Copy whatever is in ``models/``, readable or not, to a bundle ``replaced`` in this run or in a new one."""
        self._finish_interrupted_save()
        folder = unused_path((run or new_run(self.bundle_root)) / _REPLACED)
        for path in (self.weights_path, self._description):
            if path.is_file():
                copy_file(path, folder / "models" / path.name)

    def earlier(self) -> list["StoredModel"]:
        """The models that this bundle has kept, oldest first."""
        folders = [folder for run in list_runs(self.bundle_root) for folder in sorted(run.glob(f"{_REPLACED}*"))]
        return list(map(StoredModel, folders))

    def _write(self, weights: memoryview, info: ModelInfo) -> None:
        """Both files are written in full before either is replaced, so a failure leaves the previous model."""
        contents = {self.weights_path: weights, self._description: memoryview(info.model_dump_json(indent=4).encode())}
        self._finish_interrupted_save()
        with writing(self.weights_path):
            self.weights_path.parent.mkdir(parents=True, exist_ok=True)
            try:
                for path, content in contents.items():
                    partial_path(path).write_bytes(content)
                    flush_to_disk(partial_path(path))
            except OSError:
                for path in contents:
                    partial_path(path).unlink(missing_ok=True)
                raise
            for path in contents:
                partial_path(path).replace(path)
        self._remember(info)
        self._fit_metadata()

    def _fit_metadata(self) -> None:
        """MONAI's checks and exports take the network's input and output from the bundle's ``metadata.json``."""
        path = self.bundle_root / "configs" / "metadata.json"
        if path.is_file():
            content, names = json.loads(path.read_bytes()), self.tasks.output_names
            shapes = content.setdefault("network_data_format", {})
            shapes.setdefault("inputs", {}).setdefault("image", {})["spatial_shape"] = self.image_size
            prediction = shapes.setdefault("outputs", {}).setdefault("pred", {})
            prediction |= {"num_channels": len(names), "channel_def": dict(enumerate(names))}
            write_json(path, content)

    def _remember(self, info: ModelInfo) -> None:
        self.__dict__.update(info=info, tasks=Tasks(info.tasks))

    def _interrupted(self, digest: str) -> bool:
        """Whether a save was killed after it had replaced the weights and before it replaced their description."""
        pending = partial_path(self._description)
        try:
            return pending.is_file() and read_info(pending).weights_sha256 == digest
        except InputError:
            return False

    def _finish_interrupted_save(self) -> None:
        pending = partial_path(self._description)
        # The first test spares hashing the weights when, as usual, nothing is pending.
        if pending.is_file() and self.weights_path.is_file() and self._interrupted(sha256(self.weights_path)):
            pending.replace(self._description)
