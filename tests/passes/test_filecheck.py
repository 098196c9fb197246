"""Each `<pass>.mlir` here holds cases for that pass alone, separated by `// -----`.

A case may start with `// TARGET: name`, `// SCHEDULE: [steps]` and `// SIZES: numbers`. Its `// CHECK` lines must match
the pass's output, and the interpreter must give the same answer before and after.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from filecheck.matcher import Matcher
from filecheck.options import Options
from xdsl.context import Context

from lanewise.backend import targets
from lanewise.ir.dialect.ops import kernel_of
from lanewise.ir.interpreter import machine
from lanewise.ir.interpreter.memory import Memory
from lanewise.ir.signature import Scalar, Size
from lanewise.ir.text import from_text, to_text
from lanewise.passes import pipeline

FILES = sorted(Path(__file__).parent.glob("*.mlir"))
CASES = [
    pytest.param(path.stem, text, id=f"{path.stem}-{re.search(r'lw.kernel .(.*). version', text)[1]}")
    for path in FILES
    for text in path.read_text().split("// -----\n")
]
TESTED_ELSEWHERE = {"expand-math", "expand-narrow", "lower-accesses", "pair-rows", "partial-accesses"}


def setting(text, name, default=None):
    found = re.search(rf"^// {name}: (.*)", text, re.MULTILINE)
    return found[1] if found else default


def after_pass(name, text):
    module, steps = from_text(text), setting(text, "SCHEDULE")
    kernel_of(module).update(target=targets.resolve(setting(text, "TARGET", "skylake-avx512")))
    kind = pipeline.by_name()[name]
    (kind(steps) if steps else kind()).apply(Context(), module)
    return to_text(module)


def memory_after(text, sizes):
    """Small whole numbers make every order of summation give the same answer."""
    module, rng, sizes = from_text(text), np.random.default_rng(0), iter(sizes)
    known, slots = {}, []
    for slot in kernel_of(module).signature.slots:
        if isinstance(slot, Size):
            slots.append(known.setdefault(slot.variable, next(sizes)))
        elif isinstance(slot, Scalar):
            slots.append(rng.integers(1, 9, 1).astype(slot.dtype)[0])
        else:
            count = Memory(slot, lambda index: index.evaluate(known)).nbytes // slot.type.itemsize
            limit = slot.bound or (128 if "int8" in slot.type.dtype else 5)
            slots.append(rng.integers(-limit, limit, count).astype(slot.type.dtype))
    machine.run(module, slots)
    return slots


@pytest.mark.parametrize(("name", "text"), CASES)
def test_the_output_matches(name, text, tmp_path):
    (tmp_path / "checks").write_text(text)
    (tmp_path / "output").write_text(after_pass(name, text))
    assert Matcher.from_opts(Options(str(tmp_path / "checks"), str(tmp_path / "output"))).run() == 0


@pytest.mark.parametrize(("name", "text"), CASES)
def test_the_answer_is_kept(name, text):
    rewritten = after_pass(name, text)
    for sizes in setting(text, "SIZES", "").split(","):
        before, after = (memory_after(each, map(int, sizes.split())) for each in (text, rewritten))
        for expected, actual in zip(before, after, strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_every_pass_has_cases():
    assert {path.stem for path in FILES} | TESTED_ELSEWHERE >= {each.name for each in pipeline.CPU_PIPELINE}
