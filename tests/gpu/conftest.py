import ctypes
import shutil
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

import lanewise as lw
from lanewise.runtime.cache import variants
from lanewise.runtime.gpu import cuda, cuda_driver, devices, opencl
from support.cuda.driver import Driver


def _skip_without(family, name):
    try:
        return family.choose(name)
    except lw.Error as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def opencl_device():
    return _skip_without(opencl, "opencl")


@pytest.fixture(scope="session")
def cuda_device():
    return _skip_without(cuda, "cuda")


@pytest.fixture(scope="session")
def queue(opencl_device):
    import pyopencl as cl
    import pyopencl.array

    return cl.CommandQueue(cl.Context([opencl_device]))


@pytest.fixture
def describe_devices_as(monkeypatch):
    """Replaces what the runtime learns of a device by the given fields of a target."""

    def describe(**fields):
        monkeypatch.setattr(devices, "specialize", lambda target: replace(target, **fields))
        variants._resolved.cache_clear()

    yield describe
    variants._resolved.cache_clear()


@pytest.fixture(scope="session")
def _simulation():
    """One for all tests, as compiled kernels keep their devices."""
    return Driver(), cache(cuda_driver.driver.__wrapped__), cache(cuda_driver.Device)


@pytest.fixture
def simulator(_simulation, monkeypatch):
    """Puts two simulated GPUs in the place of NVIDIA's driver."""
    simulated, driver, device = _simulation
    loader = SimpleNamespace(CDLL=lambda _: simulated.library, create_string_buffer=ctypes.create_string_buffer)
    for name, value in (("ctypes", loader), ("driver", driver), ("device", device)):
        monkeypatch.setattr(cuda_driver, name, value)
    monkeypatch.setattr(devices, "specialize", devices.specialize.__wrapped__)
    variants._resolved.cache_clear()
    yield simulated
    variants._resolved.cache_clear()
    simulated.finish()
    faults, simulated.faults = simulated.faults, []
    if faults:
        raise faults[0]
    assert not simulated.contexts


@pytest.fixture(params=["opencl", "opencl lockstep", "cuda", "cuda simulated"])
def gpu(request, describe_devices_as):
    """A target that runs here. A CPU's OpenCL device gets its own mapping, so it also runs the one that GPUs get."""
    name, _, kind = request.param.partition(" ")
    request.getfixturevalue("simulator" if kind == "simulated" else f"{name}_device")
    if kind == "lockstep":
        describe_devices_as()
    return name


@pytest.fixture
def tool():
    return lambda name, source: shutil.which(name) or pytest.skip(f"{name} is not installed; it comes with {source}")
