"""What differs between processors and builds of Python."""

import ctypes
import ctypes.util
import platform
import sys
import sysconfig

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.native import cpython_layout

FE_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000, "arm64": 0x400000}


@pytest.mark.skipif(platform.machine() not in FE_UPWARD, reason="FE_UPWARD is not known for this processor")
def test_workers_round_as_the_caller_does(target):
    set_rounding = ctypes.CDLL(ctypes.util.find_library("m")).fesetround
    kernel, x = lw.kernel(lambda x: 1 / x).options(target=target), np.full(2**20, 3.0)
    alone, shared = kernel.options(threads=1), kernel.options(threads=4)
    nearest, _ = shared(x), alone(x)
    assert set_rounding(FE_UPWARD[platform.machine()]) == 0
    try:
        upward = [alone(x), *(shared(x) for _ in range(5))]
    finally:
        set_rounding(0)
    assert all((result == np.nextafter(nearest, 1)).all() for result in upward)
    assert (shared(x) == nearest).all()


def test_a_free_threaded_build_checks_calls_in_python_even_while_it_has_the_gil(monkeypatch):
    assert cpython_layout.readable() != bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: True, raising=False)
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    assert not cpython_layout.readable.__wrapped__()
