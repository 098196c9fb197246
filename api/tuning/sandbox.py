"""Repeats a call without touching the caller's arrays, and checks what it computes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.build import Build
from lanewise.dsl import trees
from lanewise.ir.numpy_types import float_limits
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.blocked import Blocked
from lanewise.runtime.arrays.values import CallOperand
from lanewise.runtime.native.cpython_layout import address_of
from lanewise.timing import Stopwatch

_PAGE = 4096
# A result that a candidate fails to write must not pass as the last candidate's.
_POISON = 0xA5


class Runnable(Protocol):
    """Code that is called like its kernel."""

    build: Build

    @property
    def __call__(self) -> Callable[..., Any]: ...


class Sandbox:
    """Holds a copy of each array that `compiled` writes, and takes what it first computes as right."""

    def __init__(self, compiled: Runnable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        interface, call = compiled.build.variant.interface, compiled.build.match(args, kwargs)
        binding = interface.bind(call)
        written = [binding.operands[number] for number, slot in interface.arrays() if slot.written or slot.result]
        on_host = [each for each in (*call.operands.values(), *(call.outs or ())) if each and each.on_host]
        copies = _copies_of({each for each in written if each and each.on_host}, on_host)
        self._pristine = [(copy, operand.data) for operand, copy in copies.items()]

        def private(operand: CallOperand | None) -> Any:
            if operand is None:
                return None
            if operand not in copies:
                is_plain = operand.on_host and operand.layout is None and not operand.array.constant
                return operand.data if is_plain else operand.given
            copy = copies[operand]
            return Blocked(copy, operand.layout.name, operand.array.shape) if operand.layout else copy

        self._args, self._kwargs = list(call.args), dict(call.kwargs)
        leaves = map(private, call.operands.values())
        for name, tree in call.structure.items():
            value = tree.build(leaves)
            if (place := call.places.get(name)) is not None:
                (self._args if isinstance(place, int) else self._kwargs)[place] = value  # type: ignore[index]
            elif any(call.operands[leaf] in copies for leaf in tree.names(name)):
                self._kwargs[name] = value
        if call.outs:
            self._kwargs["out"] = call.out_tree.build(map(private, call.outs))

        returned = compiled(*self._args, **self._kwargs)
        _, results = trees.flatten(returned, "result", skip_none=True)
        if results:  # Fresh results would add page faults, and their noise, to every timing.
            self._kwargs["out"] = returned
        self._results = [result.data if isinstance(result, Blocked) else result for result in results]
        self._outputs = [*self._results, *(copies[each] for each in written if each in copies)]
        self._expected = [output.copy(order="K") for output in self._outputs]
        self._accumulates = bool(set(written) - {None, *(call.outs or ())})

    def agrees(self, compiled: Runnable) -> bool:
        for result in self._results:
            result[..., None].view(np.uint8).fill(_POISON)
        self._restore()
        self.bound(compiled)()
        return all(map(_close, self._outputs, self._expected))

    def stopwatch(self, compiled: Runnable) -> Stopwatch:
        """Updates in place are undone between rounds, before they drift into slow subnormals."""
        return Stopwatch(self.bound(compiled), self._restore if self._accumulates else lambda: None)

    def bound(self, compiled: Runnable) -> Callable[[], Any]:
        return partial(compiled, *self._args, **self._kwargs)

    def _restore(self) -> None:
        for copy, original in self._pristine:
            copy[...] = original


def _copies_of(written: set[CallOperand], operands: list[CallOperand]) -> dict[CallOperand, np.ndarray]:
    """Copies with the same strides, place in a page and overlaps, since each of those decides speed or results."""
    groups: list[tuple[int, int, list[CallOperand]]] = []
    for operand in sorted(operands, key=lambda each: byte_bounds(each.data)):
        start, stop = byte_bounds(operand.data)
        if groups and start < groups[-1][1]:
            first, last, members = groups.pop()
            groups.append((first, max(last, stop), [*members, operand]))
        else:
            groups.append((start, stop, [operand]))
    copies = {}
    for start, stop, members in groups:
        if any(member in written for member in members):
            space = memory.empty([max(stop - start, 0) + _PAGE], np.dtype(np.uint8))
            origin = (start - address_of(space)) % _PAGE
            for member in members:
                data = member.data
                offset, strides = (origin + member.address - start, data.strides) if data.size else (0, None)
                copies[member] = np.ndarray(data.shape, data.dtype, space, offset, strides)
                copies[member][...] = data
    return copies


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Integers are equal. Floats may differ by as much as another order of summing explains."""
    if np.array_equal(found, expected):
        return True
    if expected.dtype.kind in "biu":
        return False
    rounding = float(float_limits(expected.dtype).eps)
    tolerance = 2 * rounding + (1e-10 if expected.dtype == np.float64 else 1e-4)
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(expected[np.isfinite(expected)])
        return np.allclose(found, expected, tolerance, tolerance * finite.sum() / max(finite.size, 1), equal_nan=True)
