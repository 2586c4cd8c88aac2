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
    graph = copy.deepcopy(graph)
    del graph.graph.value_info[:]  # Shapes are inferred again, and would clash where a weight is transposed.
    nodes = [node for node in graph.graph.node if not node.name.startswith(("finder_", "meters_"))]
    convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # A transformer's one convolution embeds the patches, once for each view.
    has_attention = any(node.name.startswith("attn_") for node in nodes)
    kernels = {nodes[index].input[1] for index in convolutions if nodes[index].name.startswith("backbone_")}
    if has_attention and len(kernels) <= 2:
        products = [node for node in nodes if node.op_type == "MatMul" and node.name.startswith(("attn_", "backbone_"))]
        _quantize_by_token(graph, products, photos)
        return graph
    _round_weights(graph, [nodes[index] for index in convolutions[:-1]], photos)
    end = convolutions[-1] if len(convolutions) > 1 else len(nodes)
    return _quantize_with_fixed_ranges(graph, nodes[convolutions[0] : end], photos)


def _quantize_with_fixed_ranges(graph: Any, nodes: list[Any], photos: list[np.ndarray]) -> Any:
    quantization = import_onnx("onnxruntime.quantization")
    feeds = _feeds(photos)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[name-defined]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # ONNX Runtime advises an optimisation that the exporter has done.
    try:
        with tempfile.TemporaryDirectory() as folder:
            exact, quantized = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
            exact.write_bytes(graph.SerializeToString())
            quantization.quantize_static(
                exact,
                quantized,
                Reader(),
                nodes_to_quantize=[node.name for node in nodes],
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,
                reduce_range=True,
            )
            return import_onnx("onnx").load(quantized)
    finally:
        logging.disable(logging.NOTSET)


def _quantize_by_token(graph: Any, products: list[Any], photos: list[np.ndarray]) -> None:
    """Replace each product with a weight by one in int8, in which every token has a range of its own.

    ONNX Runtime's quantiser has one range for a whole batch, which a few tokens stretch until the others lose their
    digits. Each channel is also centred, and hands half of its spread to the weights (SmoothQuant; Xiao et al., 2023).
    """
    onnx = import_onnx("onnx")
    stored = {tensor.name: tensor for tensor in graph.graph.initializer}
    products = [node for node in products if node.input[1] in stored]
    # The views share their weights, and the whole eye's view comes first.
    inputs = {node.input[1]: node.input[0] for node in reversed(products)}
    moments = _channel_moments(graph, list(set(inputs.values())), photos, axis=-1)
    constants = {"int8_last_axis": np.array([-1]), "int8_step": np.float32(1 / 127), "int8_zero": np.uint8(128)}
    constants["int8_least"] = np.float32(1e-12)
    for name, tokens in inputs.items():
        weight, (mean, deviation) = onnx.numpy_helper.to_array(stored[name]), moments[tokens]
        gain = np.sqrt((weight.std(1) + 1e-8) / np.maximum(deviation, 0.01 * deviation.mean() + 1e-8))
        smoothed = weight / gain[:, None]
        step = np.maximum(np.abs(smoothed).max(0), 1e-20) / _WEIGHT_LEVELS
        constants |= {f"{name}_mean": mean, f"{name}_gain": gain, f"{name}_shift": mean @ weight}
        constants |= {f"{name}_int8": np.rint(smoothed / step).astype(np.int8), f"{name}_step": step / 127}
    replaced = {node.name for node in products}
    nodes = []
    for node in graph.graph.node:
        nodes += _by_token(node) if node.name in replaced else [node]
    del graph.graph.node[:]
    graph.graph.node.extend(nodes)
    graph.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()
    )
    _drop_unused_weights(graph)


def _by_token(product: Any) -> list[Any]:
    """The nodes that stand for one MatMul."""
    onnx = import_onnx("onnx")
    nodes: list[Any] = []
    tokens, weight = product.input

    def add(kind: str, *inputs: str, **attributes: int) -> str:
        output = f"{product.name}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(kind, inputs, [output], name=output, **attributes))
        return output

    smoothed = add("Mul", add("Sub", tokens, f"{weight}_mean"), f"{weight}_gain")
    peak = add("Max", add("ReduceMax", add("Abs", smoothed), "int8_last_axis"), "int8_least")
    rounded = add("QuantizeLinear", add("Div", smoothed, peak), "int8_step", "int8_zero")
    sums = add("Cast", add("MatMulInteger", rounded, f"{weight}_int8", "int8_zero"), to=onnx.TensorProto.FLOAT)
    add("Add", add("Mul", add("Mul", sums, f"{weight}_step"), peak), f"{weight}_shift")
    nodes[-1].output[0] = product.output[0]
    return nodes


def _feeds(photos: list[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    return ({"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255} for pixels in photos)


def _round_weights(graph: Any, convolutions: list[Any], photos: list[np.ndarray]) -> None:
    """Round the weights now, and take the mean error that this causes out of each bias (Nagel et al., ICCV 2019)."""
    onnx = import_onnx("onnx")
    stored = {tensor.name: tensor for tensor in graph.graph.initializer}
    convolutions = [node for node in convolutions if len(node.input) == 3 and set(node.input[1:]) <= stored.keys()]
    if not convolutions:
        return
    moments = _channel_moments(graph, list({node.input[0] for node in convolutions}), photos, axis=1)
    for index, node in enumerate(convolutions):
        weight, bias = (onnx.numpy_helper.to_array(stored[name]) for name in node.input[1:])
        step = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-20) / _WEIGHT_LEVELS
        rounded = np.rint(weight / step) * step
        by_group = moments[node.input[0]][0].reshape(-1, weight.shape[1])
        shift = ((weight - rounded).sum((2, 3)) * by_group.repeat(len(weight) // len(by_group), axis=0)).sum(1)
        # They get new names, because the exporter shares equal tensors.
        for position, values in ((1, rounded), (2, bias + shift)):
            node.input[position] = name = f"rounded_{index}_{position}"
            graph.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    _drop_unused_weights(graph)


def _drop_unused_weights(graph: Any) -> None:
    used = {name for node in graph.graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.graph.initializer if tensor.name not in used]:
        graph.graph.initializer.remove(tensor)


def _channel_moments(graph: Any, names: list[str], photos: list[np.ndarray], *, axis: int) -> dict[str, np.ndarray]:
    """For each of these tensors, its channels' means and deviations (2, channels), on the first 16 photos."""
    probe = copy.deepcopy(graph)
    probe.graph.output.extend(import_onnx("onnx").ValueInfoProto(name=name) for name in names)
    session = import_onnx("onnxruntime").InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    per_photo: dict[str, list[Any]] = {name: [] for name in names}
    for feed in _feeds(photos[:16]):
        for name, values in zip(names, session.run(names, feed), strict=True):
            rows = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
            per_photo[name].append([rows.mean(0), rows.std(0)])
    return {name: np.mean(moments, axis=0) for name, moments in per_photo.items()}
