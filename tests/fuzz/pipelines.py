"""Programs of several stages, with random placements or the automatic ones. Small whole numbers keep them exact."""

import random
from unittest import mock

import numpy as np

import lanewise as lw
from fuzz.exact import ExactCase
from lanewise.backend import targets
from lanewise.ir.dialect.ops import kernel_of
from lanewise.passes import pipeline
from lanewise.passes.placement.costs import Estimate
from lanewise.passes.schedule.names import axis_names, stage_names
from support.stages import traced

_SIDES = (5, 8, 12, 17, 24, 33, 40)
_BEFORE_PLACE = pipeline.CPU_PIPELINE[[each.name for each in pipeline.CPU_PIPELINE].index("place") - 1].name


def _along(axis, key):
    return "[" + ":, " * axis + key + "]"


class Pipeline(ExactCase):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick(("float32", "float32", "float64", "int64"))
        self.values = {}
        shape = (*self.pick(((), (), (1,), (3,))), self.pick(_SIDES), self.pick(_SIDES))
        self.stages = [self._argument(shape)]
        self._define(f"{self.stages[0]} * 3 + 1")
        kinds = [self._stencil] * 4 + [self._product, self._rows] * 2
        kinds += [self._padded, self._resampled, self._turned, self._pieces, self._joined, self._irregular, self._sum]
        for _ in range(self.number(1, 4)):
            last = self.stages[-1] if not self.rarely(5) else self.pick(self.stages)
            if self.values[last].ndim > 1 and min(self.values[last].shape[-2:]) > 1:
                self.pick(kinds)(last, self.values[last])
        self._finish()

    def _argument(self, shape, dtype=None, limit=4):
        name = f"x{len(self.arguments)}"
        self.values[name] = self.data.integers(0, limit, shape).astype(dtype or self.dtype)
        self.arguments[name] = self.add_array(self.values[name])
        return name

    def _run(self, line):
        self.lines.append(line)
        exec(line, {"np": np}, self.values)

    def _define(self, text):
        name = f"s{len(self.stages)}"
        cheap = "np.minimum({0}, 9) * 2 + np.maximum({0}, 3) * 3 - np.minimum({0}, 1)"
        self._run(f"{name} = {text}")
        self._run(f"{name} = " + (f"np.minimum({cheap.format(name)}, 30)" if self.rarely(3) else f"{name} % 7"))
        self.stages.append(name)

    def _axis(self, value):
        return value.ndim - self.pick((1, 2, 2))

    def _stencil(self, name, value):
        axis = self._axis(value)
        reach, length = min(self.number(1, 3), value.shape[axis] - 1), value.shape[axis]
        taps = {0, reach, self.number(0, reach)}
        self._define(" + ".join(f"{name}{_along(axis, f'{at}:{length - reach + at}')} * {at + 1}" for at in taps))

    def _padded(self, name, value):
        axis, mode = self._axis(value), self.pick(("constant", "edge", "reflect"))
        widths = [(1, 1) if at == axis else (0, 0) for at in range(value.ndim)]
        self._run(f"p = np.pad({name}, {widths}, {mode!r})")
        self._define(f"p{_along(axis, ':-2')} + 2 * p{_along(axis, '1:-1')} + p{_along(axis, '2:')}")

    def _resampled(self, name, value):
        axis = self._axis(value)
        down = f"{name}{_along(axis, ':-1:2')} + {name}{_along(axis, '1::2')}"
        self._define(self.pick((down, f"np.repeat({name}, {self.pick((2, 3))}, axis={axis})")))

    def _turned(self, name, value):
        side = min(value.shape[-2:])
        square = f"{name}[..., :{side}, :{side}]"
        self._define(self.pick((f"{name} + np.flip({name}, {self._axis(value)})", f"{square} + {square}.mT")))

    def _product(self, name, value):
        (rows, columns), other = value.shape[-2:], self.pick(_SIDES)
        forms = [
            lambda: f"{name} @ {self._argument((columns, other))}",
            lambda: f"{name} @ {self._argument((*value.shape[:-2], other, columns))}.mT",
            lambda: f"{name}.mT @ {self._argument((rows, other))}",
            lambda: f"{name} @ {name}.mT",
            lambda: f"({name} * {self._argument((rows, 1))}) @ {self._argument((columns, other))}",
        ]
        self._define(f"({self.pick(forms)()})" + self.pick(("", "", "", ".max(-1, keepdims=True)", ".sum(-2)")))

    def _rows(self, name, value):
        self._define(f"{name} + {name}.{self.pick(('max', 'sum'))}({self._axis(value)}, keepdims=True)")

    def _sum(self, name, value):
        self._define(f"{name}.{self.pick(('max', 'sum', 'min'))}({self.pick((0, -1, -2))})")

    def _pieces(self, name, value):
        result = f"s{len(self.stages)}"
        self._run(f"{result} = np.zeros_like({name})")
        self._run(f"{result}[..., 1:, :] = {name}[..., :-1, :] + {name}[..., 1:, :]")
        self._run(self.pick((f"{result}[..., 0, :] = {name}[..., 0, :]", f"{result}[..., 1:] += {name}[..., 1:]")))
        self.stages.append(result)

    def _joined(self, name, value):
        other = self.pick([each for each in self.stages if self.values[each].ndim == value.ndim])
        crop = ", ".join(f":{min(pair)}" for pair in zip(value.shape, self.values[other].shape))
        self._define(f"{name}[{crop}] * {other}[{crop}]")

    def _irregular(self, name, value):
        axis = self._axis(value)
        indices = f"{self._argument((self.pick(_SIDES),), 'int32', value.shape[axis])}"
        self._define(self.pick((f"np.cumsum({name}, {axis})", f"np.take({name}, {indices}, {axis})")))

    def _finish(self):
        last, first = self.stages[-1], self.values["x0"]
        results = [f"{last}.sum()" if self.rarely(6) else last]
        results += [self.pick(self.stages[1:]) + self.pick(("", ".sum(0)", ".max(-1)"))] * self.rarely(3)
        fits = self.values[last].shape == first.shape and self.values[last].dtype == first.dtype
        if fits and self.rarely(3):
            self.lines.append(f"x0[...] = {last}")
            if self.rarely(2):
                self.lines = ["for _ in lw.range(3):", *(f"    {line}" for line in self.lines)]
            return
        self.lines.append(f"return {', '.join(results)},")
        if self.rarely(2):
            for text in results:
                value = np.asarray(eval(text, {"np": np}, self.values))
                is_alias = text == last and fits and not self.outs and self.rarely(2)
                self.outs.append(self.arguments["x0"] if is_alias else self.add_array(value) if value.ndim else None)

    def _module(self):
        scope = {"np": np, "lw": lw}
        exec(self.source, scope)
        _, args, outs = self.operands()
        kernel = lw.kernel(scope["program"]).options(**self.options)
        module = traced(kernel, *args, **({"out": tuple(outs)} if outs else {}))
        pipeline.run(module, targets.resolve(self.options["target"]), until=_BEFORE_PLACE)
        return module

    def place_at_random(self):
        """Keeps each drawn step that the compiler accepts after those before it."""
        module, steps = self._module(), []
        kernel = kernel_of(module)
        stages, axes = (
            [*stage_names(kernel).values()] or ["none"],
            [name for a, name in axis_names(kernel).items() if a.hi],
        )
        for _ in range(20 if axes else 0):
            size = self.pick((1, 1, 2, 3, 4, 8, 11))
            where = self.pick(axes[: self.pick((2, 3, 99))]), *[size * self.pick((2, 3, 50))] * self.number(0, 1), size
            earlier = [step.arguments[1:] for step in steps if step.kind == "compute_at"]
            where = self.pick(earlier) if earlier and not self.rarely(4) else where
            stage = self.pick([*stages, *(step.arguments[0] for step in steps if step.kind == "store")])
            step = lw.schedule.inline(stage) if self.rarely(8) else lw.schedule.compute_at(stage, *where)
            step = lw.schedule.store(self.pick(("product0", "factor0"))) if self.rarely(10) else step
            try:
                pipeline.run(module.clone(), kernel.target, lw.schedule.Schedule([*steps, step]), until="place")
            except lw.Error as error:
                assert "cannot follow" in str(error)
            else:
                steps.append(step)
        self.options["schedule"] = steps or None


def check(seed: int):
    case = Pipeline(seed)
    try:
        case.place_at_random()
    except Exception as error:
        raise AssertionError(f"{type(error).__name__}: {error}\n{case}") from error
    case.check()


def check_automatic(seed: int):
    """Small arrays gain nothing from strips, so each that the search considers gets a random gain."""
    draw = random.Random(seed)
    with mock.patch.object(Estimate, "gain", lambda self, _: len(self.group.local) + 2 * draw.random()):
        Pipeline(seed).check()
