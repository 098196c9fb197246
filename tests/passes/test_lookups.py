"""Lookups as vector code: wild indices between guard pages, and the instructions that they become."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.dialect.ops import kernel_of
from lanewise.ir.interpreter import machine
from lanewise.ir.signature import Size
from lanewise.ir.text import from_text
from support.guard_pages import SIDES, guarded
from support.lookups import CASES, case


@pytest.mark.parametrize("name", CASES)
def test_wild_indices_stay_inside(name, target, rng):
    text, arguments, expected = case(name, rng)
    compiled = lw.from_ir(text, target=target)
    for side in SIDES:
        np.testing.assert_array_equal(compiled(*(guarded(each, side) for each in arguments)), expected)


@pytest.mark.parametrize("processor", ["skylake-avx512", "icelake-server", "aarch64"])
@pytest.mark.parametrize("name", CASES)
def test_the_last_stage_of_other_processors_in_the_interpreter(name, processor, rng):
    text, arguments, expected = case(name, rng)
    compiled = lw.from_ir(text, target=processor)
    module, result = from_text(compiled.ir(compiled.stages[-1])), np.zeros_like(expected)
    sizes = [slot for slot in kernel_of(module).signature.slots if isinstance(slot, Size)]
    machine.run(module, [*(len(expected), len(arguments[0]))[: len(sizes)], *arguments, result])
    np.testing.assert_array_equal(result, expected)
    assert "ret" in compiled.asm()
