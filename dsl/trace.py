"""Runs a kernel's Python function on stand-ins for its arguments."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lanewise.dsl import limits
from lanewise.dsl.arguments import Argument, ArrayArgument
from lanewise.dsl.captures.guards import Captures
from lanewise.dsl.captures.watch import watched_call
from lanewise.dsl.dtypes import casts_same_kind
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.program import Program, assemble
from lanewise.dsl.graph.recording import ACTIVE, Graph, active
from lanewise.dsl.graph.sizes import Dimension, Sizes
from lanewise.dsl.graph.source import show_line
from lanewise.dsl.numpy.fma import fuse_multiply_adds
from lanewise.dsl.numpy.protocols import deliver
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.layouts import declare, lay_out
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, stored
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import Error, InvalidType, InvalidValue
from lanewise.ir.signature import Scalar

Classes = dict[Dimension, Dimension]


def tracing() -> bool:
    """Whether the caller is inside a kernel that is being traced."""
    return ACTIVE.get() is not None


def trace(
    function: Callable[..., Any],
    arguments: Mapping[str, Argument | None],
    static: Mapping[str, Any] | None = None,
    *,
    out: Sequence[ArrayArgument | None] | None = None,
    dynamic: bool | str | None = None,
    fma: bool = False,
    overlapping: bool = False,
) -> Program:
    """`arguments` describes the parameters before `*`, in order, and `static` holds those after it.

    With `fma`, multiplies fuse with adds.
    With `overlapping`, the program gives NumPy's answer however its arrays overlap.
    """
    call = _Call(function, arguments, static or {}, out, dynamic is True, fma, overlapping)
    arrays = {("argument", name): array for name, array in arguments.items() if isinstance(array, ArrayArgument)}
    outs = {("out", position): array for position, array in enumerate(out or ()) if array is not None}
    every: Classes = {}
    varying: Classes = {}
    for key, array in (*arrays.items(), *outs.items()):
        every |= {(key, d): (key, d) for d in range(len(array.shape))}
        varying |= {(key, d): (key, d) for d in sorted(array.varying_extents)}
    if not dynamic and not varying:
        return call.run({}).program()
    try:
        if isinstance(dynamic, str):
            chosen = _named_dimensions(call.run(every).graph.sizes, dynamic)
            every = {dimension: dimension for dimension in every if dimension in chosen}
        return call.settle(every if dynamic else varying, asked=bool(dynamic)).program()
    except Exception as error:
        failure = error
    # An error reads better with plain numbers, and sizes that nobody asked to be dynamic must not cause one.
    run = call.run({})
    if dynamic:
        raise failure
    return run.program()


def _named_dimensions(sizes: Sizes, names: str) -> set[Dimension]:
    known = sizes.labelled | sizes.named
    chosen: set[Dimension] = set()
    for name in names.replace(",", " ").split():
        if name not in known:
            raise InvalidValue(f"dynamic={names!r} names no axis `{name}`; the axes are: {', '.join(sorted(known))}")
        chosen |= sizes.dimensions_of(known[name])
    return chosen


@dataclass
class _Run:
    name: str
    graph: Graph
    parameters: list[Buffer | Scalar]
    results: list[Buffer]
    returns_tuple: bool
    captures: Captures

    def program(self) -> Program:
        return assemble(self.name, self.graph, self.parameters, self.results, self.returns_tuple, self.captures)


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: Mapping[str, Argument | None]
    static: Mapping[str, Any]
    out: Sequence[ArrayArgument | None] | None
    any_strides: bool
    fma: bool
    overlapping: bool

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "")
        return name if isinstance(name, str) and name.isidentifier() else "kernel"

    def settle(self, classes: Classes, asked: bool) -> _Run:
        """Traces until no more extents turn out to be equal or static."""
        while True:
            run = self.run(classes)
            sizes = run.graph.sizes
            learned = sizes.learned(() if asked else sizes.needed)
            if learned == classes:
                # Only now is it known that an extent whose value was needed stays dynamic. Trace again to its line.
                return self.run(classes, strict=True) if sizes.needed else run
            classes = learned

    def run(self, classes: Classes, strict: bool = False) -> _Run:
        graph = Graph(Sizes(classes, strict), self.overlapping, sys._getframe())
        run = _Run(self.name, graph, [], [], False, Captures())
        token = ACTIVE.set(graph)
        try:
            values = [self._stand_in(run, name, argument) for name, argument in self.arguments.items()]
            outs = [self._out(graph, position, array) for position, array in enumerate(self.out or ())]
            try:
                with _scope(graph):
                    returned, run.captures = watched_call(self.function, values, self.static)
                self._write_results(run, returned, outs)
                if self.fma:
                    fuse_multiply_adds(graph)
            except Error as error:
                show_line(error, graph.last_line)
                raise
            except (TypeError, AttributeError) as error:
                absent = [f"`{name}`" for name, argument in self.arguments.items() if argument is None]
                if not absent or "NoneType" not in str(error):
                    raise
                refusal = InvalidType(f"the kernel cannot take None for {' or '.join(absent)}: {error}")
                show_line(refusal.with_traceback(error.__traceback__), graph.last_line)
                raise refusal from None
        finally:
            ACTIVE.reset(token)
            graph.boundary = None
        return run

    def _stand_in(self, run: _Run, name: str, argument: Argument | None) -> Any:
        if argument is None:
            return None
        if isinstance(argument, ArrayArgument):
            buffer = declare(run.graph.sizes, name, "argument", name, argument, self.any_strides)
            run.parameters.append(buffer)
            run.graph.arguments.append(buffer)
            return Tensor.of_buffer(buffer)
        run.parameters.append(Scalar(name, argument.dtype))
        return Value(Term(run.graph.node("scalar", argument.dtype, name), argument.dtype, argument.weak))

    def _result_name(self, stem: str, position: int, count: int) -> str:
        name = stem if count == 1 else f"{stem}{position}"
        while name in self.arguments:
            name += "_"
        return name

    def _out(self, graph: Graph, position: int, array: ArrayArgument | None) -> Buffer | None:
        if array is None:
            return None
        name = self._result_name("out", position, len(self.out or ()))
        if array.constant:
            raise InvalidValue(f"`{name}` cannot be a lw.constant")
        return declare(graph.sizes, name, "out", position, array, self.any_strides)

    def _write_results(self, run: _Run, returned: Any, outs: list[Buffer | None]) -> None:
        run.returns_tuple = isinstance(returned, tuple)
        arrays = _results(returned, None if self.out is None else len(outs))
        pending = []
        for position, (array, buffer) in enumerate(zip(arrays, outs or [None] * len(arrays))):
            if buffer is None:
                name = self._result_name("result", position, len(arrays))
                buffer = Buffer(name, "result", array.storage.dtype, key=position)
                lay_out(buffer, array.extents, run.graph.arguments)
            else:
                _check_out(array, Tensor.of_buffer(buffer))
            local = array.storage.buffer
            if (
                local
                and (local.role, local.dtype) == ("scratch", buffer.dtype)
                and array.is_whole
                and not self.overlapping
            ):
                # An array that was filled piece by piece is built in the result itself.
                vars(local).update(vars(buffer), written=True, writes=local.writes)
                run.results.append(local)
            else:
                run.results.append(buffer)
                pending.append((buffer, array, stored(array.at(array.places), buffer.dtype)))
        for buffer, array, node in pending:  # All are read before any is written: an `out` may be an argument.
            run.graph.write(buffer, array.dimensions, array.names, array.places, node)


def _results(returned: Any, expected: int | None) -> list[Tensor]:
    things = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
    for thing in things:
        if thing is None or isinstance(thing, list | dict | tuple):
            found = "None among its results" if thing is None else f"a {type(thing).__name__}"
            raise InvalidType(f"a kernel returns an array, a scalar or a flat tuple of them, not {found}")
    if expected is not None and expected != len(things):
        raise InvalidValue(f"the kernel has {len(things)} result{'s' * (len(things) != 1)}, but `out` gives {expected}")
    return [whole(thing, "a kernel's result") for thing in things]


def _check_out(result: Tensor, out: Tensor) -> None:
    sizes = result.graph.sizes
    if len(result.extents) != len(out.extents) or not all(map(sizes.agree, result.extents, out.extents)):
        raise InvalidValue(
            f"{out.description} has shape {sizes.hinted(out.extents)}, "
            f"but the result has shape {sizes.hinted(result.extents)}"
        )
    if not casts_same_kind(result.storage.dtype, out.storage.dtype):
        raise InvalidType(
            f"{out.description} is {out.storage.dtype}, which a {result.storage.dtype} result cannot be cast to "
            "under the same_kind rule; convert with astype in the kernel"
        )


@contextmanager
def _scope(graph: Graph) -> Iterator[None]:
    if len(graph.scopes) > limits.INLINING_DEPTH:
        raise InvalidValue(f"kernels may call kernels at most {limits.INLINING_DEPTH} deep; is one calling itself?")
    graph.scopes.append({})
    try:
        yield
    finally:
        graph.scopes.pop()


def inline(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a kernel from inside another. It gets fresh axes, and its work joins the caller's."""
    options = dict(kwargs)
    out = options.pop("out", None)
    name = getattr(function, "__name__", "a kernel")
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise InvalidType(f"{name}(): {error}") from None

    def passed(thing: Any) -> Any:
        return traced(thing) if isinstance(thing, Capturable | Value | Tensor) else thing

    with _scope(active()):
        returned = function(*map(passed, args), **{key: passed(value) for key, value in options.items()})
    if out is None:
        # As outside a kernel, the result is never a view of an argument.
        fresh = [thing.copy() if isinstance(thing, Tensor) else thing for thing in _flat(returned)]
        return tuple(fresh) if isinstance(returned, tuple) else fresh[0]
    outs = _flat(out)
    arrays = [array.copy() for array in _results(returned, len(outs))]
    for array, target in zip(arrays, outs):
        if target is not None:
            _check_out(whole(array, "`out=`"), whole(target, "`out=`"))
    delivered = tuple(map(deliver, arrays, outs))
    return delivered if isinstance(returned, tuple) else delivered[0]


def _flat(things: Any) -> tuple[Any, ...]:
    return things if isinstance(things, tuple) else (things,)
