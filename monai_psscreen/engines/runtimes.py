"""What runs a stored model: PyTorch, or ONNX Runtime on an exported file."""

import copy
import importlib
import json
import logging
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from monai_psscreen.errors import InputError
from monai_psscreen.metrics.agreement import MAX_CHANGED, agreement
from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.inferer import to_device
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.scoring import FROZEN

logger = logging.getLogger(__name__)

ONNX_FILES = {"onnx": "model.onnx", "onnx-int8": "model.int8.onnx"}
# An int8 file holds, under this name, the network's logits and its own for the photos that checked it.
COMPARED_LOGITS = "compared_logits"
KEEP_TO_TORCH = f"At most {MAX_CHANGED:.0%} may change, so use the default runtime."
_CUDA = "CUDAExecutionProvider"


def import_onnx(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f'ONNX needs the package {name}. In the project\'s folder, run: pip install ".[onnx]"'
        ) from error


def is_inner_output(name: str) -> bool:
    """Programs take a graph's outputs by position, so these stay within it, and :class:`OnnxNetwork` asks for them."""
    return name == "features" or name.startswith(FROZEN)


def runtime_device(*, runtime: str, device: torch.device) -> torch.device:
    """Where a runtime really computes, given ``device``. ONNX Runtime reaches a GPU only as ``onnxruntime-gpu``."""
    if runtime == "torch":
        return device
    on_gpu = runtime == "onnx" and device.type == "cuda"
    return device if on_gpu and _CUDA in import_onnx("onnxruntime").get_available_providers() else torch.device("cpu")


def load_runtime(model: StoredModel, *, runtime: str = "torch", device: torch.device | str = "cpu") -> Any:
    """A module that maps photos in 0..1 to logits.

    Args:
        runtime: ``torch``; or ``onnx`` or ``onnx-int8``, which ``psscreen export`` must have written.
    """
    if runtime == "torch":
        return to_device(model.load_network(), torch.device(device))
    if runtime not in ONNX_FILES:
        raise InputError(f"runtime: expected torch, onnx or onnx-int8, got {runtime!r}.")
    digest = model.info.weights_sha256
    path = model.bundle_root / "models" / ONNX_FILES[runtime]
    remedy = f"Run: psscreen export --bundle {model.bundle_root}"
    if runtime == "onnx-int8":
        remedy += " --photos FOLDER"
    if not path.is_file():
        raise InputError(f"{path} does not exist. {remedy}")
    try:
        graph = import_onnx("onnx").load(path, load_external_data=False)
        network = OnnxNetwork(graph, runtime_device(runtime=runtime, device=torch.device(device)))
    except InputError:
        raise
    except Exception as error:  # Protobuf and ONNX Runtime raise many unrelated types.
        raise InputError(f"{path} is damaged ({str(error).splitlines()[0]}). {remedy}") from error
    facts = network.session.get_modelmeta().custom_metadata_map
    if facts.get("weights_sha256") != digest:
        raise InputError(f"{path} was exported from other weights than the bundle's. {remedy}")
    if runtime == "onnx-int8":
        if COMPARED_LOGITS not in facts:
            raise InputError(f"{path} was exported without a check that it leaves the decisions alone. {remedy}")
        # Calibration may have moved the cut-offs since the export.
        measured = agreement(model.decisions, model.tasks, *np.array(json.loads(facts[COMPARED_LOGITS])))
        if not measured.is_safe:
            raise InputError(f"{path} does not suit the model's present cut-offs. {measured} {KEEP_TO_TORCH}")
    logger.info("Running %s with %s.", path.name, network.session.get_providers()[0])
    return network


def screening_network(model: StoredModel, *, runtime: str, device: torch.device) -> Any:
    return to_device(_fold_batch_norms(load_runtime(model, runtime=runtime, device=device)), device)


def with_frozen_outputs(model: StoredModel, network: Any) -> Any:
    """Let ``forward_outputs`` also give the frozen views' tensors, from which Grad-CAM needs only the heads."""
    if isinstance(network, OnnxNetwork):
        network.gives_frozen = True
        return network
    if model.structures or not isinstance(network.backbone, Backbone):
        return network
    # A user's own network is only known to take such tensors if it was trained on them.
    takes_them = "." not in model.info.network.name or model.info.origin.settings.get("cached_views")
    return _WithFrozenOutputs(network) if takes_them else network


class _WithFrozenOutputs(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        network.backbone.freeze("all")

    def forward_outputs(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        frozen = {name: tensor for view in self.network.frozen_views() for name, tensor in view(image).items()}
        return self.network.forward_outputs(frozen) | {FROZEN + name: tensor for name, tensor in frozen.items()}


class OnnxNetwork(nn.Module):
    """An exported network, with the methods of the original that screening uses."""

    gives_frozen = False

    def __init__(self, graph: Any, device: torch.device) -> None:
        super().__init__()
        runtime = import_onnx("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding needs the idle cores.
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda":
            providers.insert(0, (_CUDA, {"device_id": device.index or 0}))
        onnx = import_onnx("onnx")
        model = copy.deepcopy(graph)
        inner = [name for node in model.graph.node for name in node.output if is_inner_output(name)]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        self.session = runtime.InferenceSession(model.SerializeToString(), options, providers=providers)

    def forward_outputs(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        names = [output.name for output in self.session.get_outputs()]
        names = [name for name in names if self.gives_frozen or not name.startswith(FROZEN)]
        values = self.session.run(names, {"image": image.contiguous().cpu().numpy()})
        return dict(zip(names, map(torch.from_numpy, values), strict=True))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.forward_outputs(image)["logits"]


def _fold_batch_norms(network: Any) -> Any:
    """Merge each batch norm of a ResNet block into the convolution before it, sparing a pass over every map."""
    for block in [module for module in network.modules() if type(module) in (BasicBlock, Bottleneck, nn.Sequential)]:
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(block, norm_name, nn.Identity())
    return network
