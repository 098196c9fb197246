"""Tells a kernel's code, the library's included, from the compiler's, which must see stand-ins as they are."""

from __future__ import annotations

import sys


def asked_by_user() -> bool:
    """Whether the method that calls this was itself called from outside the compiler."""
    module = str(sys._getframe(2).f_globals.get("__name__"))
    # np.matrix would convert what it takes for an array. Otherwise it defers to the stand-in, which refuses it by name.
    return not module.startswith(("lanewise.", "numpy.matrixlib.")) or module.startswith("lanewise.primitives.")
