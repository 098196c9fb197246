"""Embeddings and rotary positions."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random
from lanewise.primitives import embedding, rope
from support.guard_pages import guarded
from support.primitives import CPU_TARGETS, assert_close, on, sampled

TYPES = ("float32", "float32", "float64", "bfloat16", "float16")


@pytest.mark.parametrize(
    "target, shape, index_type, columns, dtype",
    sampled(CPU_TARGETS, ((), (7,), (3, 5), (0,)), ("int64", "int32", "uint8"), (1, 19, 64), TYPES, quick=6, heavy=12),
)
def test_embedding(target, shape, index_type, columns, dtype, rng):
    table, indices = guarded(random((50, columns), dtype)), guarded(rng.integers(0, 50, shape).astype(index_type))
    np.testing.assert_array_equal(on(target, embedding)(indices, table), table[indices], strict=True)


def test_embedding_of_one_number_in_a_constant():
    table = random((50, 19))
    np.testing.assert_array_equal(embedding(49, lw.constant(table)), table[49])
    with pytest.raises(IndexError, match="indices must not be negative"):
        embedding(-1, table)


@pytest.mark.parametrize("index, message", [(-1, "indices must not be negative"), (5, "index 5 .*table")])
def test_an_index_outside_the_table_writes_nothing(index, message):
    out = np.zeros((3, 4), np.float32)
    with pytest.raises(IndexError, match=message) as raised:
        embedding(np.array([0, 4, index]), np.ones((5, 4), np.float32), out=out)
    assert isinstance(raised.value, lw.Error) and not out.any()


def rotated(x, cos, sin, interleaved):
    """As a product of complex numbers."""
    x, cos, sin = (array.astype(np.float64) for array in (x, cos, sin))
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    z = (a + 1j * b) * (cos + 1j * sin)
    return np.stack([z.real, z.imag], -1 if interleaved else -2).reshape(x.shape)


@pytest.mark.parametrize(
    "target, d, dtype, interleaved, for_each_element",
    sampled(CPU_TARGETS, (2, 38, 64), TYPES, (False, True), (False, False, True), quick=8, heavy=20),
)
def test_rope(target, d, dtype, interleaved, for_each_element):
    x, angles = guarded(random((2, 5, 3, d), dtype).swapaxes(1, 2)), random((5, d // 2), seed=1)
    cos, sin = np.cos(angles), np.sin(angles)
    tables = (
        [np.repeat(t, 2, -1) if interleaved else np.tile(t, 2) for t in (cos, sin)] if for_each_element else (cos, sin)
    )
    result = on(target, rope)(x, *map(guarded, tables), interleaved=interleaved)
    assert result.dtype == x.dtype
    assert_close(result, rotated(x, cos, sin, interleaved))


def test_rope_of_part_of_a_row_in_place():
    x, cos, sin = random((5, 3, 24)), random((5, 1, 8), seed=1), random((5, 1, 8), seed=2)
    expected = np.concatenate([rotated(x[..., :16], cos, sin, False), x[..., 16:]], -1)
    rope(x[..., :16], cos, sin, out=x[..., :16])
    assert_close(x, expected)


def test_one_compiled_rope_serves_every_length():
    compiled = rope.options(dynamic=True).compile(random((3, 5, 16)), random((5, 8)), random((5, 8)))
    x, cos, sin = random((2, 9, 16)), random((9, 8), seed=1), random((9, 8), seed=2)
    assert_close(compiled(x, cos, sin), rotated(x, cos, sin, False))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    "message, call",
    [
        ("indices must be integers, not float32", lambda: embedding(ones(3), ones(5, 4))),
        ("indices must be integers, not bool", lambda: embedding(ones(5, dtype=bool), ones(5, 4))),
        ("indices must be integers, not None", lambda: embedding(None, ones(5, 4))),
        (r"table must have the dimensions \(rows, columns\)", lambda: embedding(ones(3, dtype=int), ones(5))),
        ("x has rows of 7", lambda: rope(ones(5, 7), ones(5, 3), ones(5, 3))),
        ("x must be float32", lambda: rope(ones(5, 8, dtype=int), ones(5, 4), ones(5, 4))),
        ("cos has shape .* 4 pairs", lambda: rope(ones(5, 8), ones(5, 1), ones(5, 4))),
        ("sin has shape .* broadcast", lambda: rope(ones(5, 8), ones(5, 4), ones(6, 4))),
        ("sin has shape .* broadcast", lambda: rope(ones(5, 8), ones(5, 8), ones(2, 5, 8))),
        ("cos must have at least one dimension", lambda: rope(ones(5, 8), ones(), ones(5, 4))),
    ],
)
def test_a_mistake_names_the_argument(message, call):
    with pytest.raises(lw.Error, match=message):
        call()
