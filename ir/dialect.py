"""The `lw` dialect, and the xDSL context that its programs need.

An op class in one of `_MODULES` needs no more code to print and parse: it takes the generic form.
It states its rules in a method `problem(self) -> str | None` and its meaning in `interpret(self, machine)`.
"""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math, vector
from xdsl.ir import Dialect

from lanewise.ir import gpu_ops, ops, types

_MODULES = (ops, gpu_ops)
OPERATIONS: dict[str, type[ops.Op]] = {
    kind.name: kind
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, ops.Op) and "name" in vars(kind)
}
LW = Dialect("lw", list(OPERATIONS.values()), [types.ArrayRef, ops.DetailsAttr])


def context() -> Context:
    loaded = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, vector.Vector, LW):
        loaded.load_dialect(dialect)
    return loaded
