"""The fuzzer's random programs, in random layouts, on each device at hand."""

import random

import pytest

import lanewise as lw
from fuzz.kernels.cases import Case


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_is_right(gpu, seed):
    case = Case(random.Random(seed))
    try:
        case.check(case.kernel.options(target=gpu), repr(case))
    except lw.Error as error:
        if not (case.options["dynamic"] and "not aligned to their size" in str(error)):
            raise
