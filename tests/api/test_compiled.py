import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

X = np.arange(24, dtype=np.float32).reshape(4, 6)


@lw.kernel
def scaled(x, bias, scale=2.0, *, power=1):
    i, j = x.axes("i j")
    y = x[i, j] ** power * scale
    return lw.array(y if bias is None else y + bias[j], i, j)


@pytest.fixture(scope="module")
def compiled():
    return scaled.compile(lw.spec((4, 6), np.float32), X[0], power=2)


def test_it_is_called_without_its_compile_time_parameters(compiled):
    assert str(inspect.signature(compiled)) == "(x, bias, scale=2.0, *, power=2)"
    before = lw.cache_info().compiles
    for _ in range(2):
        assert_array_equal(compiled(X, X[1]), 2 * X**2 + X[1])
        assert_array_equal(compiled(X, scale=3, bias=X[1], power=2), 3 * X**2 + X[1])
    assert lw.cache_info().compiles == before


def test_a_none_may_be_passed_or_left_out():
    compiled = scaled.compile(X, None, 1.0)
    for _ in range(2):
        for result in (compiled(X, None, 3.0), compiled(X, 3.0), compiled(X, scale=3.0)):
            assert_array_equal(result, 3 * X)
    with pytest.raises(TypeError, match="'bias' is given"):
        compiled(X, X[0], 3.0)


def test_out_may_stand_for_the_result_even_in_place(compiled):
    for _ in range(2):
        out, x = np.zeros_like(X), X.copy()
        assert compiled(X, X[1], out=out) is out
        assert compiled(x, x[1], out=x) is x
        assert_array_equal([out, x], [2 * X**2 + X[1]] * 2)


def test_overlap_that_it_was_not_compiled_for_gives_numpys_answer():
    compiled = scaled.compile(X, X[0], out=np.zeros_like(X))
    for _ in range(2):
        x = X.copy()
        assert_array_equal(compiled(x, x[0], out=x), 2 * X + X[0])


@pytest.mark.parametrize(
    ("args", "kwargs", "text"),
    [
        ((X[:3], X[0]), {}, r"'x' has the shape \(3, 6\)"),
        ((X[0], X[0]), {}, r"'x' has the shape \(6,\)"),
        ((X.astype(np.float64), X[0]), {}, "'x' has the type float64"),
        ((X[::-1], X[0]), {}, "'x' has the strides"),
        ((1.0, X[0]), {}, "'x' is a scalar"),
        ((X, None), {}, "'bias' is missing or None"),
        ((X, X[0], X[0]), {}, "'scale' is an array"),
        ((X, X[0], np.int8(1)), {}, "'scale' is of type int8"),
        ((X, X[0]), {"power": 3}, "compiled with power=2"),
        ((X, X[0]), {"out": np.zeros((4, 6))}, "'out' has the type float64"),
        ((X, X[0]), {"out": (X.copy(), X.copy())}, "`out` gives 2"),
    ],
)
def test_it_refuses_other_arguments(compiled, args, kwargs, text):
    compiled(X, X[0])
    with pytest.raises(lw.Error, match=text):
        compiled(*args, **kwargs)


def test_dynamic_axes_take_any_extent_that_agrees():
    compiled = scaled.options(dynamic="j").compile(X, X[0])
    for width in (6, 1, 0, 37, 6):
        x = np.ones((4, width), np.float32)
        assert_array_equal(compiled(x, x[0]), 3 * x)
    with pytest.raises(lw.Error, match="bias"):
        compiled(X, X[0, :5])


def test_every_stage_can_be_read(compiled):
    assert {"block", "vectorize", "mask-tails", "unroll"} <= set(compiled.stages)
    assert "lw.loop" in compiled.ir() and "lw.loop" not in compiled.ir(after="block")
    assert "define " in compiled.llvm() and "ret" in compiled.asm()
    with pytest.raises(lw.Error, match="did you mean 'vectorize'"):
        compiled.ir(after="vectorise")


def test_a_printed_schedule_gives_the_same_code(compiled):
    again = scaled.options(schedule=eval(repr(compiled.schedule))).compile(X, X[0], power=2)
    assert again.asm() == compiled.asm()


def test_a_target_that_the_host_lacks_can_be_read_but_not_called():
    other = scaled.options(target="avx2" if "aarch64" in scaled.compile(X, None).target.triple else "aarch64")
    compiled, out = other.compile(X, None), np.zeros_like(X)
    assert "mul" in compiled.asm()
    for function in (other, compiled):
        with pytest.raises(lw.Error, match="not called"):
            function(X, None, out=out)
    assert not out.any()


def test_saved_ir_is_called_like_the_kernel(compiled):
    loaded = lw.from_ir(compiled.ir())
    for _ in range(2):
        assert_allclose(loaded(X, X[1], scale=3.0), 3 * X**2 + X[1])
    with pytest.raises(lw.Error, match="'x' has the shape"):
        loaded(X[:2], X[1], 3.0)


def test_saved_ir_keeps_dynamic_sizes_and_outputs():
    both = lw.kernel(lambda x: (x + 1, x.sum(0))).options(dynamic=True)
    loaded = lw.from_ir(both.compile(X, out=(np.zeros_like(X), np.zeros(6, np.float32))).ir())
    for x in (X, X, X[1:3]):
        outs = np.zeros_like(x), np.zeros(6, np.float32)
        assert all(a is b for a, b in zip(loaded(x, out=outs), outs, strict=True))
        assert_array_equal(outs[0], x + 1)
        assert_array_equal(outs[1], x.sum(0))


def test_saved_ir_reads_an_overlapping_input_as_it_was():
    x = np.arange(100)
    loaded = lw.from_ir(lw.kernel(lambda x: x + 1).compile(x[:-1], out=x[1:].copy()).ir())
    loaded(x[:-1], out=x[1:])
    assert_array_equal(x, np.arange(100))


@pytest.mark.parametrize("text", [None, b"", "", "lw.kernel {"])
def test_from_ir_refuses_what_is_not_ir(text):
    with pytest.raises(lw.Error):
        lw.from_ir(text)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (((2, -1), np.float32), {}),
        (((2.5,), np.float32), {}),
        (((2,), complex), {}),
        (((2,), "nonsense"), {}),
        (((2**40, 2**40), np.float32), {}),
        (((2, 2), np.float32), {"strides": (4,)}),
        (((2, 2), np.float32), {"layout": "nChw16c"}),
    ],
)
def test_a_bad_spec_is_refused(args, kwargs):
    with pytest.raises(lw.Error):
        lw.spec(*args, **kwargs)
