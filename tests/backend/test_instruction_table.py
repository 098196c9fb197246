"""Every row of the instruction table compiles, and computes what the interpreter says wherever this CPU can run it."""

import numpy as np
import pytest

from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.ir import errors
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import lane
from lanewise.ir.instructions import INSTRUCTIONS, Effect
from lanewise.ir.interpreter.semantics import evaluate
from support.assembly import count
from support.low_level import Native, declare, lowered

CPUS = "penryn haswell alderlake skylake-avx512 cascadelake znver4 neoverse-n1 neoverse-v1"
OLDEST_FIRST = [*map(targets.resolve, CPUS.split())]
FORMS = [(name, lanes) for name, row in INSTRUCTIONS.items() for lanes in row.forms]
MNEMONICS = {"x86.permute2": "vperm[it]2ps", "x86.permute2b": "vperm[it]2b"}
# An estimate and its stand-in may err in opposite directions.
TOLERANCES = {Effect.RSQRT_12_BITS: 2.5 * 2**-12, Effect.RSQRT_14_BITS: 2 * 2**-14}


def dtypes_of(name):
    return [
        {"float": "float32", "half": "float16"}.get(element, "int32") for element in INSTRUCTIONS[name].elements.split()
    ]


def first_target_with(name, lanes):
    return next(target for target in OLDEST_FIRST if lanes in INSTRUCTIONS[name].lengths(target))


def applying(name, lanes, target):
    b, at = Builder(), lane(lanes).index
    *taken, given = dtypes_of(name)
    arrays = [declare(b, f"x{number}", dtype, lanes) for number, dtype in enumerate(taken)]
    out = declare(b, "out", given, lanes, written=True)
    operands = [
        b.load(array, at * ITEMSIZE[dtype], types.vector(types.STORAGE[dtype], lanes))
        for array, dtype in zip(arrays, taken)
    ]
    b.store(out, at * ITEMSIZE[given], b.raw(name, operands, types.vector(types.STORAGE[given], lanes)))
    return lowered(b, target)


def sample(rng, element, lanes):
    if element == "float":
        return (rng.normal(size=lanes) * 4.0 ** rng.integers(-3, 20, lanes)).astype(np.float32)
    if element == "half":
        return rng.integers(2**16, size=lanes).astype(np.uint16).view(np.float16)
    if element == "bfloat":
        return (rng.normal(size=2 * lanes).astype(np.float32).view(np.int32) >> 16).astype(np.int16).view(np.int32)
    return rng.integers(-(2**31), 2**31, lanes).astype(np.int32)


@pytest.mark.parametrize(("name", "lanes"), FORMS)
def test_a_row_becomes_its_instruction(name, lanes):
    target = first_target_with(name, lanes)
    assembly = codegen.generate(applying(name, lanes, target), target).assembly
    assert count(assembly, MNEMONICS.get(name, name.partition(".")[2])) == 1, assembly


@pytest.mark.parametrize(("name", "lanes"), FORMS)
def test_a_row_means_what_the_processor_computes(name, lanes):
    target, row, rng = first_target_with(name, lanes), INSTRUCTIONS[name], np.random.default_rng(0)
    native, dtype = Native(applying(name, lanes, target), target), dtypes_of(name)[-1]
    for _ in range(20):
        operands, out = [sample(rng, element, lanes) for element in row.elements.split()[:-1]], np.empty(lanes, dtype)
        native(*operands, out)
        with np.errstate(all="ignore"):
            meant = evaluate(name, operands, types.vector(types.STORAGE[dtype], lanes))
        np.testing.assert_allclose(out, meant, rtol=TOLERANCES.get(row.effect, 0))


@pytest.mark.parametrize(("name", "lanes"), FORMS)
def test_a_target_without_it_refuses_a_row(name, lanes):
    target = targets.resolve("penryn" if name.startswith("arm") else "aarch64")
    with pytest.raises(errors.InvalidValue, match=f"has no {name}"):
        codegen.generate(applying(name, lanes, target), target)
