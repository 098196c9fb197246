"""Tells a kernel's code, the library's included, from the compiler's, which must see stand-ins as they are."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any


def asked_by_user() -> bool:
    """Whether the method that calls this was itself called from outside the compiler."""
    return _is_a_users(str(sys._getframe(2).f_globals.get("__name__")))


@lru_cache(1024)
def _is_a_users(module: str) -> bool:
    # np.matrix would convert what it takes for an array. Otherwise it defers to the stand-in, which refuses it by name.
    return not module.startswith(("lanewise.", "numpy.matrixlib.")) or module.startswith("lanewise.primitives.")


def unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs code that calls none of the user's, with the watcher's hook off if that is quicker."""
    hook = sys.gettrace()
    if not getattr(getattr(hook, "__self__", None), "may_pause", False):
        return function(*arguments)
    try:
        sys.settrace(None)
        return function(*arguments)
    finally:
        sys.settrace(hook)
