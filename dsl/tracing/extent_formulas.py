"""Scalars that dynamic extents alone decide.

Each carries the number that it would be if the extents were static. An extent that turned dynamic by itself goes
back to being static wherever the run-time formula could differ from that number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.dsl.graph.recording import active
from lanewise.dsl.tracing.values import Sample, Value
from lanewise.ir.errors import Error


def follow(
    static: Callable[..., Any],
    dynamic: Callable[[], Any],
    operands: Sequence[Any],
    is_exact: Callable[[Sequence[Any]], bool] = lambda operands: True,
) -> Any:
    """`dynamic()`, which traces `static(*operands)`. If `is_exact`, it gives the same bits unless it adds a check."""
    samples = [sample for sample in map(_sample, operands) if sample is not None]
    variables = frozenset().union(*(sample.variables for sample in samples))
    if len(samples) < len(operands) or not variables:
        return dynamic()
    graph, numbers = active(), [sample.number for sample in samples]
    if not variables <= graph.sizes.automatic:
        result = dynamic()
        try:
            return _sampled(result, static, numbers, variables)
        except (ArithmeticError, ValueError):
            return result  # The kernel's own check refuses these sizes.
    if is_exact(operands):
        checks = len(graph.checks)
        try:
            result = dynamic()
            if len(graph.checks) == checks:
                return _sampled(result, static, numbers, variables)
        except (Error, ArithmeticError, ValueError):
            pass
    graph.sizes.need(variables)
    return static(*numbers)


def _sample(thing: Any) -> Sample | None:
    if isinstance(thing, Value):
        return thing.sample
    return Sample(thing, frozenset()) if isinstance(thing, int | float | np.generic) else None


def _sampled(result: Any, static: Callable[..., Any], numbers: Sequence[Any], variables: frozenset[Any]) -> Any:
    if isinstance(result, Value) and result.sample is None:
        with np.errstate(all="ignore"):
            result.sample = Sample(static(*numbers), variables)
    return result
