"""The traced IR and the schedules that an earlier release printed for the library still open and run.

A schedule names axes, such as `j#2` and `h*w`, so these tests also hold the names that the passes give them.
"""

import inspect
import tomllib
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import logical
from lanewise.backend import targets
from lanewise.ir.text import from_text
from lanewise.passes import pipeline
from lanewise.schedule import Schedule
from support.primitives import assert_close
from support.saved_calls import CALLS
from support.stages import traced
from support.targets import is_runnable

FOLDER = Path(__file__).parent / "version_1" / "primitives"
SAVED = [
    pytest.param(CALLS[path.stem][name], saved, id=f"{path.stem}-{name}")
    for path in sorted(FOLDER.glob("*.toml"))
    for name, saved in tomllib.loads(path.read_text()).items()
]


def test_every_primitive_of_that_release_is_saved():
    assert len(SAVED) == sum(map(len, CALLS.values()))
    assert len({case.values[0].primitive for case in SAVED}) == 27


def assert_right(call, function, **keywords):
    arguments, answers = call.arguments(), call.answers()
    results = function(*arguments, **keywords)
    results = arguments[-len(answers) :] if results is None else results if isinstance(results, tuple) else [results]
    for result, answer in zip(results, answers):
        if logical(result).dtype.kind in "iu":
            np.testing.assert_array_equal(result, answer)
        else:
            assert_close(result, answer)


@pytest.mark.parametrize(("call", "saved"), SAVED)
def test_saved_text_and_schedules(call, saved):
    given = inspect.signature(call.kernel().function).bind(*call.arguments(), **call.keywords)
    given.apply_defaults()
    for target, text in saved["schedules"].items():
        schedule = Schedule.parse(text)
        # Which axes exist depends on the target's instructions, and this CPU may lack them.
        for module in (from_text(saved["ir"]), traced(call.kernel(), *call.arguments(), **call.keywords)):
            pipeline.run(module, targets.resolve(target), schedule, until="schedule")

        options = {"schedule": schedule, "target": target if is_runnable(target) else None}
        opened = lw.from_ir(saved["ir"], **options)
        scalars = list(inspect.signature(opened).parameters)[len(call.arguments()) :]
        assert_right(call, opened, **{name: given.arguments[name] for name in scalars})
        assert_right(call, call.kernel(**options), **call.keywords)
