"""What the passes make of a kernel. No device is needed."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives
from lanewise.backend.gpu.plan import Plan
from lanewise.ir.dialect import ops
from lanewise.ir.interpreter import machine
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify

DEVICES = {
    "large": {},
    "small": {"group_size": 24, "units": 2, "l1": 1024},
    "cpu": {"group_size": 8, "units": 2, "vector_bytes": 64},
}
KERNELS = {
    "columns": (lambda x: x.sum(0), (701, 131)),
    "rows": (lambda x: np.abs(x).max(1) + 1, (67, 301)),
    "whole": (lambda x: x - x.sum(), (3, 30_001)),
    "apart": (lambda x: x.sum((0, 2)), (301, 3, 133)),
    "nested": (lambda x: x.sum(1).max(), (5, 301)),
    "fused rows": (lambda x: (y := x * x * 3 - x.max(1, keepdims=True)) * y.sum(1, keepdims=True), (7, 301)),
    "fused columns": (lambda x: x * (x - x.min(0)).sum(0), (45, 37)),
    "flags": (lambda x: (x > 2).any(0), (9001, 2)),
}


def launches(compiled):
    return len(re.findall(r"lw\.launch ", compiled.ir(compiled.stages[-1])))


def compiled_sum(shape, axis, target="cuda"):
    return primitives.reduce.options(target=target).compile(lw.spec(shape, np.float32), axis=axis)


@pytest.fixture(autouse=True)
def _no_device(describe_devices_as):
    describe_devices_as()


@pytest.mark.parametrize(
    ("device", "dynamic"), [*((name, False) for name in DEVICES), pytest.param("large", True, marks=pytest.mark.heavy)]
)
@pytest.mark.parametrize("name", KERNELS)
def test_every_stage_prints_parses_verifies_and_interprets(name, device, dynamic, describe_devices_as, rng):
    describe_devices_as(**DEVICES[device])
    function, shape = KERNELS[name]
    x = rng.integers(-3, 4, shape).astype(np.float32)
    expected = np.asarray(function(x))
    compiled = lw.kernel(function).options(target="opencl", dynamic=dynamic).compile(x)
    sources = compiled._variant.interface.sources

    def check(stage, module):
        text = to_text(module)
        parsed = from_text(text, stage)
        verify(parsed)
        assert to_text(parsed) == text
        found = np.ones_like(expected)
        sizes = {"extent": x.shape, "stride": x.strides}
        arrays = {"argument": x, "result": found}
        machine.run(parsed, [sizes[kind][at] if kind in sizes else arrays[kind] for kind, _, at in sources])
        np.testing.assert_array_equal(found, expected, err_msg=stage)

    last = compiled.build.module(compiled.stages[-1], check)
    assert not any(isinstance(op, ops.BandOp | ops.TileOp) for op in last.walk())


def test_an_outer_axis_keeps_columns_in_registers_and_loads_them_together():
    text = compiled_sum((4096, 256, 1024), 1).ir("unroll")
    assert re.search(r"lw\.for .* : f32, f32, f32, f32 \{", text)
    assert all("4 * %item" in line for line in text.splitlines() if "lw.load" in line)
    assert "lw.alloc" not in text


def test_the_innermost_axis_cooperates_in_one_launch():
    compiled = compiled_sum((1024, 1024), 1)
    assert launches(compiled) == 1
    assert "bar.sync" in compiled.asm()


@pytest.mark.parametrize(("target", "atomic"), [("cuda", r"\b(atom|red)\."), ("opencl", "OpAtomic")])
def test_few_outputs_take_a_second_launch_and_no_atomics(target, atomic):
    compiled = compiled_sum((2**24 + 1,), 0, target)
    assert launches(compiled) == 2
    assert not re.search(atomic, compiled.asm())


@pytest.mark.parametrize(("shape", "axis"), [((4096, 1024), 1), ((3, 5, 8000), 2), ((64, 100, 3000), 1)])
def test_a_softmax_is_one_launch_with_no_scratch_in_device_memory(shape, axis):
    compiled = primitives.softmax.options(target="cuda").compile(lw.spec(shape, np.float32), axis=axis)
    plan = Plan.from_bytes(compiled.build.code.object)
    assert len(plan.launches) == 1
    assert not plan.scratch


def test_a_few_long_rows_are_not_left_to_a_few_groups():
    assert launches(primitives.softmax.options(target="cuda").compile(lw.spec((2, 10**6), np.float32))) > 1


@pytest.mark.parametrize(("length", "through_device_memory"), [(1000, False), (15_000, True)])
def test_a_barrier_orders_device_memory_only_if_a_row_passes_through_it(length, through_device_memory):
    llvm = primitives.softmax.options(target="opencl").compile(lw.spec((9, length), np.float32)).build.code.llvm
    assert set(re.findall(r"barrierj\(i32 (\d)\)", llvm)) == {"3" if through_device_memory else "1"}


def test_only_the_tail_is_predicated():
    loads = [line for line in compiled_sum((10_000, 5000), 1).ir("unroll").splitlines() if "lw.load %x" in line]
    in_the_loop = [line for line in loads if "%step" in line]
    assert in_the_loop and not any(" if " in line for line in in_the_loop)
    assert any(" if " in line for line in loads)


@pytest.mark.parametrize("limit", [1, 3, 64, 100])
def test_groups_fit_the_device(limit, describe_devices_as):
    describe_devices_as(group_size=limit)
    for axis in (0, 1, None):
        sizes = re.findall(r"LocalSize (\d+) 1 1", compiled_sum((999, 999), axis, "opencl").asm())
        assert sizes and max(map(int, sizes)) <= limit


def test_python_floats_and_float32_functions_need_no_float64_of_the_device():
    kernel = lw.kernel(lambda x, a: (np.exp(x * a) * np.tanh(x) + np.log(x) / a**0.5).mean(0))
    compiled = kernel.options(target="opencl", dynamic=True).compile(lw.spec((9, 9), np.float32), 0.5)
    assert "Float64" not in compiled.asm()
