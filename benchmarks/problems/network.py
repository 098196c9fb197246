"""ResNet-50 at batch 1. Run as a module with the encodings' JSON, or null, it times one start."""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks import references
from benchmarks.first_call import in_new_process, peak_megabytes
from benchmarks.peers.runs import tensor
from benchmarks.problem import Problem, Run, Work
from examples import resnet50


def reference(image: np.ndarray) -> np.ndarray:
    """The logits in float64."""
    results = {"image": image}
    for layer in resnet50.load_layers():
        x = results[layer.source]
        if layer.kind == "conv":
            y = references.conv2d(x, layer.w, layer.stride, layer.w.shape[2] // 2) + references.per_channel(layer.bias)
            y = y + results.get(layer.skip, 0)
        else:
            y = references.pool(x, "max", 3, 2, 1) if layer.kind == "max" else x.mean((2, 3), keepdims=True)
        results[layer.name] = np.maximum(y, 0) if layer.relu else y
    return results["fc"][:, :, 0, 0]


@cache
def _photograph() -> tuple[np.ndarray, np.ndarray]:
    image = resnet50.sample("coffee")
    return image, reference(image)


def in_torch(image: np.ndarray) -> Run:
    from benchmarks.peers import torch_network

    model = torch_network.channels_last(resnet50.weights_file())
    return Run(partial(model, tensor(image)), allocates=True)


def _in_onnxruntime(image: np.ndarray, calibration: list[np.ndarray]) -> Run:
    from benchmarks.peers import onnx_network

    session = onnx_network.session(resnet50.load_layers(), image.shape, calibration)
    feed = {"image": np.ascontiguousarray(image)}
    return Run(lambda: session.run(None, feed)[0], allocates=True)


def _starts(encodings: Mapping[str, Any] | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (in_new_process(__name__, json.dumps(encodings), cache_folder=folder) for _ in range(2))
    facts = {"cold compile": f"{cold['seconds']:.1f} s", "warm start": f"{warm['seconds']:.2f} s"}
    if cold["megabytes"]:
        facts["peak memory"] = f"{cold['megabytes']} MB cold, {warm['megabytes']} MB warm"
    return facts


def resnet(dtype: str, peer: str) -> Problem:
    """In float32 the logits must be right, and in int8 the top class."""
    image, logits = _photograph()
    network, encodings, calibration = resnet50.Network(), None, []
    if dtype == "int8":
        calibration = [resnet50.sample(name) for name in resnet50.CALIBRATION_PHOTOGRAPHS]
        encodings = resnet50.calibrate(network, calibration)
        network = resnet50.Network(encodings)
    peers = {
        "torch": lambda _: in_torch(image),
        "onnxruntime": lambda _: _in_onnxruntime(image, calibration),
    }
    return Problem(
        [],
        [network.logits],
        lambda: [logits.argmax(1) if encodings else logits],
        {peer: peers[peer]},
        Work(dtype, sum(network.operations.values())),
        ours=Run(partial(network, image)),
        judged=partial(np.argmax, axis=1) if encodings else np.asarray,
        facts=partial(_starts, encodings) if peer == "onnxruntime" else dict,
    )


def main(encodings: Mapping[str, Any] | None) -> None:
    start = time.perf_counter()
    resnet50.Network(encodings and {name: resnet50.Encoding(*pair) for name, pair in encodings.items()})
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": peak_megabytes()}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
