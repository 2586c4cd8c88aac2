"""``psscreen export``: ONNX, and int8 ONNX that is calibrated and checked on the user's photos."""

import copy
import json
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from monai_psscreen.apps.quantization import quantize
from monai_psscreen.data.folder_dataset import examine
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.engines.runtimes import (
    COMPARED_LOGITS,
    KEEP_TO_TORCH,
    ONNX_FILES,
    OnnxNetwork,
    import_onnx,
    is_inner_output,
    with_frozen_outputs,
)
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.agreement import Agreement, agreement
from monai_psscreen.networks.inferer import PhotoInferer
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.utils.devices import tune_for
from monai_psscreen.utils.files import atomic, write_json
from monai_psscreen.workflows.screening import list_files

# Every sixth photo calibrates int8, and the others check it. Under 100 of those could not show a change of 1%.
_MIN_PHOTOS, _MAX_PHOTOS, _CALIBRATION_STEP = 120, 600, 6
_FLOAT_PHOTOS = 8  # A float32 graph is either right or far off, which a few photos show.


class _WithOutputs(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.network.forward_outputs(image).values())


def export(*, bundle: Path, photos: Path | None) -> None:
    import_onnx("onnx")
    import_onnx("onnxruntime")
    model = StoredModel(bundle)
    for path in (bundle / "models" / name for name in ONNX_FILES.values()):
        # MONAI's own export takes the same name by default.
        if path.exists() and b"weights_sha256" not in path.read_bytes():
            raise InputError(f"{path} was not written by psscreen export, which would replace it. Move it first.")
    sample = list(islice(usable_photos(model, photos), _MAX_PHOTOS)) if photos else []
    network = model.load_network()
    graph = _to_onnx(with_frozen_outputs(model, network), model.image_size)
    tune_for(torch.device("cpu"))
    measured = {"onnx": _write(model, network, graph, "onnx", sample[:_FLOAT_PHOTOS] or list(_drawn_photos(model)))}
    try:
        if not photos:
            print(f"For int8 as well, give a folder of {_MIN_PHOTOS} or more typical photos with --photos.")
        elif len(sample) < _MIN_PHOTOS:
            raise InputError(
                f"No int8 file was written. {photos} has {len(sample)} different photos without a warning, and it "
                f"takes {_MIN_PHOTOS}, best {_MAX_PHOTOS}, to show that int8 leaves the decisions alone."
            )
        else:
            quantized = quantize(graph, sample[::_CALIBRATION_STEP])
            del sample[::_CALIBRATION_STEP]
            measured["onnx-int8"] = _write(model, network, quantized, "onnx-int8", sample)
    finally:
        write_json(bundle / "models" / "export.json", {name: each._asdict() for name, each in measured.items()})


def _write(model: StoredModel, network: Any, graph: Any, runtime: str, photos: list[np.ndarray]) -> Agreement:
    """Write the graph's file, unless it decides otherwise than the network on these photos."""
    graph, path = copy.deepcopy(graph), model.bundle_root / "models" / ONNX_FILES[runtime]
    for output in [output for output in graph.graph.output if is_inner_output(output.name)]:
        graph.graph.output.remove(output)
    exact, fast = logits_of(network, photos), logits_of(OnnxNetwork(graph, torch.device("cpu")), photos)
    measured = agreement(model.decisions, model.tasks, exact, fast)
    if not measured.is_safe:
        raise InputError(f"{path} was not written. {measured} {KEEP_TO_TORCH}")
    facts = {"weights_sha256": model.info.weights_sha256}
    if runtime == "onnx-int8":
        facts[COMPARED_LOGITS] = json.dumps(np.stack([exact, fast]).tolist())
    import_onnx("onnx").helper.set_model_props(graph, facts)
    with atomic(path) as partial:
        partial.write_bytes(graph.SerializeToString())
    print(f"Wrote {path} for --runtime {runtime}. {measured}")
    return measured


def usable_photos(model: StoredModel, folder: Path) -> Iterator[np.ndarray]:
    """The prepared photos that screening would give no warning, without copies, in a fixed random order."""
    seen = set()
    for name in np.random.default_rng(0).permutation(list_files(folder)):
        result, pixels = examine(name, folder / name, model)
        if pixels is not None and not result.message and result.fingerprint not in seen:
            seen.add(result.fingerprint)
            yield pixels


def _drawn_photos(model: StoredModel) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for _ in range(8):
        yield prepare_photo(draw_fundus(draw_findings(random), Camera(), random)[0], size=model.image_size).pixels


def _to_onnx(network: Any, size: tuple[int, int]) -> Any:
    import_onnx("onnxscript")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program: Any = torch.onnx.export(
            _WithOutputs(network).eval(),
            (torch.rand(2, 3, *size),),
            input_names=["image"],
            output_names=list(network.eval().forward_outputs(torch.zeros(1, 3, *size))),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    program.optimize()  # One pass leaves the transposes of weights that two views share, and int8 needs them gone.
    graph = program.model_proto
    for node in graph.graph.node:
        scope = "".join(entry.value for entry in node.metadata_props if entry.key == "namespace")
        parts = (f"{part}_" for part in ("attn", "backbone", "finder", "meters") if f".{part}" in scope)
        node.name = next(parts, "") + node.name
        node.ClearField("metadata_props")  # They hold stack traces, with the user's paths.
    _avoid_runtime_faults(graph.graph)
    return graph


def _avoid_runtime_faults(graph: Any) -> None:
    """Write two patterns in another way that means the same."""
    make_node = import_onnx("onnx").helper.make_node
    sigmoids = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    nodes = []
    for node in graph.node:
        first, second, third = (f"{node.name}_{step}" for step in range(3))
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type == "Log" and node.input[0] in sigmoids:
            # ONNX Runtime's sigmoid reaches 0, so a very sure finding would have no finite logit.
            nodes.append(make_node("Neg", [sigmoids[node.input[0]]], [first], first))
            nodes.append(make_node("Softplus", [first], [second], second))
            nodes.append(make_node("Neg", [second], node.output, third))
        elif node.op_type == "ReduceSum" and len(node.input) == 2 and settings.get("keepdims") == 0:
            # OpenVINO gets a bias wrong that follows a sum which drops its axis.
            nodes.append(make_node("ReduceSum", node.input, [first], first))
            nodes.append(make_node("Squeeze", [first, node.input[1]], node.output, second))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


@torch.no_grad()
def logits_of(network: nn.Module, photos: list[np.ndarray], *, precision: str = "float32") -> np.ndarray:
    inferer = PhotoInferer(precision=precision)
    shown = tqdm(photos, "Comparing", leave=False, unit="photo", disable=None)
    return torch.cat([inferer(to_tensor(pixels)[None], network) for pixels in shown]).numpy()
