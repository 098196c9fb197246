"""The calling convention, against a context written in Python that records what the kernel asks of it."""

import ctypes
from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p

import ml_dtypes
import numpy as np
import pytest
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr, f32, i64

from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.ir import errors
from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import ZERO, Index, lane
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from support.assembly import instructions
from support.low_level import Native, declare, lowered

Body = CFUNCTYPE(c_int, c_void_p, c_int64, c_int64)
RunParallel = CFUNCTYPE(c_int, c_void_p, Body, c_void_p, c_int64, c_int64, c_int64)
Allocate, Release = CFUNCTYPE(c_void_p, c_void_p, c_int64), CFUNCTYPE(None, c_void_p, c_void_p)


class Context(ctypes.Structure):
    _fields_ = (
        ("run_parallel", RunParallel),
        ("allocate", Allocate),
        ("release", Release),
        ("threads", c_int64),
        ("constants", c_void_p),
        ("fill", c_int64),
    )

    def __init__(self, threads=1, limit=2**20):
        self.launches, self.requests, self.live, self.limit = [], [], {}, limit
        super().__init__(RunParallel(self._run), Allocate(self._allocate), Release(self._release), threads)

    def _run(self, _, body, closure, total, threads, pieces):
        assert threads <= pieces <= total
        self.launches.append((total, threads))
        return min(body(closure, total * n // threads, total * (n + 1) // threads) for n in range(threads))

    def _allocate(self, _, size):
        self.requests.append(size)
        if not 0 < size <= self.limit:
            return None
        block = aligned(size)
        self.live[block.ctypes.data] = block
        return block.ctypes.data

    def _release(self, _, address):
        del self.live[address]


def aligned(size):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


def scratch(b, *shape, constant=False):
    return b.alloc(Array("scratch", ArrayType.dense("int64", shape), written=True, constant=constant))


def native(b, name="kernel"):
    return Native(lowered(b, targets.host(), name), targets.host())


@pytest.fixture(scope="module")
def triangles():
    """out[i] = factor * (0 + ... + i), through scratch of n by m that each thread has to itself."""
    b = Builder()
    n, m = b.size("n"), b.size("m")
    factor, out = b.scalar("factor", "int64"), declare(b, "out", "int64", n, written=True)
    shared = scratch(b, n)
    b.require(b.apply("cmpi.ne", factor, 0), "zero")
    b.require(b.apply("cmpi.sgt", factor, 0), "negative")
    factors = b.broadcast(factor, 4)
    b.iterate("i", 0, n, lambda i, _: b.store(shared, i * 8, b.index(i)))

    def row(i, _):
        own = scratch(b, n, m)
        b.iterate("j", 0, i + 1, lambda j, _: b.store(own, j * 8, b.load(shared, j * 8, i64)))
        add = lambda j, total: [b.apply("addi", total[0], b.load(own, j * 8, i64))]  # noqa: E731
        (total,) = b.iterate("j", 0, i + 1, add, [b.constant(0, i64)])
        b.store(out, i * 8, b.extract(b.apply("muli", total, factors), 3))

    b.parallel(n, n * 1000, lambda begin, end: b.iterate("i", begin, end, row) and None)
    return native(b)


@pytest.mark.parametrize(
    ("n", "threads", "launches"),
    [(0, 4, []), (23, 4, []), (24, 4, [(24, 2)]), (100, 4, [(100, 4)]), (100, 1, [])],
)
def test_only_enough_work_is_shared(triangles, n, threads, launches):
    context, out = Context(threads), np.zeros(n, np.int64)
    assert triangles(n, 1, np.int64(3), out, context=context) == 0
    np.testing.assert_array_equal(out, 3 * np.arange(n).cumsum())
    assert (context.launches, context.live) == (launches, {})
    assert len(context.requests) == 1 + (launches[0][1] if launches else n > 0)


@pytest.mark.parametrize(
    ("n", "m", "factor", "status"),
    [(5, 1, 0, 1), (5, 1, -1, 2), (2**20, 1, 1, -1), (5, 2**20, 1, -1), (100, 2**20, 1, -1), (8, 2**58, 1, -1)],
)
def test_a_failure_gives_its_status_and_frees_the_scratch(triangles, n, m, factor, status):
    context, out = Context(4), np.zeros(n, np.int64)
    assert triangles(n, m, np.int64(factor), out, context=context) == status
    assert not out.any() and not context.live


@pytest.mark.parametrize(("lengths", "requests"), [((2048, 2048), []), ((4096, 3), [32768]), ((5000, 5001), [80064])])
def test_small_scratch_is_on_the_stack_and_the_rest_is_one_block(lengths, requests):
    b = Builder()
    out = declare(b, "out", "int64", 2, written=True)
    arrays = [scratch(b, length) for length in lengths]
    for number, (array, length) in enumerate(zip(arrays, lengths)):
        b.iterate("i", 0, length, lambda i, _: b.store(array, i * 8, b.index(i + number)))  # noqa: B023
    for number, (array, length) in enumerate(zip(arrays, lengths)):
        b.store(out, Index.of(8 * number), b.load(array, Index.of(8 * length - 8), i64))
    context, result = Context(), np.zeros(2, np.int64)
    assert native(b)(result, context=context) == 0
    assert (result.tolist(), context.requests) == ([lengths[0] - 1, lengths[1]], requests)


def test_constant_scratch_is_filled_only_when_asked():
    b = Builder()
    n = b.size("n")
    w, out = declare(b, "w", "int64", 1), declare(b, "out", "int64", 1, written=True)
    kept = [scratch(b, length, constant=True) for length in (3, n)]
    b.once(lambda: [b.store(array, ZERO, b.load(w, ZERO, i64)) for array in kept] and None)
    b.store(out, ZERO, b.apply("addi", *(b.load(array, ZERO, i64) for array in kept)))
    kernel, context, result = native(b), Context(), np.zeros(1, np.int64)
    (form,) = kernel.code.forms
    assert form.nbytes.evaluate(lambda _: 9) == 64 + 128
    block = aligned(192)
    table = np.array([block.ctypes.data])
    context.constants = table.ctypes.data
    for context.fill, weight, expected in [(1, 5, 0), (0, 6, 10), (1, 7, 10), (0, 8, 14)]:
        assert (kernel(9, np.array([weight]), result, context=context), result[0]) == (0, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float32, np.float64])
def test_constants_and_scalars_keep_their_bits(dtype):
    b, name, size = Builder(), np.dtype(dtype).name, np.dtype(dtype).itemsize
    numbers = [1.5, -0.0, float("inf"), 2.0**-15]
    scalar, out = b.scalar("scalar", name), declare(b, "out", name, 5, written=True)
    for at, value in enumerate([*(b.constant(number, types.STORAGE[name]) for number in numbers), scalar]):
        b.store(out, Index.of(at * size), value)
    result = np.ones(5, dtype)
    assert native(b)(dtype(-3), result) == 0
    assert result.tobytes() == np.array([*numbers, -3], dtype).tobytes()


def doubling(file):
    b = Builder()
    x = declare(b, "x", "float32", 400_000, written=True)

    def step(i, _):
        b.location = FileLineColLoc(StringAttr(file), IntAttr(7), IntAttr(1))
        offset = (i * 4 + lane(4)) * 4
        value = b.load(x, offset, types.vector(f32, 4))
        b.store(x, offset, b.apply("addf", value, value))

    b.parallel(Index.of(100_000), Index.of(100_000), lambda begin, end: b.iterate("i", begin, end, step) and None)
    return b


@pytest.mark.parametrize("name", ["", "memcpy", "llvm.trap", 'a"\n; ret @b\\', "größe", "x" * 10_000])
def test_any_name_is_safe_as_a_symbol(name):
    x = np.ones(400_000, np.float32)
    assert native(doubling("k.py"), name)(x, context=Context(2)) == 0
    assert (x == 2).all()


@pytest.mark.parametrize("file", ["k.py", 'C:\\a"b\n\0é\udcff.py'])
def test_source_lines_change_no_instruction(file):
    target = targets.resolve("avx2")
    plain, lined = (codegen.generate(lowered(doubling(file), target), target, lines=lines) for lines in (False, True))
    assert instructions(plain.assembly) == instructions(lined.assembly)
    before_the_sum = lined.assembly.partition("vaddps")[0]
    assert before_the_sum.rpartition(".loc")[2].split()[1] == "7"


def test_an_op_of_an_earlier_stage_is_refused():
    b = Builder()
    x = declare(b, "x", "float32", 4, written=True)
    b.loop([AxisPlan("i")], [Index.of(4)], lambda axes: b.write(x, axes, b.constant(1, f32)))
    with pytest.raises(errors.InvalidValue, match=r"no code for lw\.loop"):
        codegen.generate(ModuleOp([b.kernel("kernel")]), targets.host())
