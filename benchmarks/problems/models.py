"""Published models through `torch.compile`. For inference, lanewise and Inductor both freeze the parameters."""

from __future__ import annotations

import copy
import gc
import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
FIRST_CALL_SHARE = 0.5  # Of Inductor's time.


@contextmanager
def _folder(case: str) -> Iterator[Path]:
    """It is empty for the first thread count, and for the next it holds that one's kernels, ONNX file and answers."""
    with tempfile.TemporaryDirectory() as own:
        folder = Path(os.environ.get("BENCHMARK_SHARED", own), case)
        folder.mkdir(exist_ok=True)
        yield folder


class Compilers:
    """Compiles a function with each back end, and times each first call. On one thread, all caches are empty."""

    def __init__(self, case: str, function: Callable[..., Any], step: Callable[[Any], Any], freeze: bool) -> None:
        runs.load("torch")
        torch.compiler.reset()
        gc.collect()  # The last case's kernels would otherwise be found in memory.
        self._case, self._function, self._step, self._freeze = case, function, step, freeze
        self._seconds: dict[str, float] = {}

    def ours(self) -> Run:
        with _folder(self._case) as folder, patch.dict(os.environ, LANEWISE_CACHE_DIR=str(folder / "kernels")):
            return self._started("lanewise", {"freeze": self._freeze, "strict": True})._replace(on_openmp=True)

    def inductor(self, _: Any) -> Run:
        """Its code depends on the thread count, so each count compiles afresh."""
        with fresh_cache(), inductor.patch(freezing=self._freeze):
            return self._started("inductor", None)

    def _started(self, backend: str, options: Any) -> Run:
        start = time.perf_counter()
        call = partial(self._step, torch.compile(self._function, backend=backend, options=options, dynamic=False))
        call()
        self._seconds[backend] = time.perf_counter() - start
        return Run(call, allocates=True)

    def problem(self, expected: Sequence[np.ndarray], **peers: Callable[[Any], Run]) -> Problem:
        eager = partial(self._step, self._function)
        peers = {"torch": lambda _: Run(eager, allocates=True), "torch.compile": self.inductor, **peers}
        judges = {"tolerance": TOLERANCE, "facts": self._facts, "missed": self._missed}
        return Problem([], [], lambda: expected, peers, ours=self.ours(), **judges)

    def _missed(self) -> str | None:
        allowed = FIRST_CALL_SHARE * self._seconds.get("inductor", math.inf)
        return "the first call" if self._seconds["lanewise"] > allowed else None

    def _facts(self) -> dict[str, str]:
        return {"first call": ", ".join(f"{name} {seconds:.1f} s" for name, seconds in self._seconds.items())}


def inference(name: str, batch: int) -> Problem:
    model = Published(name)
    inputs = model.inputs(batch)

    @torch.no_grad()
    def step(function: Any) -> tuple[np.ndarray]:
        return (function(*inputs).numpy(),)

    case = f"{name}-{batch}"
    compilers = Compilers(case, model, step, freeze=True)
    return compilers.problem(step(model), onnxruntime=partial(_in_onnxruntime, case, model, inputs))


def training_step(name: str, batch: int) -> Problem:
    """The forward and backward passes. It is judged by the loss, and by the gradient of the positions' embedding.

    The right answers are eager mode's in float64, since in float32 its own error takes up the whole tolerance.
    """
    model, case = Published(name), f"{name}-training-{batch}"
    inputs = model.inputs(batch)

    def step(model: Published, function: Any) -> tuple[np.ndarray, np.ndarray]:
        model.zero_grad()
        loss = function(*inputs)
        loss.backward()
        positions = next(value for key, value in model.named_parameters() if "position" in key or "wpe" in key)
        return loss.detach().numpy()[None], positions.grad[: inputs[0].shape[1]].numpy()

    compilers = Compilers(case, model.loss, partial(step, model), freeze=False)
    with _folder(case) as folder:
        if not (path := folder / "expected.npz").exists():
            precise = copy.deepcopy(model).double()
            np.savez(path, *step(precise, precise.loss))
        with np.load(path) as saved:
            expected = list(saved.values())
    return compilers.problem(expected)


def _in_onnxruntime(case: str, model: Published, inputs: tuple[torch.Tensor, ...], onnxruntime: Any) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runs.threads()
    feed = {f"x{number}": x.numpy() for number, x in enumerate(inputs)}
    with _folder(case) as folder, warnings.catch_warnings(action="ignore"), torch.no_grad():
        if not (path := folder / "model.onnx").exists():
            torch.onnx.export(model, inputs, path, input_names=list(feed), dynamo=False)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return Run(lambda: session.run(None, feed)[0], allocates=True)
