"""The CPU targets that tests run on."""

import pytest

from lanewise.backend import host, targets
from lanewise.ir.errors import Unavailable

CPU_TARGETS = ("avx512", "avx2", "sse4.1", "portable")
if host.is_arm():
    CPU_TARGETS = ("aarch64", "portable") if host.features() else ("aarch64",)


def is_runnable(name):
    try:
        targets.check_runnable(targets.resolve(name))
    except Unavailable:
        return False
    return True


def require_target(name):
    """Returns the name, or skips the test if this CPU cannot run that target."""
    if not is_runnable(name):
        pytest.skip(f"this CPU cannot run the target {name}")
    return name
