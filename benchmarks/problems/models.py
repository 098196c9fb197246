"""Published models through `torch.compile`. For inference, lanewise and Inductor both freeze the parameters."""

from __future__ import annotations

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._inductor import config as inductor
from torch._inductor.utils import fresh_cache

from benchmarks.peers import runs
from benchmarks.peers.published_models import Published
from benchmarks.problem import Problem, Run

TOLERANCE = 1e-3


class Compilers:
    """Compiles a function with each back end from empty caches, and keeps the time of each first call."""

    def __init__(self, function: Callable[..., Any], step: Callable[[Any], Any], freeze: bool) -> None:
        runs.load("torch")
        torch.compiler.reset()
        self._function, self._step, self._freeze = function, step, freeze
        self._seconds: dict[str, float] = {}

    def ours(self) -> Run:
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LANEWISE_CACHE_DIR=folder):
            return self._started("lanewise", {"freeze": self._freeze, "strict": True})._replace(on_openmp=True)

    def inductor(self, _: Any) -> Run:
        with fresh_cache(), inductor.patch(freezing=self._freeze):
            return self._started("inductor", None)

    def _started(self, backend: str, options: Any) -> Run:
        start = time.perf_counter()
        call = partial(self._step, torch.compile(self._function, backend=backend, options=options, dynamic=False))
        call()
        self._seconds[backend] = time.perf_counter() - start
        return Run(call, allocates=True)

    def problem(self, **peers: Callable[[Any], Run]) -> Problem:
        eager = partial(self._step, self._function)
        peers = {"torch": lambda _: Run(eager, allocates=True), "torch.compile": self.inductor, **peers}
        return Problem([], [], lambda: [*eager()], peers, tolerance=TOLERANCE, ours=self.ours(), facts=self._facts)

    def _facts(self) -> dict[str, str]:
        return {"first call": ", ".join(f"{name} {seconds:.1f} s" for name, seconds in self._seconds.items())}


def inference(name: str, batch: int) -> Problem:
    model = Published(name)
    inputs = model.inputs(batch)

    @torch.no_grad()
    def step(function: Any) -> tuple[np.ndarray]:
        return (function(*inputs).numpy(),)

    return Compilers(model, step, freeze=True).problem(onnxruntime=partial(_in_onnxruntime, model, inputs))


def training_step(name: str, batch: int) -> Problem:
    """The forward and backward passes. It is judged by the loss, and by the gradient of the positions' embedding."""
    model = Published(name)
    inputs = model.inputs(batch)
    positions = next(value for key, value in model.named_parameters() if "position" in key or "wpe" in key)

    def step(function: Any) -> tuple[np.ndarray, np.ndarray]:
        model.zero_grad()
        loss = function(*inputs)
        loss.backward()
        return loss.detach().numpy()[None], positions.grad[: inputs[0].shape[1]].numpy()

    return Compilers(model.loss, step, freeze=False).problem()


def _in_onnxruntime(model: Published, inputs: tuple[torch.Tensor, ...], onnxruntime: Any) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runs.threads()
    feed = {f"x{number}": x.numpy() for number, x in enumerate(inputs)}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), torch.no_grad():
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, inputs, path, input_names=list(feed), dynamo=False)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return Run(lambda: session.run(None, feed)[0], allocates=True)
