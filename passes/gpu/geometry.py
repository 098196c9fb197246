"""What a statement looks like to a GPU: the order of its axes in memory, their likely extents and its cost."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from xdsl.ir import Operation

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.dialect.math_functions import APPROXIMATE
from lanewise.ir.index import ONE, ZERO, Index, Var
from lanewise.ir.index.bounds import greatest
from lanewise.passes.core.analysis import is_private
from lanewise.passes.core.rebuild import walk

# What estimates assume of a value that only the call will give.
_TYPICAL_EXTENT = 512
_UNKNOWN_STRIDE = 2**40
# The functions with a long expansion, and about how many ops each becomes.
_COSTLY = APPROXIMATE.keys() - {"rsqrt"}
_COSTLY_OPS = 25


def largest(extent: Index) -> Index:
    """The extent in the iteration of the enclosing loops in which it is largest."""
    return greatest(extent, lambda variable: not isinstance(variable.value.owner, Operation))


def likely(*extents: Index) -> int:
    """The product of the extents, with a guess for each that has no useful bound."""
    return math.prod(e.hi if e.static is not None or e.hi < 2**24 else _TYPICAL_EXTENT for e in map(largest, extents))


def cost(op: Operation) -> int:
    """About how many ops the body holds once its functions are expanded."""
    return sum(_COSTLY_OPS if function_of(inner) in _COSTLY else 1 for inner in walk(op))


def shapes_loops(variable: Var, op: Operation) -> bool:
    """Whether the bounds of a loop inside `op` depend on `variable`."""
    loops = walk(op, ops.BandOp | ops.ForOp)
    return any(variable in bound.variables for loop in loops for bound in loop.expressions)


def distances(op: ops.BandOp, axes: Iterable[Var]) -> dict[Var, float]:
    """The bytes between neighbours along each axis, in the access of `op` that covers the most elements."""

    def weight(access: ops.AccessOp) -> tuple[int, bool, bool]:
        own = (v for v in access.offset.variables if not isinstance(v.value.owner, Operation))
        return likely(*(variable.last + 1 for variable in own)), not is_private(access.buffer), not access.results

    accesses: Iterable[ops.AccessOp] = walk(op, ops.AccessOp)
    main = max(accesses, key=weight, default=None)
    return {axis: _distance(main.offset if main else ZERO, axis) for axis in axes}


def outer_first(band: ops.BandOp, distance: dict[Var, float]) -> list[int]:
    """The numbers of the band's axes, with the one along which neighbours are nearest last."""
    return sorted(range(len(band.variables)), key=lambda axis: -distance[band.variables[axis]])


def nearest(axes: Sequence[Var], distance: dict[Var, float]) -> float:
    return min((distance[axis] for axis in axes), default=math.inf)


def _distance(offset: Index, axis: Var) -> float:
    if axis not in offset.variables or axis.hi == 0:
        return math.inf
    origin = {variable: ZERO for variable in offset.variables if not isinstance(variable.value.owner, Operation)}
    step = (offset.substitute(origin | {axis: ONE}) - offset.substitute(origin)).static
    return _UNKNOWN_STRIDE if step is None else abs(step)
