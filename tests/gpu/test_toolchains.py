"""Other people's tools accept the generated modules."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives
from lanewise.backend.gpu.plan import Plan

OPERATIONS = "sum mean max min mul norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum".split()  # noqa: SIM905


@lw.kernel
def every_operation(x):
    return tuple(primitives.reduce(x, op=op, axis=number % 3, eps=0.5) for number, op in enumerate(OPERATIONS))


@lw.kernel
def flags_and_integers(a, b, n):
    flags = (a > n) * (b < n) + np.maximum(a == 1, b == 2)
    return flags.any(0), flags.min(1), (a // b + (a << b) + abs(a) % n).prod(0), (a > 0) < (b > 0)


def spec(*shape, dtype=np.float32):
    return lw.spec(shape, dtype)


CASES = {
    "every operation": (every_operation, spec(7, 67, 131)),
    "a full sum": (primitives.reduce, spec(1_000_003)),
    "dynamic extents": (primitives.reduce.options(dynamic=True), spec(1000)),
    "softmax": (primitives.softmax, spec(37, 301, dtype=np.float16)),
    "peephole": (primitives.peephole, spec(4099, dtype=ml_dtypes.bfloat16), spec(4099), spec(4099)),
    "integers": (flags_and_integers, spec(5, 70, dtype=np.int8), spec(5, 70, dtype=np.int8), 3),
}


@pytest.fixture(params=CASES)
def module_for(request, tmp_path, describe_devices_as):
    describe_devices_as()

    def write(target):
        kernel, *arguments = CASES[request.param]
        compiled = kernel.options(target=target).compile(*arguments)
        assert ("OpEntryPoint Kernel" if target == "opencl" else ".visible .entry") in compiled.asm()
        path = tmp_path / ("kernel.spv" if target == "opencl" else "kernel.ptx")
        path.write_bytes(Plan.from_bytes(compiled.build.code.object).binary)
        return path

    return write


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_spirv_is_valid(module_for, tool, tmp_path):
    run(tool("spirv-val", "spirv-tools"), module_for("opencl"), folder=tmp_path)


def test_spirv_compiles_for_intel_arc(module_for, tool, tmp_path):
    ocloc = tool("ocloc", "intel-opencl-icd")
    run(ocloc, "compile", "-spirv_input", "-device", "dg2", "-file", module_for("opencl"), folder=tmp_path)
    assert any(path.stat().st_size for path in tmp_path.glob("*.bin"))


def test_ptx_assembles(module_for, tool, tmp_path):
    run(tool("ptxas", "the CUDA toolkit"), "-arch=sm_90", module_for("cuda"), folder=tmp_path)
