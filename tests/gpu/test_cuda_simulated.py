"""The launcher's streams, memory, devices and replays, on simulated GPUs that do their work as late as they may."""

import ctypes
import gc
import itertools
import struct
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import reduce
from lanewise.runtime.gpu.cuda import CudaLauncher
from lanewise.runtime.native.cpython_layout import capsule_pointer
from support.cuda.arrays import DeviceArray, Torch

FACTOR = 2
LONG = 70_001  # Its sum takes two launches, and scratch between them.


@pytest.fixture
def array(simulator):
    return partial(DeviceArray, simulator)


@pytest.fixture
def torch(simulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", Torch(simulator))
    simulator.contexts.append(1)
    yield sys.modules["torch"]
    simulator.contexts.pop()


@pytest.fixture
def total(simulator):
    return lw.kernel(lambda x: x.sum(0)).options(target="cuda")


@pytest.fixture
def add(simulator):
    return lw.kernel(lambda a, b: a + b).options(target="cuda")


@pytest.fixture
def full_calls(monkeypatch):
    """Has an item for each call that was not a replay."""
    calls, call = [], CudaLauncher.__call__
    monkeypatch.setattr(CudaLauncher, "__call__", lambda *arguments: (calls.append(None), call(*arguments))[1])
    return calls


def filled(value, shape=100):
    return np.full(shape, value, np.float32)


@pytest.mark.parametrize("streams", list(itertools.product((1, 11, 12), (1, 12), (2, 11, None))))
def test_each_stream_is_waited_for_and_waits_in_turn(array, add, streams):
    a, b, out = (array(filled(0), stream) for stream in streams)
    a.set(1), b.set(2)
    add(a, b, out=out)
    a.set(10), b.set(20)
    if out.stream is None:
        assert (out.view == 3).all()
    assert (b.get() == 20).all() and (a.get() == 10).all() and (out.get() == 3).all()


def test_a_result_is_ready_on_its_own_stream_and_outlives_its_readers(simulator, array, add, total):
    x = array(filled(0, LONG), 11)
    total(add(x, add(x, x)))
    x.set(1)
    result = total(add(x, add(x, x)))
    assert simulator.gpus[0].pending[11], "the calls must not wait"
    assert result.get() == 3 * LONG


def test_numpy_and_device_arrays_mix(array, add, rng):
    x, y = rng.random((2, 30, 7), np.float32)
    out = np.zeros((7, 30), np.float32).T
    np.testing.assert_array_equal(add(array(x, 11)[::-1], y).get(), x[::-1] + y)
    assert add(array(x, 11), y, out=out) is out
    np.testing.assert_array_equal(out, x + y)


def test_overlapping_device_arrays_give_numpys_answer(array, add):
    x = array(np.arange(10**5, dtype=np.float32), 11)
    expected = x.view[:-1] + x.view[:0:-1]
    add(x[:-1], x[:0:-1], out=x[1:])
    np.testing.assert_array_equal(x.get(), [0, *expected])


def test_offsets_are_64_bit(array, total):
    x = np.zeros(2**32 + 1, np.uint8)  # Only the touched pages take memory.
    x[:: 2**30] = 1, 2, 4, 8, 16
    assert total(array(x)[:: 2**30]).get() == total(array(x)[:: -(2**30)]).get() == 31


def test_calls_and_failed_calls_leave_nothing_behind(simulator, array, add, total):
    def held():
        gc.collect()
        simulator.finish()
        return len(simulator.gpus[0].memory.blocks), len(simulator.objects)

    x, huge = array(filled(1, LONG), 11), np.broadcast_to(np.float32(1), (2**20, LONG))

    def calls():
        total(x), total(x.view)
        with pytest.raises(lw.Error, match="cuMemAlloc") as caught:
            add(x, huge)
        assert isinstance(caught.value, MemoryError)

    calls()
    before = held()
    calls()
    assert held() == before


def test_a_collected_kernel_does_not_wait_for_the_gpu(simulator, array):
    """A wait would break a graph that is being captured."""
    x = array(filled(1))
    result = lw.kernel(lambda x: x + 71).options(target="cuda")(x)
    gc.collect()
    assert simulator.gpus[0].pending[1]
    before = set(simulator.objects)
    assert (lw.kernel(lambda x: x + 72).options(target="cuda")(result).get() == 144).all()
    assert before - set(simulator.objects), "the next load unloads it"


def test_the_arrays_choose_the_gpu(array, add):
    first, second = array(filled(1)), array(filled(2), device=1)
    for x in (second, first, second):
        np.testing.assert_array_equal(add(add(x, x), x).get(), 3 * x.view)
    for name in ("cuda:1", "cuda:simulated b"):
        assert (add.options(target=name)(second, first.view).get() == 3).all()
    for call in (lambda: add(first, second), lambda: add.options(target="cuda:0")(second, second)):
        with pytest.raises(lw.Error, match="different GPUs"):
            call()


def test_repeats_on_tensors_are_replayed_on_the_current_stream(torch, total, full_calls):
    for value, torch.stream in enumerate((0, 11, 12, 0)):
        x = torch.tensor(filled(0, LONG))
        x.set(value)
        assert total(x).get() == value * LONG
    assert len(full_calls) == 1


def test_a_replay_is_for_one_layout_one_gpu_and_one_set_of_parameters(torch, rng):
    kernel, x = reduce.options(target="cuda"), rng.integers(-3, 4, (40, 40)).astype(np.float32)
    for _ in range(2):
        for values, axis, device in itertools.product((x, x.T, x[:9], x.astype(np.int32)), (0, 1), (0, 1)):
            found = kernel(torch.tensor(values, device), axis=axis)
            assert found.get_device() == device
            np.testing.assert_array_equal(found.get(), values.sum(axis))


def test_a_replay_sees_new_scalars_captures_and_overlaps(torch, monkeypatch, full_calls):
    @lw.kernel
    def scale(x, a, *, shift=0.0):
        lw.require(a > 0, "a must be positive")
        return x * a * FACTOR + shift, -x

    kernel, x = scale.options(target="cuda"), np.arange(10**5, dtype=np.float32)
    for a, shift in [(1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (2**20 + 0.0, 0.0), (3, 0.0), (4, 0.0), (0.5, 0.0)]:
        np.testing.assert_array_equal(kernel(torch.tensor(x), a, shift=shift)[0].get(), x * a * 2 + shift)
    assert len(full_calls) == 5
    with pytest.raises(lw.Error, match="must be positive"):
        kernel(torch.tensor(x), -1.0, shift=0.0)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    np.testing.assert_array_equal(kernel(torch.tensor(x), 1.0, shift=0.0)[0].get(), x * 3)
    for shares_memory in (False, False, True):
        y, same, other = (torch.tensor(x.copy()) for _ in range(3))
        first, second = kernel(y[1:], 1.0, out=((y if shares_memory else same)[:-1], other[1:]))
        np.testing.assert_array_equal([first.get(), second.get()], [x[1:] * 3, -x[1:]])


def test_a_replay_takes_containers(torch, full_calls):
    @lw.kernel
    def step(state, grads):
        for p, g in zip(state["params"], grads):
            p -= state["rate"] * g
        return {"doubled": [g * 2 for g in grads], "none": None}

    kernel = step.options(target="cuda")
    for rate in (1.0, 2.0, 3.0):
        params, grads = ([torch.tensor(filled(k + n)) for n in range(3)] for k in (10, 1))
        found = kernel({"params": params, "rate": rate}, grads)
        assert [p.get()[0] for p in params] == [10 + n - rate * (1 + n) for n in range(3)]
        assert [p._version for p in params] == [1, 1, 1]
        assert [each.get()[0] for each in found["doubled"]] == [2, 4, 6] and found["none"] is None
    assert len(full_calls) == 1
    same = torch.tensor(filled(10))
    kernel({"params": [same] * 3, "rate": 1.0}, grads)
    assert same.get()[0] == 10 - 1 - 2 - 3


def test_a_written_tensor_gets_a_new_version(torch, add, full_calls):
    for _ in range(3):
        x, out = torch.tensor(filled(1)), torch.tensor(filled(0))
        add(x, x, out=out)
        assert (x._version, out._version) == (0, 1)
    assert len(full_calls) == 1
    x.tangent = out
    with pytest.raises(lw.Error, match="tangent"):
        add(x, x, out=out)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize(
    ("dtype", "code"),
    [(np.float32, 2), (ml_dtypes.bfloat16, 4), (ml_dtypes.float8_e4m3fn, 10), (ml_dtypes.float8_e5m2, 12)],
)
def test_a_result_names_its_type_through_dlpack(simulator, array, add, dtype, code, max_version):
    x = array(filled(3, (5, 7)), device=1)
    result = lw.kernel(lambda x: x.astype(dtype)).options(target="cuda")(x)
    assert hasattr(result, "__cuda_array_interface__") == (dtype is np.float32)
    assert result.__dlpack_device__() == (2, 1)
    capsule = result.__dlpack__(stream=12, max_version=max_version)
    simulator.gpus[1].mark(12)()
    assert not simulator.gpus[1].pending[1], "the consumer's stream must wait for the result"

    name, header = (b"dltensor_versioned", 32) if max_version else (b"dltensor", 0)
    start = capsule_pointer(capsule, name) + header
    address, *fields, shape, _, offset = struct.unpack("PiiiBBHPPQ", ctypes.string_at(start, 48))
    assert fields == [2, 1, 2, code, 8 * np.dtype(dtype).itemsize, 1]
    assert struct.unpack("qq", ctypes.string_at(shape, 16)) == (5, 7)
    assert (simulator.gpus[1].memory.blocks[address + offset].view(dtype)[:35] == 3).all()
    assert (add(result, x).get() == 6).all()

    alive = weakref.ref(result)
    del result
    gc.collect()
    assert alive()
    del capsule
    assert not alive()


def test_dlpack_exports_an_empty_result_and_makes_no_copy(array, add):
    result = add(array(filled(1))[:0], 1)
    capsule = result.__dlpack__()
    assert ctypes.c_void_p.from_address(capsule_pointer(capsule, b"dltensor")).value is None
    for options in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="in place"):
            result.__dlpack__(**options)


def test_threads_share_a_kernel(simulator, torch, total):
    def run(value):
        simulator.contexts[:] = [1] * (value % 2)  # A new thread has no context until PyTorch gives it one.
        return total(torch.tensor(filled(value, 5000))).get()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(60))) == [5000 * value for value in range(60)]
