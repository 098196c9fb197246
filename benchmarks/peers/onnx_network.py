"""The example's layers as an ONNX Runtime session, quantized by ONNX Runtime's own tool."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from benchmarks.peers.runs import threads


def _model(layers: Iterable[Any], shape: Sequence[int]) -> onnx.ModelProto:
    nodes, weights, latest = [], [], {"image": "image"}

    def add(layer: Any, op: str, *inputs: str, **attributes: Any) -> str:
        latest[layer.name] = name = f"{layer.name}/{op}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    for layer in layers:
        x, strides = latest[layer.source], [layer.stride] * 2
        if layer.kind == "max":
            add(layer, "MaxPool", x, kernel_shape=[3, 3], strides=strides, pads=[1] * 4)
        elif layer.kind == "mean":
            add(layer, "GlobalAveragePool", x)
        else:
            names = [f"{layer.name}/w", f"{layer.name}/bias"]
            w = layer.w[:, :, 0, 0] if layer.name == "fc" else layer.w
            weights += map(numpy_helper.from_array, (w, layer.bias), names)
            if layer.name == "fc":
                y = add(layer, "Gemm", add(layer, "Flatten", x), *names, transB=1)
            else:
                y = add(layer, "Conv", x, *names, strides=strides, pads=[w.shape[2] // 2] * 4)
            if layer.skip:
                y = add(layer, "Add", y, latest[layer.skip])
            if layer.relu:
                add(layer, "Relu", y)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)
    logits = helper.make_tensor_value_info(latest["fc"], onnx.TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def session(layers: Iterable[Any], shape: Sequence[int], calibration: Sequence[np.ndarray]) -> Any:
    """With calibration images: uint8 activations, and int8 weights with a scale for each channel."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "float32.onnx")
        onnx.save(_model(layers, shape), path)
        if calibration:
            feeds = iter([{"image": np.ascontiguousarray(image)} for image in calibration])
            logging.disable(logging.WARNING)  # It suggests folding the batch norms, which is done.
            quantization.quantize_static(
                path,
                path := Path(folder, "int8.onnx"),
                SimpleNamespace(get_next=partial(next, feeds, None)),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
