"""Lets pickle find a function whose name a decorator has given to a kernel."""

from __future__ import annotations

import sys
from typing import Any


def named_like(function: Any) -> Any:
    """Whatever now has the function's name in its module."""
    found: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in getattr(function, "__qualname__", "").replace(".__wrapped__", "").split("."):
        found = getattr(found, name, None)
    return found


def findable(function: Any) -> Any:
    """The function, named so that pickle reaches it through the kernel that wraps it."""
    wrapped, path = named_like(function), ""
    while wrapped is not function and hasattr(wrapped, "__wrapped__"):
        wrapped, path = wrapped.__wrapped__, f"{path}.__wrapped__"
    if wrapped is function and path:
        function.__qualname__ = function.__qualname__.replace(".__wrapped__", "") + path
    return function
