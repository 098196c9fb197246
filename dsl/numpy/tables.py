"""Turns the contents of a real array into a formula: a constant, an affine index, or a read of a table."""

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


def formula_of(contents: np.ndarray, axes: Sequence[AxisVar]) -> Node:
    dtype = name_of(contents.dtype)
    if not contents.size:
        return literal(0, dtype).node
    data = contents.tobytes()
    if data == data[: contents.itemsize] * contents.size:
        return literal(contents.flat[0], dtype).node
    if contents.dtype.kind in "iu" and (index := _affine(contents, axes)) is not None and holds_index(dtype, index):
        return active().index(index, dtype)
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
