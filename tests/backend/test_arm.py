"""Products on Arm: the instruction that each type gets, its exact result, and the speed of its loop by `llvm-mca`.

On an Arm host the code runs. Elsewhere its last stage is interpreted.
"""

import re
import shutil
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import matmul, qconv2d
from support.assembly import count, hot_loop
from support.stages import interpret
from support.targets import is_runnable

PRODUCTS = r"^(fmla|[su]{1,2}dot|bfdot|\w+mmla) "


def run(kernel, name, *args, **kwargs):
    kernel = kernel.options(target=name)
    if is_runnable(name):
        return kernel(*args, **kwargs)
    return interpret(kernel.compile(*args, **kwargs).ir("lower-gathers"), kernel, *args, **kwargs)


def full_range(rng, shape, dtype):
    if dtype == "bfloat16":
        return rng.integers(-3, 4, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.choice([limits.min, limits.max, *rng.integers(limits.min, limits.max, 6)], shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "left", "right", "rows", "mnemonic"),
    [
        ("neoverse-n1", "uint8", "int8", 9, "sdot"),
        ("neoverse-n1", "int8", "uint8", 9, "udot"),
        ("apple-m1", "int8", "int8", 9, "sdot"),
        ("neoverse-v1", "uint8", "int8", 1, "(us|su)dot"),
        ("neoverse-v1", "uint8", "uint8", 1, "udot"),
        ("neoverse-v1", "bfloat16", "bfloat16", 1, "bfdot"),
        ("neoverse-v1", "uint8", "int8", 9, "usmmla"),
        ("neoverse-v1", "int8", "uint8", 12, "usmmla"),
        ("neoverse-v2", "int8", "int8", 11, "smmla"),
        ("neoverse-n2", "uint8", "uint8", 8, "ummla"),
        ("neoverse-v2", "bfloat16", "bfloat16", 9, "bfmmla"),
    ],
)
def test_a_ragged_product_is_exact_and_uses_its_instruction(name, left, right, rows, mnemonic, rng):
    a, b = full_range(rng, (rows, 29), left), full_range(rng, (29, 18), right)
    found = run(matmul, name, a, lw.constant(b))
    np.testing.assert_array_equal(found.astype(np.float64), a.astype(np.float64) @ b.astype(np.float64))
    compiled = matmul.options(target=name).compile(a, lw.constant(b))
    assert count(compiled.asm(), rf"^{mnemonic} ") and "misses" not in compiled.explain()


@pytest.mark.parametrize(("name", "mnemonic"), [("neoverse-n1", "sdot"), ("neoverse-v1", "usmmla")])
@pytest.mark.parametrize("groups", [1, 12])
def test_a_padded_convolution_with_a_zero_point_is_exact(name, mnemonic, groups, rng):
    x = full_range(rng, (1, 2, 4, 12), "uint8").transpose(0, 3, 1, 2)
    w, bias = full_range(rng, (12, 12 // groups, 3, 3), "int8"), np.zeros(12, np.float32)
    arguments, options = (x, lw.constant(w), bias, 1.0, 1.0), {"padding": 1, "groups": groups, "src_zero_point": 7}
    padded = np.pad(x.astype(np.int64) - 7, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw" if groups == 1 else "nohwrs,ocrs->nohw", windows, w)
    np.testing.assert_array_equal(run(qconv2d, name, *arguments, **options), expected)
    assembly = qconv2d.options(target=name).compile(*arguments, **options).asm()
    assert count(assembly, mnemonic if groups == 1 else "dot ")


def test_float16_converts_in_one_instruction_each_way(rng):
    kernel, x = lw.kernel(lambda x: x * x), rng.normal(size=37).astype(np.float16)
    np.testing.assert_array_equal(run(kernel, "aarch64", x), x * x)
    loop = hot_loop(kernel.options(target="aarch64").compile(lw.spec([4096], np.float16)).asm(), "fmul")
    assert count(loop, "fcvtl") == count(loop, "fmul") == count(loop, "fcvtn") > 0


def cycles_of(loop, cpu):
    text = "\n".join(line for line in loop if not line.startswith("b."))
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=200"]
    report = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / 200


def models_neoverse():
    """Before LLVM 17, it took the Cortex-A57's pipes for these cores."""
    command = ["llvm-mca", "--version"]
    version = shutil.which("llvm-mca") and re.search(r"version (\d+)", subprocess.check_output(command, text=True))
    return bool(version) and int(version[1]) >= 17


@pytest.mark.parametrize("shape", [(512, 512, 512), (128, 768, 3072)], ids=str)
@pytest.mark.parametrize(("name", "pipes"), [("neoverse-n1", 2), ("neoverse-v1", 4)])
@pytest.mark.parametrize(("left", "right"), [("float32", "float32"), ("uint8", "int8")])
def test_a_product_keeps_the_vector_pipes_busy(name, pipes, left, right, shape):
    a, b = np.zeros(shape[:2], left), lw.constant(np.zeros(shape[1:], right))
    loop = hot_loop(matmul.options(target=name).compile(a, b).asm(), PRODUCTS)
    assert count(loop, PRODUCTS) >= 24 and not count(loop, r"\[sp\b")
    if not models_neoverse():
        pytest.skip("needs llvm-mca 17 or later")
    assert count(loop, PRODUCTS) / pipes / cycles_of(loop, name) >= 0.85
