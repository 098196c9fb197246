"""C and C++ programs that call exported kernels."""

import os
import platform
import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from examples import block_copy, gpu_reduction, int8_conv1x1, lrn, peephole
from support.c_programs import ARM, C99, CPP, Program, assert_same_bits, build, require, run, storage

ROOT = Path(__file__).parents[2]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 CPUs")


def five_kernels(folder, target, interpreted=False):
    """Exports oneDNN's five kernels. Gives their calls in C, and each output with what Python makes of it."""
    rng, calls, outputs = np.random.default_rng(0), [], []

    def add(kernel, *arguments, output, sizes=(), is_result=True, dynamic=None):
        compiled = kernel.options(target=target, dynamic=dynamic).compile(*arguments)
        compiled.export(folder)
        python = kernel.reference if interpreted else compiled
        if is_result:
            expected = python(*arguments)
        else:
            before = output.copy()
            python(*arguments)
            expected, output[...] = output.copy(), before
        passed = [each for each in arguments if not isinstance(each, lw.Constant)]
        calls.append((compiled.name, *passed, *[output] * is_result, *sizes))
        outputs.append((output, expected))

    c, gate, acc = rng.standard_normal((3, 1003), np.float32)
    add(peephole.peephole, c, gate.astype(ml_dtypes.bfloat16), acc, output=acc, is_result=False)

    source, padded = rng.standard_normal((50, 80), np.float32)[:, :67], np.full((50, 131), -1, np.float32)
    sizes = 50, 67, 80 * 4, 131 * 4
    add(block_copy.copy, source, padded[:, 3:70], output=padded, sizes=sizes, is_result=False, dynamic=True)

    x = rng.standard_normal((5, 33, 20), np.float32)
    add(gpu_reduction.l2_norm, x, output=np.zeros((5, 20), np.float32))

    image = lw.blocked(rng.standard_normal((1, 20, 5, 5), np.float32), "nChw16c")
    add(lrn.lrn, image, 0.5, 1.0, output=lw.Blocked(np.ones_like(storage(image)), "nChw16c", image.shape))

    pixels = rng.integers(0, 256, (1, 4, 3, 67), np.uint8).transpose(0, 3, 1, 2)
    weights = lw.constant(rng.integers(-128, 128, (21, 67), np.int8))
    scale, bias = rng.random((2, 21), np.float32) * np.float32([[0.002], [50]])
    result = np.zeros((1, 4, 3, 21), np.uint8).transpose(0, 3, 1, 2)
    add(int8_conv1x1.conv1x1, pixels, weights, scale, bias, output=result)
    return calls, outputs


def check_five_kernels(folder, target, compilers):
    calls, outputs = five_kernels(folder, target)
    before = [storage(output).copy() for output, _ in outputs]
    for compiler in compilers:
        for (output, _), original in zip(outputs, before):
            storage(output)[...] = original
        assert Program(folder, calls, compiler)() == [0] * 5
        for output, expected in outputs:
            assert_same_bits(output, expected)


def test_c_and_cpp_get_the_bits_that_python_does(tmp_path):
    check_five_kernels(tmp_path, None, [C99, CPP])


@pytest.mark.heavy
def test_every_target_gives_the_bits_that_python_does(tmp_path, target):
    check_five_kernels(tmp_path, target, [C99])


@pytest.mark.heavy
def test_the_five_kernels_run_on_arm(tmp_path):
    require(ARM[0], "qemu-aarch64")
    calls, outputs = five_kernels(tmp_path, "aarch64", interpreted=True)
    assert Program(tmp_path, calls, ARM)("qemu-aarch64", "-cpu", "cortex-a53") == [0] * 5
    for output, expected in outputs:
        np.testing.assert_allclose(np.asarray(output), np.asarray(expected), rtol=1e-5, atol=1e-6)


def int8_product(folder, target):
    """A product that is long enough for two threads, with weights to pack."""
    rng = np.random.default_rng(0)
    a, w = rng.integers(0, 256, (3000, 70), np.uint8), rng.integers(-128, 128, (70, 45), np.int8)
    compiled = lw.primitives.matmul.options(target=target, threads=2).compile(a, lw.constant(w))
    assert b".parallel" in compiled.export(folder, "product")[1].read_bytes()
    y = np.zeros((3000, 45), np.int32)
    return [("product", a, y)], y, a.astype(np.int32) @ w


def test_an_export_for_arm_runs_on_a_core_that_has_its_instructions(tmp_path):
    require(ARM[0], "qemu-aarch64")
    calls, y, expected = int8_product(tmp_path, "neoverse-v1")
    program = Program(tmp_path, calls, ARM)
    assert program("qemu-aarch64", "-cpu", "cortex-a53") == program("qemu-aarch64", "-cpu", "neoverse-n1") == [1]
    assert program("qemu-aarch64", "-cpu", "max") == [0]
    assert_same_bits(y, expected)


@on_x86
def test_a_cpu_that_lacks_a_feature_gets_a_code_and_no_write(tmp_path):
    require("qemu-x86_64")
    x, calls = np.arange(40, dtype=np.float32), []
    for target in ("portable", "penryn", "haswell", "alderlake", "skylake-avx512"):
        calls.append((target.replace("-", "_"), x, np.zeros_like(x)))
        lw.kernel(lambda x: x * 2).options(target=target).compile(x).export(tmp_path, calls[-1][0])
    program = Program(tmp_path, calls)
    # Without XSAVE, the CPU has AVX but no operating system can save its registers.
    for cpu, supported in [("qemu64", 1), ("max,-xsave", 2), ("max,-bmi2", 2), ("max,-avx-vnni,-avx512f", 3)]:
        assert program("qemu-x86_64", "-cpu", cpu) == [0] * supported + [1] * (5 - supported)
        assert [y.any() for *_, y in calls] == [True] * supported + [False] * (5 - supported)


@pytest.fixture(scope="module")
def two_exports(tmp_path_factory):
    """Both use the workers, and the first also scratch from the heap."""
    folder, x = tmp_path_factory.mktemp("two"), lw.spec((500, 1000), np.int32)
    lw.kernel(lambda x: (x + 1).cumsum(1, dtype=np.int32)[::-1].T + 1).compile(x).export(folder, "work")
    lw.kernel(lambda x: x * 3).compile(lw.spec((1 << 23,), np.int32)).export(folder, "allocate")
    return folder


PRELUDE = r"""
    #include <dirent.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/wait.h>
    #include <unistd.h>

    enum { LONG = 1 << 23 };
    static int32_t x[LONG];

    /* Gives null if both functions get every element right. */
    static void *call_both(void *wrong) {
        int32_t *y = (int32_t *)calloc(LONG, 4);
        int failed = work(x, y);
        for (int i = 0; i < 500; i++)
            for (int j = 0, sum = 0; j < 1000; j++) failed |= y[j * 500 + 499 - i] != (sum += x[i * 1000 + j] + 1) + 1;
        failed |= allocate(x, y);
        for (int i = 0; i < LONG; i += 997) failed |= y[i] != 3 * x[i];
        free(y);
        return failed ? wrong : NULL;
    }

    static int threads(void) {
        int count = -2;
        DIR *tasks = opendir("/proc/self/task");
        while (readdir(tasks)) count++;
        closedir(tasks);
        return count;
    }
"""


def test_threads_call_several_objects_at_once_and_share_one_pool(two_exports):
    main = r"""
        int main(void) {
            pthread_t callers[4];
            int wrong = 0, status;
            for (int i = 0; i < 500000; i++) x[i] = i % 13;
            for (int i = 0; i < 4; i++) pthread_create(&callers[i], NULL, call_both, x);
            for (int i = 0; i < 4; i++) {
                void *result;
                pthread_join(callers[i], &result);
                wrong += result != NULL;
            }
            if (!fork()) return call_both(x) || threads() != 3;
            wait(&status);
            for (int i = 0; i < 1000 && threads() > 3; i++) usleep(1000); /* A joined thread may linger. */
            printf("%d wrong, %d threads, child %d", wrong, threads(), status);
        }
    """
    program = build(two_exports, PRELUDE + main, ["work", "allocate"], flags=["-D_DEFAULT_SOURCE", "-O1"])
    printed = run([program], two_exports, env=os.environ | {"LANEWISE_NUM_THREADS": "3"})
    assert printed == "0 wrong, 3 threads, child 0"


def test_the_count_of_threads_follows_the_rules_that_python_does(two_exports):
    main = r"""
        /* Eight CPUs, and control groups whose files are variables of the environment. */
        int __wrap_sched_getaffinity(int process, size_t size, char *mask) {
            return (void)process, (void)size, mask[9] = -1, 0;
        }
        FILE *__wrap_fopen(const char *path, const char *mode) {
            char *text = getenv(path);
            return text ? fmemopen(text, strlen(text), mode) : NULL;
        }
        int main(void) {
            int status = allocate(x, (int32_t *)malloc(sizeof x));
            (void)call_both;
            return printf("%d", status ? -status : threads()) < 0;
        }
    """
    flags = ["-D_DEFAULT_SOURCE", "-Wl,--wrap=fopen,--wrap=sched_getaffinity"]
    program = build(two_exports, PRELUDE + main, ["work", "allocate"], flags=flags)
    v2, v1 = "/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_{}_us"
    for settings, threads in [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "many", "LANEWISE_NUM_THREADS": " "}, 8),
        ({"OMP_NUM_THREADS": "1", "LANEWISE_NUM_THREADS": " 5 "}, 5),
        ({v2: "250000 100000\n"}, 2),
        ({v2: "50000 100000\n"}, 1),
        ({v2: "max 100000\n"}, 8),
        ({v1.format("quota"): "400000\n", v1.format("period"): "100000\n"}, 4),
        ({v1.format("quota"): "-1\n", v1.format("period"): "100000\n"}, 8),
        *(({"LANEWISE_NUM_THREADS": bad}, -2) for bad in ("0", "-1", "1025", "2x", "x")),
    ]:
        assert int(run([program], two_exports, env=settings)) == threads, settings


def test_scalars_of_every_kind_go_by_value(tmp_path):
    scalars = [True, np.int8(-3), np.uint16(60000), np.float32(0.1), 0.3, np.int32(-7), 2**40, np.float16(1.5)]
    scalars += [np.uint8(200), np.int16(-300), *map(np.float32, range(8)), ml_dtypes.bfloat16(-2.5)]

    @lw.kernel
    def spread(y, values):
        for position, value in enumerate(values):
            y[position] = value

    y = np.zeros(len(scalars))
    spread.compile(y, tuple(scalars)).export(tmp_path)
    passed = [
        each.view(np.uint16) if "float16" in type(each).__name__ else float(each) if type(each) is np.float32 else each
        for each in scalars
    ]
    assert Program(tmp_path, [("spread", y, *passed)])() == [0]
    assert y.tolist() == list(map(float, scalars))


def test_a_derived_gradient(tmp_path, rng):
    @lw.kernel
    def loss(x, layer, labels):
        return ((x @ layer["w"] + layer["b"])[np.arange(len(x)), labels] ** 2).sum()

    x, labels, layer = rng.random((6, 5)), rng.integers(0, 3, 6), {"w": rng.random((5, 3)), "b": rng.random(3)}
    compiled = lw.value_and_grad(loss, "layer").compile(x, layer, labels)
    header, _ = compiled.export(tmp_path, "train")
    assert "double *out_0,\n    double *out_1_w,\n    double *out_1_b);" in header.read_text()
    results = np.zeros(()), np.zeros((5, 3)), np.zeros(3)
    assert Program(tmp_path, [("train", x, *layer.values(), labels, *results)])() == [0]
    value, gradients = compiled(x, layer, labels)
    for result, expected in zip(results, (value, *gradients.values()), strict=True):
        assert_same_bits(result, expected)
    slopes = 2 * (x @ layer["w"] + layer["b"]) * np.eye(3)[labels]
    np.testing.assert_allclose(results[1], x.T @ slopes)


@pytest.mark.heavy
def test_the_example_builds_with_its_own_commands(tmp_path):
    require("cc")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = (ROOT / "examples/export/bottleneck.py").read_text().split('"""')[1].partition("\n\n")[2]
    assert commands in (ROOT / "docs/export.md").read_text()
    printed = run(["bash", "-ec", commands.replace("python", sys.executable)], tmp_path)
    in_python, in_c = re.findall(r"result is (\d+)", printed)
    assert in_python == in_c != "0"
