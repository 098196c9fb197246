"""Arrays and constants of int4 and uint4."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from support.primitives import heavy
from support.weights import codes_of

each_type = pytest.mark.parametrize("dtype", ["int4", *heavy("uint4")])


@each_type
@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda a: a[::-1, ::2], lambda a: a[0], lambda a: a[:0]])
def test_a_constant_has_two_in_a_byte(dtype, view, rng):
    w = view(codes_of(rng, (6, 9), dtype))
    constant = lw.constant(w)
    assert (constant.shape, constant.dtype) == (w.shape, w.dtype)
    assert constant._value.nbytes <= 0.6 * w.size
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(constant))), w, strict=True)
    kernel = lw.kernel(lambda w: (w * np.float32(2), w.copy()))
    for compiled in (kernel, kernel.compile(lw.constant(lw.spec(w.shape, dtype, strides=w.strides)))):
        for result, expected in zip(compiled(constant), kernel.function(w)):
            assert_array_equal(result, expected, strict=True)


def filled(w):
    result = np.zeros(w.shape, w.dtype)
    result[1:], result[0, 0] = w[:-1], 3
    return result


@each_type
@pytest.mark.parametrize(
    "function",
    [
        lambda w: w.astype(np.int64),
        lambda w: w.astype(np.uint8),
        lambda w: w.astype(bool),
        lambda w: w + np.int8(100),
        lambda w: w.T[::2].reshape(-1).astype("bfloat16"),
        lambda w: (w.astype(np.int32) * 3).astype(w.dtype),
        lambda w: w.astype(np.int8).astype("int4").astype(np.float32),
        lambda w: w[np.array([3, 0, 3]), 1:],
        lambda w: w.sum(axis=1, dtype=np.int32),
        filled,
    ],
)
def test_conversions_and_copies_are_numpys(dtype, function, rng):
    w = codes_of(rng, (5, 7), dtype)
    for given in (w, lw.constant(w)):
        assert_array_equal(lw.kernel(function)(given), function(w), strict=True)


def test_the_upper_half_of_a_byte_is_ignored_and_written_as_zero():
    w = np.arange(256, dtype=np.uint8).view("int4")
    for given in (w, lw.constant(w)):
        wide, copy = lw.kernel(lambda w: (w.astype(np.int8), w.copy()))(given)
        assert_array_equal(wide, w.astype(np.int8))
        assert_array_equal(copy.view(np.uint8), np.arange(256) % 16)


def test_floats_saturate():
    x = np.array([-100, -7.9, 7.9, 15.5, 1e9, np.nan], np.float32)
    signed, unsigned = lw.kernel(lambda x: (x.astype("int4"), x.astype("uint4")))(x)
    assert (signed.tolist(), unsigned.tolist()) == ([-8, -7, 7, 7, 7, 0], [0, 0, 7, 15, 15, 0])


@pytest.mark.parametrize("function", [lambda w: w + w, np.mean, np.sum, np.cumsum, lambda w: w.view(np.uint8)])
def test_arithmetic_and_views_are_refused(function):
    with pytest.raises(lw.Error, match=r"int4.*astype"):
        lw.kernel(lambda w: function(w))(np.ones(4, "int4"))


def test_a_constant_cannot_be_assigned_to():
    with pytest.raises(lw.Error, match="read-only"):
        lw.kernel(lambda w: w.fill(1))(lw.constant(np.ones(4, "int4")))


@pytest.mark.parametrize("other", [np.ones(7, "int4"), np.ones(8, "uint4"), np.ones(4, np.uint8)])
def test_compiled_code_refuses_other_constants_of_the_same_bytes(other):
    compiled = lw.kernel(lambda w: w.astype(np.int8)).compile(lw.constant(np.ones(8, "int4")))
    with pytest.raises(lw.Error, match="int4 with 8 elements"):
        compiled(lw.constant(other))


def test_its_traced_ir_reads_bytes_and_opens_again(rng):
    w = codes_of(rng, (3, 8), "int4")
    text = lw.kernel(lambda w: w.astype(np.float32)).compile(lw.constant(w)).ir()
    assert '"w" uint8[3, 4] constant' in text
    assert_array_equal(lw.from_ir(text)(lw.constant(w)), w.astype(np.float32))
