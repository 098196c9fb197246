"""Arrays that stay on an OpenCL device, the choice of device, and what is refused."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import reduce
from lanewise.runtime.gpu import opencl


@pytest.fixture
def cl(queue):
    return sys.modules["pyopencl"]


@pytest.fixture
def double():
    return lw.kernel(lambda x: 2 * x).options(target="opencl")


def test_arrays_stay_on_the_device(cl, queue, rng, monkeypatch):
    x = rng.integers(-3, 4, (40, 70)).astype(np.float32)
    on_device, out = cl.array.to_device(queue, x), cl.array.zeros(queue, 99, np.float32)
    total = reduce.options(target="opencl")
    with monkeypatch.context() as patch:
        patch.delattr(cl, "enqueue_copy")
        rows = total(on_device, axis=1)
        total(on_device[3:, ::-2], axis=0, out=out[10:45])
    assert isinstance(rows, cl.array.Array)
    np.testing.assert_array_equal(rows.get(), x.sum(1))
    np.testing.assert_array_equal(out.get(), np.pad(x[3:, ::-2].sum(0), (10, 54)))


def test_numpy_and_device_arrays_mix_and_may_overlap(cl, queue):
    x = np.arange(5000, dtype=np.float32)
    on_device = cl.array.to_device(queue, x)
    lw.kernel(lambda a, b: a + b).options(target="opencl")(on_device[:-1], x[1:], out=on_device[1:])
    np.testing.assert_array_equal(on_device.get()[1:], x[:-1] + x[1:])


def test_empty_and_zero_dimensional_device_arrays(cl, queue, double):
    assert double(cl.array.empty(queue, (0, 3), np.float32)).get().shape == (0, 3)
    assert double(cl.array.to_device(queue, np.array(4, np.float32))).get() == 8


def test_threads_share_a_kernel(opencl_device):
    total = reduce.options(target="opencl")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: total(np.full(2**18, n, np.float32)), range(16))) == [n << 18 for n in range(16)]


def test_a_device_is_chosen_by_number_or_name(opencl_device, double):
    name = next(name for name in opencl.available() if opencl.choose(name) == opencl_device)
    for target in (name, f"opencl:{opencl_device.name.upper()}"):
        assert double.options(target=target)(np.ones(3, np.float32)).tolist() == [2, 2, 2]
    for target in ("opencl:999", "opencl:no such device"):
        with pytest.raises(lw.Error, match=r"no OpenCL device matches .* opencl:0 is "):
            double.options(target=target)(np.ones(3, np.float32))


def fake_device(name, kind, il_version="SPIR-V_1.2", vendor="", **limits):
    platform = SimpleNamespace(name="fake")
    return SimpleNamespace(
        name=name, type=kind, il_version=il_version, vendor=vendor, address_bits=64, platform=platform, **limits
    )


def test_a_gpu_is_preferred(cl, monkeypatch):
    cpu, gpu = fake_device("processor", cl.device_type.CPU), fake_device("card", cl.device_type.GPU)
    monkeypatch.setattr(opencl, "_devices", lambda: [cpu, gpu])
    assert opencl.choose("opencl") is gpu
    assert opencl.choose("opencl:cpu") is opencl.choose("opencl:0") is cpu


@pytest.mark.parametrize(("vendor", "advice"), [("NVIDIA", "target='cuda'"), ("Other", "newer OpenCL driver")])
def test_a_gpu_without_spirv_is_an_error_and_no_reason_to_use_the_cpu(cl, monkeypatch, vendor, advice):
    devices = [fake_device("processor", cl.device_type.CPU), fake_device("card", cl.device_type.GPU, "", vendor)]
    monkeypatch.setattr(opencl, "_devices", lambda: devices)
    with pytest.raises(lw.Error, match=f"card does not take 64-bit SPIR-V.*{advice}"):
        opencl.choose("opencl")


@pytest.mark.parametrize(
    ("limit", "value", "error", "message"),
    [
        ("extensions", "", TypeError, "float64, which .* lacks"),
        ("il_version", "", RuntimeError, "SPIR-V"),
        ("max_mem_alloc_size", 1000, MemoryError, "allows 1000"),
        ("max_work_group_size", 1, RuntimeError, "too large for"),
        ("max_parameter_size", 16, ValueError, "more arrays and scalars"),
    ],
)
def test_a_limit_of_the_device_is_named_and_nothing_is_written(cl, monkeypatch, limit, value, error, message):
    x = np.ones(4000)
    compiled = lw.kernel(lambda x: x + sum(limit.encode())).options(target="opencl").compile(x, out=x)
    monkeypatch.setattr(cl.Device, limit, property(lambda _: value))
    with pytest.raises(error, match=message) as raised:
        compiled(x, out=x)
    assert isinstance(raised.value, lw.Error)
    assert (x == 1).all()


@pytest.mark.parametrize("limit", [1, 6, 64])
def test_a_kernel_with_a_lower_limit_than_its_device_gets_smaller_groups(cl, monkeypatch, describe_devices_as, limit):
    describe_devices_as()
    groups, enqueue = [], cl.enqueue_nd_range_kernel

    def recorded(queue, kernel, items, group, **options):
        groups.append(group[0])
        return enqueue(queue, kernel, items, group, **options)

    def centre(x):
        x -= x.sum(1, keepdims=True) + limit

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: limit)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", recorded)
    x, kernel = np.arange(3000).reshape(3, 1000), lw.kernel(centre).options(target="opencl")
    expected = x.copy()
    for call in (kernel.compile(x), kernel):
        call(x), centre(expected)
        np.testing.assert_array_equal(x, expected)
    assert limit // 2 < max(groups) <= limit


def test_arrays_that_cannot_be_used(cl, queue, double):
    x = cl.array.zeros(queue, 8, np.float32)
    other = cl.array.zeros(cl.CommandQueue(cl.Context([queue.device])), 8, np.float32)
    shifted = cl.array.Array(queue, 4, np.float32, data=x.data, offset=1)
    read_only = cl.array.Array(queue, 8, np.float32, data=cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 32))
    for call, message in [
        (lambda: double(x, out=other), "different OpenCL contexts"),
        (lambda: double(shifted), "not aligned"),
        (lambda: double(x, out=read_only), "read-only"),
        (lambda: double(x.astype(np.complex64)), "complex64"),
        (lambda: double.options(target=None)(x), "device's memory"),
    ]:
        with pytest.raises(lw.Error, match=message):
            call()


def failure_in_a_new_process(setup, **environment):
    program = f"""
import os, sys, numpy as np, lanewise as lw
kernel, x = lw.kernel(lambda x: x + 1).options(target="opencl"), np.ones(3, np.float32)
{setup}
assert "OpEntryPoint" in kernel.compile(x).asm()
try:
    kernel(x)
except lw.Error as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_pyopencl_code_can_be_read_and_a_call_says_what_to_install():
    assert "pip install pyopencl" in failure_in_a_new_process("sys.modules['pyopencl'] = None")


def test_without_a_device_a_call_says_what_to_install(cl, tmp_path):
    assert "pocl-cpu" in failure_in_a_new_process("", OCL_ICD_VENDORS=str(tmp_path))


def test_a_forked_child_is_refused_and_does_not_hang(cl):
    setup = "kernel(x)\nif child := os.fork():\n    sys.exit(os.waitpid(child, 0)[1])"
    assert "after a fork" in failure_in_a_new_process(setup)


@pytest.mark.parametrize("target", ["opencl", "cuda"])
def test_what_has_no_meaning_on_a_gpu_is_refused(target):
    x = np.ones((64, 64), np.float32)
    with pytest.raises(lw.Error, match="schedules are for CPU targets"):
        reduce.options(target=target, schedule=[lw.schedule.unroll("i", 2)]).compile(x)
    text = """lw.kernel "rows" version 1 {
      %x = lw.argument float32[4] written
      lw.loop %i < 2 {
        lw.loop %j < 2 {
          %t = lw.alloc float32[1]
          %a = lw.read %x[2 * %i + %j] : f32
          lw.write %a, %t[0] : f32
          %b = lw.read %t[0] : f32
          lw.write %b, %x[2 * %i + %j] : f32
        }
      }
    }"""
    with pytest.raises(lw.Error, match=r"cannot take a lw\.alloc inside an inner loop .*line 5.* CPU target"):
        lw.from_ir(text, target=target)
