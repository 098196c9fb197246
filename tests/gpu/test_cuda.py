"""Launching on the arrays of PyTorch and CuPy."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import reduce
from lanewise.runtime.gpu import cuda_driver

FACTOR = 2
SPIN = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 100000000;); }'


@pytest.fixture
def torch(cuda_device):
    module = pytest.importorskip("torch")
    return module if module.cuda.is_available() else pytest.skip("this PyTorch was built without CUDA")


@pytest.fixture
def cupy(cuda_device):
    return pytest.importorskip("cupy")


@pytest.fixture
def total():
    return reduce.options(target="cuda")


def test_without_a_driver_ptx_can_be_read_and_a_call_is_an_error(monkeypatch):
    monkeypatch.setattr(cuda_driver, "LIBRARY", "no-such-library")
    monkeypatch.setattr(cuda_driver, "driver", cuda_driver.driver.__wrapped__)
    out = np.zeros(3, np.float32)
    compiled = lw.kernel(lambda x: x + 41).options(target="cuda").compile(out, out=out)
    assert ".visible .entry" in compiled.asm()
    with pytest.raises(lw.Error, match="needs an NVIDIA GPU"):
        compiled(out, out=out)
    assert not out.any()


@pytest.mark.parametrize(
    "change", [{"shape": None}, {"shape": (-1,)}, {"strides": (4, 4)}, {"data": 5}, {"typestr": ">f4"}, {"mask": 1}]
)
def test_a_malformed_interface_is_refused(total, change):
    interface = {"shape": (3,), "typestr": "<f4", "data": (256, False), "version": 3}
    with pytest.raises(lw.Error, match=r"malformed|masked or byte-swapped"):
        total(SimpleNamespace(__cuda_array_interface__=interface | change))


def test_tensors_stay_on_the_device_on_the_first_call_and_on_repeats(torch, total):
    for _ in range(3):
        x = torch.randint(-3, 4, (301, 5003), device="cuda").float()
        for view, axis in [(x, 0), (x, 1), (x.T[5:, ::3], 0), (x.flatten(), 0), (x[:9, :60].bfloat16(), 1)]:
            assert torch.equal(total(view, axis=axis), view.sum(axis))
        out = torch.empty(301, device="cuda")
        assert total(x, axis=1, out=out) is out
        assert torch.equal(out, x.sum(1))


def test_a_repeat_sees_new_scalars_captures_and_overlaps(torch, monkeypatch):
    @lw.kernel
    def scale(x, a, *, shift=0.0):
        lw.require(a > 0, "a must be positive")
        return x * a * FACTOR + shift, -x

    kernel, x = scale.options(target="cuda"), torch.arange(10**6, device="cuda").float()
    for a, shift in [(1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (2**20 + 0.0, 0.0), (3, 0.0), (4, 0.0)]:
        assert torch.equal(kernel(x, a, shift=shift)[0], x * a * 2 + shift)
    with pytest.raises(lw.Error, match="must be positive"):
        kernel(x, -1.0, shift=0.0)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert torch.equal(kernel(x, 1.0, shift=0.0)[0], x * 3)
    for shares_memory in (False, False, True):
        y, other = x.clone(), torch.empty_like(x)
        first, second = kernel(y[:-1], 1.0, out=((y if shares_memory else x.clone())[1:], other[1:]))
        assert torch.equal(first, x[:-1] * 3) and torch.equal(second, -x[:-1])


def test_pytorchs_stream_is_used_and_can_be_captured(torch, total):
    x = torch.zeros(2**22, device="cuda")
    for value in (1, 2, 3):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            assert total(x.fill_(value)).item() == value * 2**22
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = total(x)
    x.fill_(1)
    graph.replay()
    assert result.item() == 2**22


def test_threads_share_a_kernel(torch, total):
    tensors = [torch.full((2**20,), float(n % 8), device="cuda") for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert [result.item() for result in pool.map(total, tensors)] == [n % 8 << 20 for n in range(200)]


def test_the_stream_of_an_interface_is_waited_for(cupy, total):
    x, spin = cupy.zeros((2**20, 2), np.float32), cupy.RawKernel(SPIN, "spin")
    for value in (1, 2, 3):
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            spin((1,), (1,), ())
            x.fill(value)
            result = total(x[::-1], axis=0)
        assert result.get().tolist() == [value * 2**20] * 2
        assert cupy.asarray(result).data.ptr == result.__cuda_array_interface__["data"][0]
    assert total(result).get() == 6 * 2**20


def test_results_free_their_memory(cupy):
    kernel, x = lw.kernel(lambda x: x + 1).options(target="cuda"), cupy.zeros(2**26, np.float32)
    before = cupy.cuda.Device().mem_info[0]
    for _ in range(20):
        kernel(x)
    gc.collect()
    cupy.cuda.Device().synchronize()
    assert before - cupy.cuda.Device().mem_info[0] < 5 * x.nbytes


def test_what_cannot_be_launched(torch, total):
    x, on_host = torch.ones(8, device="cuda"), np.ones(8, np.float32)
    total(x)

    def foreign(address, read_only=False):
        interface = {"shape": (8,), "typestr": "<f4", "data": (address, read_only), "version": 3}
        return SimpleNamespace(__cuda_array_interface__=interface)

    for call, message in [
        (lambda: total(foreign(on_host.ctypes.data)), "does not point to a GPU's memory"),
        (lambda: total(foreign(x.data_ptr() + 1)), "not aligned"),
        (lambda: total(x, axis=(), out=foreign(x.data_ptr(), True)), "read-only"),
        (lambda: total(x.clone().requires_grad_()), "detach"),
        (lambda: total(x.to_sparse()), "not supported"),
        (lambda: total(x[:1].expand(2**40, 2), axis=1), "memory"),
        (lambda: total.options(target="cuda:99")(x), "no NVIDIA GPU matches"),
        (lambda: total.options(target=None)(x), "device's memory"),
    ]:
        with pytest.raises(lw.Error, match=message):
            call()
    assert total(x).item() == 8
