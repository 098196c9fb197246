"""After every pass, real kernels print, parse back, verify and give the same answer in the interpreter."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.stages import interpret, stage_texts


def normalized(x):
    i, j = x.axes("i j")
    e = np.exp(x[i, j] - x[i, j].max(j))
    return lw.array(e / e.sum(j), i, j)


def normalized_in_numpy(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def across_channels(x):
    n, c, h, w = x.axes("n c h w")
    r = lw.axis("r", 5)
    near = x.padded(0)[n, c + r - 2, h, w]
    return lw.array(x[n, c, h, w] * (1 + (near * near).sum(r)) ** -0.75, n, c, h, w)


def across_channels_in_numpy(x):
    squares = np.pad(x * x, ((0, 0), (2, 2), (0, 0), (0, 0)))
    return x * (1 + sum(squares[:, r : r + x.shape[1]] for r in range(5))) ** -0.75


def filtered(x, w):
    h, c = x.axes("h c")
    o, r, c = w.axes("o r c")
    return lw.array((x.padded(3)[h + r - 1, c].astype(np.int32) * w[o, r, c]).sum((r, c), dtype=np.int32), h, o)


def filtered_in_numpy(x, w):
    padded = np.pad(x, ((1, 1), (0, 0)), constant_values=3)
    return sum(padded[r : r + len(x)] @ w[:, r].T for r in range(3))


def product(a, b):
    return np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0)


def total(x):
    return np.abs(x).sum()


def transposed(x):
    return x.T.astype(np.float32) + 1


RANDOM = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def integers(*shape, dtype):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


KERNELS = {
    "rows": (normalized, normalized_in_numpy, lambda: [floats(9, 21)]),
    "columns": (normalized, normalized_in_numpy, lambda: [floats(9, 21).T]),
    "blocked window": (across_channels, across_channels_in_numpy, lambda: [lw.blocked(floats(1, 37, 2, 3), "nChw16c")]),
    "int8 window": (
        filtered,
        filtered_in_numpy,
        lambda: [integers(9, 22, dtype=np.uint8), lw.constant(integers(19, 3, 22, dtype=np.int8))],
    ),
    "product": (product, product, lambda: [floats(13, 21), floats(70, 21).T]),
    "bfloat16 product": (
        product,
        product,
        lambda: [floats(13, 21, dtype=ml_dtypes.bfloat16), floats(21, 35, dtype=ml_dtypes.bfloat16)],
    ),
    "long sum": (total, total, lambda: [floats(70_001)]),
    "transpose": (transposed, transposed, lambda: [floats(19, 37, dtype=np.float16)]),
}


# The interpreter needs no processor, so every machine checks every target.
@pytest.mark.parametrize(
    ("target", "dynamic"),
    [
        ("cooperlake", False),
        ("avx2", False),
        ("sse4.1", False),
        pytest.param("skylake-avx512", True, marks=pytest.mark.heavy),
    ],
)
@pytest.mark.parametrize("name", KERNELS)
def test_every_stage_gives_the_same_answer(name, target, dynamic):
    function, in_numpy, make_arguments = KERNELS[name]
    kernel, arguments = lw.kernel(function).options(target=target, dynamic=dynamic), make_arguments()
    expected = in_numpy(*(np.asarray(argument).astype(np.float64) for argument in arguments))
    texts = stage_texts(kernel, *arguments)
    assert {"traced", "block", "vectorize"} <= set(texts)
    for stage, text in texts.items():
        actual = np.asarray(interpret(text, kernel, *arguments))
        tolerance = 0 if actual.dtype.kind == "i" else 1e-5
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=stage)
