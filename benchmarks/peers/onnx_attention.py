"""ONNX Runtime's MultiHeadAttention, on arrays that are already in the layouts that it takes."""

from __future__ import annotations

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from benchmarks.peers.runs import threads
from benchmarks.problem import Run


def multi_head(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float) -> Run:
    """It has no grouped heads, so it gets each repeated. Keys and values of a cache keep their heads apart."""
    batch, heads, queries, _ = q.shape
    k, v = (np.repeat(each, heads // each.shape[1], axis=1) for each in (k, v))

    def joined(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.transpose(0, 2, 1, 3)).reshape(batch, array.shape[2], -1)

    feed = {"q": joined(q), "k": k if queries == 1 else joined(k), "v": v if queries == 1 else joined(v)}
    node = helper.make_node("MultiHeadAttention", [*feed], ["y"], domain="com.microsoft", num_heads=heads, scale=scale)
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in feed.items()]
    graph = helper.make_graph(
        [node], "attention", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return Run(lambda: session.run(None, feed)[0].reshape(batch, queries, heads, -1).transpose(0, 2, 1, 3), True)
