"""An ONNX graph's backbone in int8. The head is cheap and delicate, and stays in float32."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monai_psscreen.engines.runtimes import import_onnx

# Weights use 7 of their 8 bits: with all of them, sums overflow on x86 processors without VNNI.
_WEIGHT_LEVELS = 64


def quantize(graph: Any, photos: list[np.ndarray]) -> Any:
    """Calibrate on prepared photos. A node's name starts with its part; the last convolution belongs to the head."""
    quantization = import_onnx("onnxruntime.quantization")
    graph = copy.deepcopy(graph)
    del graph.graph.value_info[:]  # Shapes are inferred again, and would clash where a weight is transposed.
    nodes = [node for node in graph.graph.node if not node.name.startswith(("finder_", "meters_"))]
    convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # A transformer's one convolution embeds the patches, once for each view.
    has_attention = any(node.name.startswith("attn_") for node in nodes)
    kernels = {nodes[index].input[1] for index in convolutions if nodes[index].name.startswith("backbone_")}
    is_transformer = has_attention and len(kernels) <= 2
    _round_weights(graph, [] if is_transformer else [nodes[index] for index in convolutions[:-1]], photos)
    end = convolutions[-1] if len(convolutions) > 1 else len(nodes)
    feeds = _feeds(photos)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[name-defined]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # ONNX Runtime advises an optimisation that the exporter has done.
    try:
        with tempfile.TemporaryDirectory() as folder:
            exact, quantized = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
            exact.write_bytes(graph.SerializeToString())
            options = {"weight_type": quantization.QuantType.QInt8, "per_channel": True, "reduce_range": True}
            backbone = nodes[convolutions[0] : end]
            if is_transformer:  # Its activations have outliers that no fixed range suits.
                products = [
                    node.name
                    for node in nodes
                    if node.op_type == "MatMul" and node.name.startswith(("attn_", "backbone_"))
                ]
                quantization.quantize_dynamic(exact, quantized, ["MatMul"], nodes_to_quantize=products, **options)
            else:
                options |= {"nodes_to_quantize": [node.name for node in backbone]}
                options |= {"activation_type": quantization.QuantType.QUInt8}
                quantization.quantize_static(exact, quantized, Reader(), **options)
            return import_onnx("onnx").load(quantized)
    finally:
        logging.disable(logging.NOTSET)


def _feeds(photos: list[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    return ({"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255} for pixels in photos)


def _round_weights(graph: Any, convolutions: list[Any], photos: list[np.ndarray]) -> None:
    """Round the weights now, and take the mean error that this causes out of each bias (Nagel et al., ICCV 2019)."""
    onnx = import_onnx("onnx")
    stored = {tensor.name: tensor for tensor in graph.graph.initializer}
    convolutions = [node for node in convolutions if len(node.input) == 3 and set(node.input[1:]) <= stored.keys()]
    means = _channel_means(graph, list({node.input[0] for node in convolutions}), photos[:16]) if convolutions else {}
    for index, node in enumerate(convolutions):
        weight, bias = (onnx.numpy_helper.to_array(stored[name]) for name in node.input[1:])
        step = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-20) / _WEIGHT_LEVELS
        rounded = np.rint(weight / step) * step
        by_group = means[node.input[0]].reshape(-1, weight.shape[1])
        shift = ((weight - rounded).sum((2, 3)) * by_group.repeat(len(weight) // len(by_group), axis=0)).sum(1)
        # They get new names, because the exporter shares equal tensors.
        for position, values in ((1, rounded), (2, bias + shift)):
            node.input[position] = name = f"rounded_{index}_{position}"
            graph.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    used = {name for node in graph.graph.node for name in node.input}
    for name in stored.keys() - used:
        graph.graph.initializer.remove(stored[name])


def _channel_means(graph: Any, names: list[str], photos: list[np.ndarray]) -> dict[str, np.ndarray]:
    probe = copy.deepcopy(graph)
    probe.graph.output.extend(import_onnx("onnx").ValueInfoProto(name=name) for name in names)
    session = import_onnx("onnxruntime").InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    per_photo = [[values.mean((0, 2, 3)) for values in session.run(names, feed)] for feed in _feeds(photos)]
    return {name: np.mean(means, axis=0) for name, means in zip(names, zip(*per_photo, strict=True), strict=True)}
