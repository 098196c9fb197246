"""Runs a kernel's Python function on stand-ins for its arguments."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lanewise.dsl import limits, trees
from lanewise.dsl.arguments import Argument, ArrayArgument
from lanewise.dsl.captures.guards import Captures
from lanewise.dsl.captures.watch import watched_call
from lanewise.dsl.dtypes import casts_same_kind
from lanewise.dsl.gradients.marks import remove_marks
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.program import Program, assemble
from lanewise.dsl.graph.recording import ACTIVE, Graph, active
from lanewise.dsl.graph.sizes import Dimension, Sizes
from lanewise.dsl.graph.source import show_line
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.loops.body import left_early
from lanewise.dsl.numpy.fma import fuse_multiply_adds
from lanewise.dsl.numpy.protocols import deliver
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.layouts import declare, lay_out
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, stored
from lanewise.dsl.tracing.values import Value
from lanewise.dsl.trees import Tree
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
    structure: Mapping[str, Tree] | None = None,
    out: Sequence[ArrayArgument | None] | None = None,
    out_tree: Tree | None = None,
    dynamic: bool | str | None = None,
    fma: bool = False,
    overlapping: bool = False,
) -> Program:
    """`arguments` describes the parameters before `*`, in order, and `static` holds those after it.

    If some are containers, `structure` has a tree for each parameter, and `arguments` describes their leaves.
    Likewise `out` describes the leaves of `out_tree`, or else a flat tuple.
    With `fma`, multiplies fuse with adds.
    With `overlapping`, the program gives NumPy's answer however its arrays overlap.
    """
    structure = structure or dict.fromkeys(arguments, trees.LEAF)
    out_tree = out_tree or trees.tuple_of(len(out or ()))
    call = _Call(function, structure, arguments, static or {}, out, out_tree, dynamic is True, fma, overlapping)
    arrays = {("argument", name): array for name, array in arguments.items() if isinstance(array, ArrayArgument)}
    outs = {("out", position): array for position, array in enumerate(out or ()) if array is not None}
    every: Classes = {}
    varying: Classes = {}
    for key, array in (*arrays.items(), *outs.items()):
        every |= {(key, d): (key, d) for d in range(len(array.shape)) if not array.pairs}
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
    returns: Tree
    captures: Captures

    def program(self) -> Program:
        return assemble(self.name, self.graph, self.parameters, self.results, self.returns, self.captures)


@dataclass
class _Call:
    function: Callable[..., Any]
    structure: Mapping[str, Tree]
    arguments: Mapping[str, Argument | None]
    static: Mapping[str, Any]
    out: Sequence[ArrayArgument | None] | None
    out_tree: Tree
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
        run = _Run(self.name, graph, [], [], trees.NOTHING, Captures())
        token = ACTIVE.set(graph)
        try:
            leaves = (self._stand_in(run, name, argument) for name, argument in self.arguments.items())
            containers: dict[str, Any] = {}
            values = [tree.build(leaves, containers, name) for name, tree in self.structure.items()]
            contents = {name: _contents(container) for name, container in containers.items()}
            outs = self._outs(graph)
            try:
                with _scope(graph):
                    returned, run.captures = watched_call(self.function, values, self.static)
                for name, container in containers.items():
                    _check_unchanged(name, contents[name], _contents(container))
                self._write_results(run, returned, outs)
                if graph.tapes:
                    remove_marks(graph)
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

    def _outs(self, graph: Graph) -> list[Buffer | None]:
        outs: list[Buffer | None] = []
        is_flat = self.out_tree.kind in (None, tuple) and set(self.out_tree.children) <= {trees.LEAF}
        for position, (path, array) in enumerate(zip(self.out_tree.names("out"), self.out or ())):
            name = self._result_name("out", position, len(self.out or ())) if is_flat else path
            if array and array.constant:
                raise InvalidValue(f"`{name}` cannot be a lw.constant")
            outs.append(declare(graph.sizes, name, "out", position, array, self.any_strides) if array else None)
        return outs

    def _write_results(self, run: _Run, returned: Any, outs: list[Buffer | None]) -> None:
        run.returns, arrays = _results(returned)
        buffers = [None] * len(arrays) if self.out is None else _in_order_of(run.returns, self.out_tree, outs)
        pending = []
        for position, (array, buffer) in enumerate(zip(arrays, buffers)):
            if stepped_in(array.extents):
                raise InvalidValue(
                    "the shape of a result cannot depend on data or on a run-time scalar; reduce the slice, "
                    "assign it to part of an array, or take a fixed length with x[start + np.arange(length)]"
                )
            if buffer is None:
                name = self._result_name("result", position, len(arrays))
                buffer = Buffer(name, "result", array.storage.dtype, key=position)
                lay_out(buffer, array.extents, [model] if (model := array.storage.model) else run.graph.arguments)
            else:
                _check_out(array, Tensor.of_buffer(buffer))
                buffer.name = self._result_name("out", position, len(arrays))  # The IR's results are flat.
            local = array.storage.buffer
            if (
                local
                and (local.role, local.dtype) == ("scratch", buffer.dtype)
                and array.is_whole
                and not array.storage.doubts
                and not self.overlapping
            ):
                # An array that was filled piece by piece is built in the result itself.
                vars(local).update(vars(buffer), written=True, writes=local.writes, is_joined=local.is_joined)
                run.results.append(local)
            else:
                run.results.append(buffer)
                pending.append((buffer, array, stored(array.at(array.places), buffer.dtype)))
        for buffer, array, node in pending:  # All are read before any is written: an `out` may be an argument.
            run.graph.write(buffer, array.dimensions, array.names, array.places, node)


def _contents(container: Any) -> list[Any]:
    """The objects that a container holds, keys and attributes included."""
    attributes = [part for entry in getattr(container, "__dict__", {}).items() for part in entry]
    return [*(container if isinstance(container, dict) else ()), *trees.items_of(container), *attributes]


def _check_unchanged(name: str, before: list[Any], after: list[Any]) -> None:
    if len(before) != len(after) or any(map(operator.is_not, before, after)):
        raise InvalidValue(
            f"the kernel changes the container `{name}`, which its caller would not see; update an array in place, "
            f"as in {name}[key][...] = value, or change a copy of the container and return that"
        )


def _results(returned: Any) -> tuple[Tree, list[Tensor]]:
    tree, leaves = trees.flatten(returned, "result", skip_none=True)
    trees.check_keys(tree, "result")
    arrays = []
    for name, leaf in zip(tree.names("result"), leaves):
        if isinstance(leaf, tuple | list | dict | set):
            raise InvalidType(
                f"`{name}` is a {type(leaf).__name__}; a kernel's containers are tuples, named tuples, lists and dicts"
            )
        try:
            arrays.append(whole(leaf, "a kernel's result"))
        except InvalidType as error:
            raise error if tree == trees.LEAF else InvalidType(f"`{name}`: {error}") from None
    return tree, arrays


def _in_order_of(results: Tree, out_tree: Tree, outs: Sequence[Any]) -> list[Any]:
    numbers = trees.match_outs(results, out_tree, (out is not None for out in outs))
    return [None if number is None else outs[number] for number in numbers]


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
    body = graph.body
    try:
        yield
        if graph.body is not body:
            graph.last_line = graph.steps[graph.body.start].line if graph.body else None
            raise left_early()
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
        return trees.map_leaves(lambda thing: thing.copy() if isinstance(thing, Tensor) else thing, returned, "result")
    tree, arrays = _results(returned)
    arrays = [array.copy() for array in arrays]
    outs = _in_order_of(tree, *trees.flatten(out, "out"))
    for array, target in zip(arrays, outs):
        if target is not None:
            _check_out(whole(array, "`out=`"), whole(target, "`out=`"))
    return tree.build(map(deliver, arrays, outs))
