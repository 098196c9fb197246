"""One random call: a program, the layouts of its arrays and the options that it is compiled with."""

import numpy as np

import lanewise as lw
from fuzz.kernels.families import FAMILIES
from fuzz.kernels.layouts import BLOCK_SIZES, FILLER, Placed, padding_is_zero
from fuzz.kernels.programs import Choices
from fuzz.kernels.schedules import legal_schedule
from lanewise.backend import targets
from lanewise.ir.errors import Unavailable


def _runs_here(name):
    try:
        targets.check_runnable(targets.resolve(name))
    except Unavailable:
        return False
    return True


_X86 = ("avx512", "avx512", "avx2", "avx2", "sse4.1", "portable", "skylake-avx512")
TARGETS = [name for name in (*_X86, "aarch64", "neoverse-n1", "neoverse-v1") if _runs_here(name)]


class Case(Choices):
    def __init__(self, chance):
        super().__init__(chance)
        self.options = {
            "target": self.pick(TARGETS),
            "threads": self.pick((1, 2, 3, 7)),
            "dynamic": self.pick((False, False, False, True, "some")),
        }
        self._scheduled = self.rarely(3)
        self.program = program = self.pick(FAMILIES)(chance)
        if self.options["dynamic"] == "some":
            self.options["dynamic"] = " ".join(axis for axis in program.sized_axes if self.rarely(2)) or False
        kind = self.pick(("dense", "dense", "dense", "permuted", "strided", "blocked", "blocked"))
        habit = kind, self.pick(list(program.extents.values())), self.pick(BLOCK_SIZES), self.pick((20, 6, 2, 1))
        self.arguments = {
            name: Placed(self, values, habit, name in program.written) if isinstance(values, np.ndarray) else values
            for name, values in program.arguments.items()
        }
        self.outs = []
        for result in program.results if self.rarely(2) else ():
            stale = np.full(result.low.size * np.dtype(result.dtype).itemsize, FILLER, np.uint8)
            self.outs.append(Placed(self, stale.view(result.dtype).reshape(result.low.shape), habit, written=True))
        self.args = [each.value if isinstance(each, Placed) else each for each in self.arguments.values()]
        self.kwargs = {"out": tuple(out.value for out in self.outs)} if self.outs else {}
        scope = {"np": np, "lw": lw}
        exec(program.source, scope)
        self.kernel = lw.kernel(scope["program"]).options(**self.options)

    def __repr__(self):
        operands = {**self.arguments, **{f"out[{number}]": out for number, out in enumerate(self.outs)}}
        described = [f"# {name}: {operand!r}" for name, operand in operands.items()]
        return "\n".join([self.program.source.rstrip(), *described, f"options = {self.options}"])

    def choose_schedule(self):
        if self._scheduled:
            self.options["schedule"] = legal_schedule(self, self.kernel, self.args, self.kwargs)
            self.kernel = self.kernel.options(**self.options)

    def check(self, call, what):
        """Runs `call` on the arguments, checks all that it gives and touches, and returns the bytes of its outputs."""
        placed = [each for each in (*self.arguments.values(), *self.outs) if isinstance(each, Placed)]
        for each in placed:
            each.reset()
        results = call(*self.args, **self.kwargs)
        results = () if results is None else results if isinstance(results, tuple) else (results,)
        outputs = {f"result {n}": pair for n, pair in enumerate(zip(results, self.program.results, strict=True))}
        outputs |= {name: (self.arguments[name].value, self.program.arrays[name]) for name in self.program.written}
        contents = []
        for name, (given, answer) in outputs.items():
            actual = np.asarray(given)
            assert (actual.dtype.name, actual.shape) == (answer.dtype, answer.low.shape), f"{what}: {name}"
            if (wrong := answer.rejects(actual)).any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                raise AssertionError(
                    f"{what}: {wrong.sum()} of {wrong.size} elements of {name} are wrong; "
                    f"{at} is {actual[at]}, not from {answer.low[at]} to {answer.high[at]}"
                )
            assert not isinstance(given, lw.Blocked) or padding_is_zero(given), f"{what}: the padding of {name}"
            contents.append(actual.tobytes())
        for each in placed:
            each.check_surroundings()
        return contents
