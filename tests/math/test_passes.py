"""What the two passes leave in the IR, and what LLVM makes of it."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from xdsl.context import Context

from lanewise.backend import targets
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import FUNCTIONS
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify
from lanewise.passes.math.expand_math import ExpandMath
from lanewise.passes.math.expand_narrow import ExpandNarrow
from lanewise.passes.math.expansions.table import CASTS, EXPANSIONS
from support.expansions import MACHINES, Loop

CALL = re.compile(r"^\t(call|bl)\t.*", re.MULTILINE)
SCALAR = re.compile(r"^\t(v?cvt\w*(si|si2s[sd])|i?div|v?(add|mul|div)s[sd]|v?p(insr|extr)[bwdq])\t.*", re.MULTILINE)


@pytest.mark.parametrize(("target", "prefix"), [("znver4", "AVX512"), ("sse4.1", "SSE")])
@pytest.mark.parametrize(("expansion", "name"), [(ExpandMath, "expand_math"), (ExpandNarrow, "expand_narrow")])
def test_filecheck(expansion, name, target, prefix):
    path = Path(__file__).parent / "filecheck" / f"{name}.mlir"
    module = from_text(path.read_text(), path.name)
    ops.kernel_of(module).update(target=targets.resolve(target))
    expansion().apply(Context(), module)
    verify(module)
    command = [sys.executable, "-m", "filecheck", f"--check-prefixes=CHECK,{prefix}", path]
    checked = subprocess.run(command, input=to_text(module), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def uses(function, dtypes):
    """The function with each operand and result type, among these, that it takes."""
    arity, accepts, _ = FUNCTIONS[function]
    for operand in dtypes:
        for result in dtypes:
            if accepts(*(types.STORAGE[np.dtype(dtype).name] for dtype in [operand] * arity + [result])):
                yield function, [operand] * arity, result


def every_use(dtypes):
    return [use for function in (*EXPANSIONS, *CASTS, "extf", "truncf") for use in uses(function, dtypes)]


SHORT = [np.float32, np.int8, np.int32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.mark.parametrize("machine", [*MACHINES[:4], ("aarch64", 4)], ids=lambda machine: machine[0])
def test_no_call_and_no_scalar_code(machine):
    for use in every_use([*SHORT, np.float64, np.int64]):
        assembly = Loop(machine, *use).code.assembly
        assert not CALL.search(assembly), use
        # One such instruction may load or store a vector of a few bytes.
        assert len(SCALAR.findall(assembly)) <= 1, use


def test_gpus_need_no_float64_or_table_for_shorter_types():
    for use in every_use(SHORT):
        module = Loop(("opencl", 0), *use).module
        verify(module)
        assert not re.search(r"\bf64|vector|extf|truncf", to_text(module).partition("\n")[2]), use


@pytest.mark.parametrize(
    ("body", "to", "limit"),
    [
        ("exp", np.float32, 10),
        ("erf", np.float32, 16),
        (lambda b, x: b.apply("powf", x, -0.75), np.float32, 10),
        (lambda b, x: b.apply("maximumf", x, 0.0), np.float32, 1),
        (lambda b, x: b.apply("fptoui.sat", b.apply("roundeven", x), to=types.INTEGER[8]), np.uint8, 3),
    ],
)
def test_avx512_sequences_stay_short(body, to, limit):
    assembly = Loop(("znver4", 16), body, [np.float32], to).code.assembly
    work = re.findall(r"^\tv(?!mov|p?broadcast|zeroupper)\w+\t(?!xmm\d+,).*", assembly, re.MULTILINE)
    assert 0 < len(work) <= limit, work


def test_three_quarters_use_the_divider_once_on_avx2():
    assembly = Loop(("haswell", 8), lambda b, x: b.apply("powf", x, -0.75), [np.float32], np.float32).code.assembly
    assert re.findall(r"^\tv(r?sqrt|div)ps", assembly, re.MULTILINE) == ["sqrt", "rsqrt"]
