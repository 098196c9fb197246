"""An exported function beside the `Compiled` that it came from. It needs a C compiler."""

from __future__ import annotations

import ctypes
import inspect
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import storage
from benchmarks.problem import Call, Problem, Run, case
from benchmarks.problems import contractions, fused, overheads, streaming, windows
from benchmarks.problems.contractions import Layer


def _arguments_in_c(call: Call) -> str:
    keywords = dict(call.keywords)
    out = keywords.pop("out", None)
    bound = inspect.signature(call.kernel.function).bind(*call.arguments, **keywords)
    bound.apply_defaults()
    passed = [value for value in (*bound.args, out) if value is not None and not isinstance(value, lw.Constant)]
    return ", ".join(str(value) if np.isscalar(value) else f"(void *){storage(value).ctypes.data}" for value in passed)


def exported(build: Callable[..., Problem], *arguments: Any) -> Problem:
    """Our side also pays for ctypes, by which it enters the C function that makes the call."""
    if not shutil.which("cc"):
        raise ModuleNotFoundError("there is no C compiler named cc")
    problem = build(*arguments)
    (call,) = problem.calls
    compiled = call.compile()
    with tempfile.TemporaryDirectory() as folder:
        compiled.export(folder, "exported")
        source = f'#include "exported.h"\nint run(void) {{ return exported({_arguments_in_c(call)}); }}\n'
        Path(folder, "run.c").write_text(source)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "run.c", "exported.o", "-pthread"], cwd=folder, check=True)
        ours = Run(ctypes.CDLL(f"{folder}/a.out").run)
    own = Run(partial(compiled, *call.arguments, **call.keywords))
    return replace(problem, ours=ours, peers={"compiled": lambda _: own}, work=None)


CASES = [
    case("add 16 floats", exported, overheads.call, True),
    case("peephole 4099", exported, streaming.peephole, 4099, "float32"),
    case("copy 3136x67 pitch 80", exported, streaming.pitched_copy, 3136, 67, 80, "float32"),
    case("sum 1024x1024 over 0", exported, streaming.reduction, (1024, 1024), (0,), "sum"),
    case("softmax 512x1000", exported, fused.softmax, (512, 1000)),
    case("lrn 1x96x55x55 nChw16c", exported, windows.lrn, (1, 96, 55, 55), "nChw16c"),
    case("int8 1x1 side 56 64->256", exported, contractions.qconv, Layer(56, 64, 256)),
    case("conv 3x3 side 28 128->128", exported, contractions.conv, Layer(28, 128, 128, 3)),
    case("matmul 128x768x3072", exported, contractions.matmul, (), 128, 768, 3072, "float32"),
    case("matmul 1x4096x4096", exported, contractions.matmul, (), 1, 4096, 4096, "float32"),
]
