"""Python's own functions, where they would demand a plain value of a traced one, or hide state from a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.graph.recording import active, runs_differently
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.tracing.operands import elementwise
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term
from lanewise.dsl.tracing.values import Value


def _length(thing: Any, /) -> Any:
    return thing.shape[0] if isinstance(thing, Tensor) and thing.extents else len(thing)


def _next(iterator: Any, /, *default: Any) -> Any:
    if (body := active().body) and id(iterator) in body.older:
        raise runs_differently()
    return next(iterator, *default)


def _extreme(builtin: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if options.keys() - {"default"} or not arguments or (options and arguments[1:]):
        return builtin(*arguments, **options)
    items = list(arguments if arguments[1:] else arguments[0])
    are_scalars = all(isinstance(item, Value | int | float | np.number | np.bool_) for item in items)
    values = [item for item in items if isinstance(item, Value)]
    are_extents = all(
        type(item) is int or (isinstance(item, Value) and item.term.weak and item.term.affine is not None)
        for item in items
    )
    if not are_scalars or not any(are_extents or value.sample is None for value in values):
        return builtin(items, **options)
    best = items[0]
    for item in items[1:]:
        wins = (operator.lt if builtin is min else operator.gt)(item, best)
        best = elementwise(partial(_chosen, np.minimum if builtin is min else np.maximum), wins, item, best)
    return best


def _chosen(ufunc: np.ufunc, wins: Term, item: Term, best: Term) -> Term:
    """As in Python, the earlier one stays if either is NaN. The type is the one that they share."""
    are_indices = item.affine is not None and best.affine is not None
    chosen = arithmetic.call(ufunc, item, best) if are_indices else arithmetic.where(wins, item, best)
    return chosen._replace(weak=item.weak and best.weak)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    len: _length,
    next: _next,
    min: partial(_extreme, min),
    max: partial(_extreme, max),
}
