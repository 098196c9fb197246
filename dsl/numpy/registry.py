"""What each NumPy function means in a kernel. The files of `dsl/functions/` add to it with `@implements`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}  # Each takes the ufunc first.
FORMULAS: set[Any] = set()


def implements(*functions: Any, formula: bool = False) -> Callable[[Implementation], Implementation]:
    """Registers it for NumPy's functions or, given names such as "outer", for those methods of every ufunc.

    It takes NumPy's arguments, but for `out=`. With `formula`, it computes its array from the indices alone.
    """

    def register(implementation: Implementation) -> Implementation:
        for function in functions:
            (UFUNC_METHODS if isinstance(function, str) else FUNCTIONS)[function] = implementation
        FORMULAS.update(functions if formula else ())
        return implementation

    return register
