"""Tells a user's code from lanewise's own, which must see stand-ins as they are and may name them in messages."""

from __future__ import annotations

import sys
from types import FrameType


def _is_in(frame: FrameType, package: str) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(package)


def asked_by_user() -> bool:
    """Whether the method that calls this was itself called from outside lanewise."""
    return not _is_in(sys._getframe(2), "lanewise.")


def written_by_user() -> bool:
    """Whether the expression being traced stands outside lanewise."""
    frame = sys._getframe(1)
    while frame.f_back and _is_in(frame, "lanewise.dsl."):
        frame = frame.f_back
    return not _is_in(frame, "lanewise.")
