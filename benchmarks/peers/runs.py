"""Turns each peer's way of calling into a `Run`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.arrays import bfloat16
from benchmarks.problem import Run, in_turn

HALIDE_SCHEDULERS = {"halide": None, "halide-adams": "Adams2019", "halide-mullapudi": "Mullapudi2016"}
MODULES = {
    "onednn": "benchmarks.peers.onednn",
    "numpy": "numpy",
    "torch": "torch",
    "torch.compile": "torch",
    "numba": "benchmarks.peers.numba_loops",
    "numba-parallel": "benchmarks.peers.numba_loops",
    **dict.fromkeys(HALIDE_SCHEDULERS, "benchmarks.peers.halide_pipelines"),
    "jax": "jax",
    "onnxruntime": "onnxruntime",
    "llama.cpp": "benchmarks.peers.llama_cpp_model",
}
versions: dict[str, str] = {}


def threads() -> int:
    return int(os.environ.get("LANEWISE_NUM_THREADS", 1))


@cache
def load(peer: str) -> Any:
    """The peer's module. An ImportError means that the peer is skipped."""
    module = importlib.import_module(MODULES[peer])
    if module.__name__ == "torch":
        module.set_num_threads(threads())
    if module.__name__ == "jax":
        module.config.update("jax_platforms", "cpu")
        module.config.update("jax_cpu_enable_async_dispatch", False)
    versions[peer.removesuffix(".compile").partition("-")[0]] = module.__version__
    return module


def primitives(*steps: Any) -> Run:
    """oneDNN primitives, run in order."""
    return Run(in_turn(steps), note=" + ".join(dict.fromkeys(step.kernel for step in steps)))


def tensor(array: np.ndarray) -> Any:
    """A PyTorch view of the same memory."""
    torch = load("torch")
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def torch_compiled(function: Callable[..., Any], *arrays: np.ndarray) -> Run:
    torch = load("torch.compile")
    # Start afresh, or each call would try the guards of every earlier shape.
    torch.compiler.reset()
    return Run(partial(torch.compile(function, dynamic=False, fullgraph=True), *map(tensor, arrays)), allocates=True)


def jax_compiled(function: Callable[..., Any], *arrays: np.ndarray) -> Run:
    jax = load("jax")
    jitted, resident = jax.jit(function), [jax.device_put(array) for array in arrays]
    return Run(lambda: jitted(*resident).block_until_ready(), allocates=True)


def halide_peers(name: str, source: np.ndarray, out: np.ndarray) -> dict[str, Callable[[Any], Run]]:
    """The pipeline of that name with its written schedule, and with each autoscheduler's."""

    def run(autoscheduler: str | None, pipelines: Any) -> Run:
        return Run(pipelines.compiled(name, source, out, autoscheduler))

    return {peer: partial(run, autoscheduler) for peer, autoscheduler in HALIDE_SCHEDULERS.items()}


def numba_peers(name: str, *arguments: Any) -> dict[str, Callable[[Any], Run]]:
    """The loops of that name on one thread and, where there are more, on all."""
    peers = {"numba": lambda loops: Run(partial(loops.jit(name), *arguments))}
    if threads() > 1:
        peers["numba-parallel"] = lambda loops: Run(partial(loops.jit(name, parallel=True), *arguments))
    return peers
