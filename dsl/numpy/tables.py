"""Turns the contents of a real array into a formula: a constant, an affine index, a band, or a read of a table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lanewise.dsl.dtypes import DTYPES, name_of
from lanewise.dsl.graph.nodes import AxisVar, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.operands import whole
from lanewise.dsl.tracing.terms import holds_index, literal
from lanewise.ir.index import Index, combine

_SMALL_TABLE = 256


def formula_of(contents: np.ndarray, axes: Sequence[AxisVar]) -> Node:
    dtype = name_of(contents.dtype)
    if not contents.size:
        return literal(0, dtype).node
    data = contents.tobytes()
    if data == data[: contents.itemsize] * contents.size:
        return literal(contents.flat[0], dtype).node
    if contents.dtype.kind in "iu" and (index := _affine(contents, axes)) is not None and holds_index(dtype, index):
        return active().index(index, dtype)
    if contents.size > _SMALL_TABLE and (band := _band(contents, axes)):
        return band
    return whole(_constant(dtype, contents.shape, data), "a table").at([axis.place for axis in axes]).node


@lru_cache(maxsize=64)
def _constant(dtype: str, shape: tuple[int, ...], data: bytes) -> Capturable:
    """Traces that meet equal tables share one constant, and so are the same program."""
    return Capturable.concrete(np.frombuffer(data, DTYPES[dtype]).reshape(shape))


def _affine(contents: np.ndarray, axes: Sequence[AxisVar]) -> Index | None:
    if max(-int(contents.min()), int(contents.max())) > 2**32:
        return None
    numbers, terms = contents.astype(np.int64), []
    for d, axis in enumerate(axes):
        steps = np.diff(numbers, axis=d)
        if steps.size and steps.min() != steps.max():
            return None
        terms.append((axis.place, int(steps.flat[0]) if steps.size else 0))
    return combine(terms, int(numbers.flat[0]))


def _band(contents: np.ndarray, axes: Sequence[AxisVar]) -> Node | None:
    """One value on some neighbouring diagonals and another elsewhere, as in a causal mask. A test can narrow loops."""
    matrix, graph, dtype = contents.squeeze(), active(), name_of(contents.dtype)
    if matrix.ndim != 2 or matrix[1:, 1:].tobytes() != matrix[:-1, :-1].tobytes():
        return None
    diagonals = np.concatenate((matrix[:0:-1, 0], matrix[0]))
    bits = diagonals.view(f"u{matrix.itemsize}")
    changes = np.flatnonzero(bits[1:] != bits[:-1]) + 1
    if len(changes) > 2 or (len(changes) == 2 and bits[0] != bits[-1]):
        return None
    first, stop = (*changes.tolist(), len(bits))[:2]
    if len(changes) == 1 and dtype == "bool" and diagonals[0]:
        first, stop = 0, first
    row, column = (axis.place for axis, extent in zip(axes, contents.shape) if extent != 1)
    diagonal = column - row + (len(matrix) - 1)
    test = graph.test([diagonal - first, stop - 1 - diagonal])
    if dtype == "bool" and diagonals[first]:
        return test
    inside, outside = (literal(diagonals[at], dtype).node for at in (first, first - 1))
    return graph.apply("select", inside.dtype, test, inside, outside)
