"""A stored model: ``models/model.pt``, a bare state dict, and ``models/model.json``, all else that inference needs."""

import hashlib
import io
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import nn

from monai_psscreen import networks
from monai_psscreen._files import copy_file, flush_to_disk, partial_path, sha256, write_json, writing
from monai_psscreen.decisions import Decisions
from monai_psscreen.errors import InputError, _explain, _some
from monai_psscreen.tasks import Task, Tasks

__all__ = ["StoredModel"]

FORMAT_VERSION = 1


class NetworkInfo(BaseModel):
    """A class in ``monai_psscreen.networks``. Nothing else can be named, so a model file cannot run code."""

    name: str
    arguments: dict[str, Any]


class ModelInfo(Decisions):
    """The content of ``model.json``."""

    format_version: Literal[1] = 1
    network: NetworkInfo
    weights_sha256: str = ""
    tasks: list[Task]
    image_size: tuple[int, int]
    crop: bool = True
    family: Literal["psscreen", "gcnet"] = "psscreen"
    structures: dict[str, int] = Field(default_factory=dict)
    origin: dict[str, Any] = Field(default_factory=dict)


def describe(network: Any, tasks: Tasks, **facts: Any) -> ModelInfo:
    return ModelInfo(
        network=NetworkInfo(name=type(network).__name__, arguments=network.arguments),
        tasks=list(tasks.values()),
        **dict(Decisions.default(tasks)),
        **facts,
    )


def network_class(name: str) -> Any:
    found = getattr(networks, name) if name in dir(networks) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"monai_psscreen.networks has no network {name!r}. A newer release may have it.")
    return found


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
        self._weights = self.bundle_root / "models" / "model.pt"
        self._description = self._weights.with_suffix(".json")

    @cached_property
    def _info(self) -> ModelInfo:
        if not self._weights.is_file():
            raise InputError(
                f"There is no trained model: {self._weights} does not exist. Run training first, import a model with "
                "psscreen import-checkpoint, or pass the right --bundle_root."
            )
        digest = sha256(self._weights)
        if self._interrupted(digest):
            return _read_info(partial_path(self._description))
        info = _read_info(self._description)
        if info.weights_sha256 != digest:
            raise InputError(f"{self._weights} is damaged, or is not the file that {self._description} describes.")
        return info

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self._info.tasks)

    @property
    def image_size(self) -> tuple[int, int]:
        return self._info.image_size

    @property
    def crop(self) -> bool:
        return self._info.crop

    @property
    def structures(self) -> dict[str, int]:
        """What the model segments, from the background on, each with its value in a mask file. Empty if it does not."""
        return self._info.structures

    def load_network(self) -> Any:
        """The network with its weights, on the CPU, in evaluation mode."""
        arguments = self._info.network.arguments | {"pretrained": False}
        network = network_class(self._info.network.name)(**arguments)
        network.load_state_dict(torch.load(self._weights, map_location="cpu", weights_only=True))
        return network.eval()

    def _save(self, network: nn.Module, info: ModelInfo) -> None:
        """Both files are written in full before either is replaced, so a failure leaves the previous model."""
        weights = serialize({key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()})
        info = info.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
        contents = {self._weights: weights, self._description: memoryview(info.model_dump_json(indent=4).encode())}
        self._finish_interrupted_save()
        with writing(self._weights):
            self._weights.parent.mkdir(parents=True, exist_ok=True)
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

    def _update(self, info: ModelInfo) -> None:
        """Store a new description of the same weights."""
        self._finish_interrupted_save()
        write_json(self._description, info.model_dump(mode="json"))
        self._remember(info)

    def _copy_to(self, folder: Path) -> None:
        """Keep whatever is in ``models/``, readable or not, as the bundle ``folder``."""
        self._finish_interrupted_save()
        for path in (self._weights, self._description):
            if path.is_file():
                copy_file(path, folder / "models" / path.name)

    def _remember(self, info: ModelInfo) -> None:
        self.__dict__.update(_info=info, tasks=Tasks(info.tasks))

    def _interrupted(self, digest: str) -> bool:
        """Whether a save was killed after it had replaced the weights and before it replaced their description."""
        pending = partial_path(self._description)
        try:
            return pending.is_file() and _read_info(pending).weights_sha256 == digest
        except InputError:
            return False

    def _finish_interrupted_save(self) -> None:
        pending = partial_path(self._description)
        # The first test spares hashing the weights when, as usual, nothing is pending.
        if pending.is_file() and self._weights.is_file() and self._interrupted(sha256(self._weights)):
            pending.replace(self._description)


def _read_info(path: Path) -> ModelInfo:
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        newer = version > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path}, which must lie beside the weights: {error}") from error
    if newer:
        raise InputError(
            f"{path} has format_version {version}; this release reads {FORMAT_VERSION}. Upgrade monai_psscreen."
        )
    try:
        return ModelInfo.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path} is not valid: {_some(_explain(error), separator='; ')}") from error
