"""Tells a kernel's code, the library's included, from the compiler's, which must see stand-ins as they are."""

from __future__ import annotations

import sys


def asked_by_user() -> bool:
    """Whether the method that calls this was itself called from outside the compiler."""
    module = str(sys._getframe(2).f_globals.get("__name__"))
    return not module.startswith("lanewise.") or module.startswith("lanewise.primitives.")
