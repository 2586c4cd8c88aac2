"""``psscreen export``: ONNX, and int8 ONNX calibrated on the user's photos."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_psscreen.apps.quantization import quantize
from monai_psscreen.data.folder_dataset import examine
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.engines.runtimes import ONNX_FILES, import_onnx, is_inner_output, load_runtime
from monai_psscreen.errors import InputError
from monai_psscreen.networks.inferer import PhotoInferer
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.utils.files import atomic, write_json
from monai_psscreen.workflows.screening import list_files

_CALIBRATION_PHOTOS = 64


class _WithOutputs(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.network.forward_outputs(image).values())


def export(*, bundle: Path, photos: Path | None) -> None:
    onnx = import_onnx("onnx")
    import_onnx("onnxruntime")
    model = StoredModel(bundle)
    for path in (bundle / "models" / name for name in ONNX_FILES.values()):
        # MONAI's own export takes the same name by default.
        if path.exists() and b"weights_sha256" not in path.read_bytes():
            raise InputError(f"{path} was not written by psscreen export, which would replace it. Move it first.")
    network = model.load_network()
    sample = list(islice(_real_photos(model, photos), 2 * _CALIBRATION_PHOTOS) if photos else _drawn_photos(model))
    if len(sample) < 2:
        raise InputError(f"{photos} needs two readable fundus photos or more, best over 100, to calibrate and compare.")

    graphs = {"onnx": _to_onnx(network, model.image_size)}
    if photos:
        graphs["onnx-int8"] = quantize(graphs["onnx"], sample[::2])
    # Calibration has not seen these.
    compared = sample[1::2]
    reference = _logits(network, compared)
    movement = {}
    for runtime, graph in graphs.items():
        path = bundle / "models" / ONNX_FILES[runtime]
        onnx.helper.set_model_props(graph, {"weights_sha256": model.info.weights_sha256})
        for output in [output for output in graph.graph.output if is_inner_output(output.name)]:
            graph.graph.output.remove(output)
        with atomic(path) as partial:
            partial.write_bytes(graph.SerializeToString())
        movement[runtime] = moved = _movement(model, reference, _logits(load_runtime(model, runtime=runtime), compared))
        print(
            f"Wrote {path} for --runtime {runtime}. On {len(compared)} {'of your' if photos else 'drawn'} photos, "
            f"probabilities moved by {moved['mean']:.2g} on average and {moved['largest']:.2g} at most; "
            f"{moved['decisions_changed']:.1%} of the decisions changed."
        )
    write_json(bundle / "models" / "export.json", movement)
    if not photos:
        print("For int8 as well, give a folder of typical photos with --photos.")


def _real_photos(model: StoredModel, folder: Path) -> Iterator[np.ndarray]:
    for name in np.random.default_rng(0).permutation(list_files(folder)):
        result, pixels = examine(name, folder / name, model)
        if pixels is not None and not result.message:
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
    return graph


@torch.inference_mode()
def _logits(network: nn.Module, photos: list[np.ndarray]) -> np.ndarray:
    return torch.cat([PhotoInferer(precision="float32")(to_tensor(pixels)[None], network) for pixels in photos]).numpy()


def _movement(model: StoredModel, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    shifts, changes = [], []
    for name, task in model.tasks.items():
        old, new = (model.info.probabilities(task, logits[:, model.tasks.outputs(name)]) for logits in (before, after))
        shifts.append(np.abs(new - old).max(1))
        changes.append(model.info.decide(task, old) != model.info.decide(task, new))
    return {
        "mean": float(np.mean(shifts)),
        "largest": float(np.max(shifts)),
        "decisions_changed": float(np.mean(changes)),
    }
