"""What the fuzzer can check of a case."""

import lanewise as lw
from fuzz.kernels.mutations import mutated
from fuzz.kernels.schedules import any_schedule
from lanewise.ir.dialect.ops import ArgumentOp, BandOp, ScalarOp, kernel_of
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify import safety
from lanewise.passes.core.rebuild import walk
from support import stages as staging

MUTANTS = 10


def compiled(case):
    """The second call takes the native entry point, and finds constants already packed."""
    first = case.check(case.kernel, "the first call")
    assert case.check(case.kernel, "the second call") == first, "the second call differs"
    if case.options["threads"] > 1:
        assert case.check(case.kernel.options(threads=1), "one thread") == first, "one thread differs"


def reference(case):
    """The interpreter is right, and what the tracer writes can be opened again."""
    case.check(case.kernel.reference, "the reference")
    safety.check(from_text(to_text(staging.traced(case.kernel, *case.args, **case.kwargs))))


def stages(case):
    for stage, text in staging.stage_texts(case.kernel, *case.args, **case.kwargs).items():
        case.check(lambda *args, text=text, **kwargs: staging.interpret(text, case.kernel, *args, **kwargs), stage)


def with_any_schedule(case):
    """It is refused with the reason, or it is right."""
    try:
        case.options["schedule"] = any_schedule(case, case.kernel, case.args, case.kwargs)
        case.check(case.kernel.options(**case.options), "the call")
    except lw.Error as error:
        assert 0 < len(str(error)) < 2000 and "lw.kernel" not in str(error)


def with_mutated_ir(case):
    """It is refused, or it compiles, and then a call is refused or stays inside its arrays."""
    text = to_text(staging.traced(case.kernel, *case.args, **case.kwargs))
    operands = dict(zip(case.arguments, case.args))
    for _ in range(MUTANTS):
        case.options["text"] = changed = mutated(text, case)
        try:
            kernel = lw.from_ir(changed, target=case.options["target"])
            module = from_text(changed)
            if all(map(_is_short, walk(kernel_of(module), BandOp))):
                names = [op.label for op in walk(kernel_of(module), ArgumentOp | ScalarOp)]
                kernel(*(operands.get(name, _stand_in(case, name)) for name in names))
        except lw.Error as error:
            assert "\n" not in str(error)


def _is_short(band):
    return all(abs(extent.constant) < 2**20 for extent in band.extents)


def _stand_in(case, name):
    """What `out=` gave is an argument of the IR."""
    return next((out.value for number, out in enumerate(case.outs) if name in ("out", f"out[{number}]")), None)
