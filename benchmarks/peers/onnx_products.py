"""ONNX Runtime's product with weights of 4 or 8 bits, `MatMulNBits`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.peers.runs import threads

# Its groups are at most 256 long, and it is fastest with these.
LONGEST_GROUP = 128
_FLOAT_ACTIVATIONS, _INT8_ACTIVATIONS = 1, 4


def product(x: np.ndarray, codes: np.ndarray, scales: np.ndarray, out: np.ndarray, rounds_x: bool) -> Callable[[], Any]:
    """A call that writes `out`. A scale for each channel is repeated for each of its groups."""
    (n, k), bits = codes.shape, 4 if codes.dtype.name == "int4" else 8
    scales = scales if scales.ndim == 2 else np.repeat(scales[:, None], k // LONGEST_GROUP, axis=1)
    biased = (codes.astype(np.int16) + 2 ** (bits - 1)).astype(np.uint8)
    stored = biased if bits == 8 else biased[:, ::2] | biased[:, 1::2] << 4
    weights = [numpy_helper.from_array(stored.reshape(*scales.shape, -1), "w"), numpy_helper.from_array(scales, "s")]
    level = _INT8_ACTIVATIONS if rounds_x else _FLOAT_ACTIVATIONS
    options = {"K": k, "N": n, "bits": bits, "block_size": k // scales.shape[1], "accuracy_level": level}
    node = helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **options)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, a.shape)] for name, a in (("x", x), ("y", out)))
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "product", *ends, weights), opset_imports=imports, ir_version=8)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    return partial(session.run_with_iobinding, binding)
