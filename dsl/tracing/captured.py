"""Lets a kernel use a `lw.constant` that it names but is not passed."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.graph.recording import ACTIVE
from lanewise.dsl.tracing.traced import MEANINGS, Operand


class Capturable(Operand):
    """In a kernel it is a whole array. Outside one, NumPy's functions see `np.asarray(self)`."""

    __slots__ = ()
    __hash__ = object.__hash__
    concrete: ClassVar[Any]  # `lw.Constant`, which is defined in a higher layer.

    def __init_subclass__(cls) -> None:
        Capturable.concrete = cls

    def _argument(self) -> ArrayArgument:
        raise NotImplementedError

    def __eq__(self, other: object) -> Any:
        return MEANINGS.operator(np.equal, self, other) if ACTIVE.get() else self is other

    def __ne__(self, other: object) -> Any:
        return MEANINGS.operator(np.not_equal, self, other) if ACTIVE.get() else self is not other
