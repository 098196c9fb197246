import shutil
from dataclasses import replace

import pytest

import lanewise as lw
from lanewise.runtime import cuda, devices, opencl, variants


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


@pytest.fixture(params=["opencl", "opencl lockstep", "cuda"])
def gpu(request, describe_devices_as):
    """A target that runs here. A CPU's OpenCL device gets its own mapping, so it also runs the one that GPUs get."""
    name = request.param.split()[0]
    request.getfixturevalue(f"{name}_device")
    if request.param != name:
        describe_devices_as()
    return name


@pytest.fixture
def tool():
    return lambda name, source: shutil.which(name) or pytest.skip(f"{name} is not installed; it comes with {source}")
