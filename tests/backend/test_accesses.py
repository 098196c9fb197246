"""Lowered loads and stores against NumPy's indexing, with the array next to an inaccessible page."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewise.backend import targets
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import lane
from lanewise.ir.interpreter import machine
from lanewise.ir.signature import Array
from lanewise.passes.memory.vectors.lanes import through
from support import access_patterns as patterns
from support.access_patterns import Case
from support.assembly import count, hot_loop, spills
from support.guard_pages import SIDES, guarded
from support.low_level import Native, declare, lowered

DTYPES = ("int8", "int16", "float32", "float64")
WINDOW = range(-2, 3)
# These may be stored as well, since no two lanes touch one element.
DISTINCT = {
    "shifted": patterns.contiguous(before=3),
    "reversed": patterns.reversal(),
    **{f"rows of {length}": patterns.short_rows(length) for length in (2, 3, 4, 7, 8, 19)},
    "transposed": patterns.square(16),
    "blocks of 8": patterns.blocked_window(8, (0,), pixels=3),
    "shifted blocks": patterns.blocked_window(16, (3,), pixels=2),
}
SHARED = {
    "one element": patterns.one_element(),
    "repeated": patterns.repeats(2),
    "strided window": patterns.strided_window(2, (-1, 0, 1)),
    "window of stride 3": patterns.strided_window(3, WINDOW),
    **{f"window across blocks of {block}": patterns.blocked_window(block, WINDOW) for block in (4, 8, 16, 32)},
    "wide window": patterns.blocked_window(16, (-19, -16, 1, 17, 33)),
}
# Whether these are gathered depends on the target's masks.
SPARSE = {
    **{f"every {step}": patterns.view_with_gaps(step) for step in (2, 3, 9)},
    "two of four columns": patterns.short_rows(4, (0, 2)),
    "four of forty columns": patterns.short_rows(40, (0, 1, 2, 5)),
    "rows with gaps": patterns.short_rows(6, gap=2),
    "blocks of 5": patterns.blocked_window(5, (1,)),
    "blocks of 12": patterns.blocked_window(12, (-1,)),
}
EVERY = DISTINCT | SHARED | SPARSE | {"repeated thrice": patterns.repeats(3)}


@pytest.mark.parametrize("store", [False, True], ids=["load", "store"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_run_time_tail(target, dtype, store):
    target = targets.resolve(target)
    for lanes in {target.vector_bytes // 4, target.vector_bytes // ITEMSIZE[dtype]}:
        for before in (0, 1):
            Case(patterns.contiguous(before), target, dtype, lanes, store=store).check(*range(1, 2 * lanes + 2))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_known_tail(target, dtype):
    """One kernel copies the first 1, 2, ... lanes, each between arrays of exactly that length."""
    target, b, size = targets.resolve(target), Builder(), ITEMSIZE[dtype]
    lanes = max(target.vector_bytes // size, target.vector_bytes // 4)
    at, lengths = lane(lanes).index, range(1, lanes + 1)
    pairs = [(declare(b, f"x{n}", dtype, n), declare(b, f"y{n}", dtype, n, written=True)) for n in lengths]
    for n, (x, y) in zip(lengths, pairs):
        value = b.load(x, at * size, types.vector(types.STORAGE[dtype], lanes), [n - 1 - at])
        b.store(y, at * size, value, [n - 1 - at])
    native = Native(lowered(b, target), target)
    for side in SIDES:
        arrays = [guarded((np.arange(1, n + 1) * on).astype(dtype), side) for n in lengths for on in (1, 0)]
        assert native(*arrays) == 0
        assert all(y.tolist() == list(range(1, n + 1)) for n, y in zip(lengths, arrays[1::2]))


@pytest.mark.parametrize("name", DISTINCT | SHARED)
def test_no_gather_is_left(target, name):
    target = targets.resolve(target)
    lanes = target.vector_bytes // 4
    for store, extent in [(False, None), (False, 2 * lanes + 3), (True, 2 * lanes + 3)][: 2 + (name in DISTINCT)]:
        case = Case(EVERY[name], target, "float32", lanes, extent, store)
        assert not case.gathers
        case.check(*([extent] if extent else (1, lanes - 1, lanes, 2 * lanes + 1, 37)))


@pytest.mark.parametrize("name", SPARSE)
def test_gaps_are_never_touched(target, name):
    target = targets.resolve(target)
    for dtype, store in [("float32", False), ("int16", True)]:
        Case(SPARSE[name], target, dtype, target.vector_bytes // 4, store=store).check(1, 5, 16, 35)


def test_a_block_edge_that_moves_at_run_time_needs_no_gather():
    assert not Case(patterns.blocked_window(5, WINDOW), targets.resolve("avx512"), "float32", 16).gathers


@settings(max_examples=40)
@given(data=st.data())
@pytest.mark.parametrize("name", ["avx512", "skylake-avx512", "avx2", "sse4.1"])
def test_any_pattern_type_and_width(name, data):
    target, pattern = targets.resolve(name), data.draw(st.sampled_from(sorted(EVERY)))
    dtype = data.draw(st.sampled_from(DTYPES))
    lanes = data.draw(st.sampled_from([target.vector_bytes // 4, target.vector_bytes // ITEMSIZE[dtype], 2]))
    store = pattern in DISTINCT | SPARSE and data.draw(st.booleans())
    # In a kernel that is left with no store, the interpreter would zero the padding itself.
    extent = data.draw(st.none() | st.integers(4 if store else 1, 3 * lanes))
    Case(EVERY[pattern], target, dtype, lanes, extent, store).check(extent or data.draw(st.integers(1, 3 * lanes)))


def scattered_lanes(rng, lanes, span):
    """Each lane's byte offset, as stretches that stand still, step or jump, and the lanes that take part."""
    size, start, offsets = span // (6 * lanes), int(rng.integers(span // 2)), []
    for stretch in np.array_split(range(lanes), rng.integers(1, 4)):
        step = int(rng.choice([0, 0, 1, -1, 2, 3])) * size
        offsets += [start + step * n for n in range(len(stretch))]
        start = int(rng.choice([offsets[0] + 17, offsets[-1] + 5 * size, span // 2, rng.integers(span)]))
    first, last = sorted(rng.integers(lanes, size=2)) if rng.random() < 0.5 else (0, lanes - 1)
    return np.clip(offsets, 0, span - size), range(first, last + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_siblings_whose_lanes_lie_anywhere(target, dtype):
    """The offsets are in bytes and need not be aligned, as when a dot product reads pairs of an odd-sized group."""
    target, size = targets.resolve(target), ITEMSIZE[dtype]
    for seed in range(12):
        rng, b = np.random.default_rng(seed), Builder()
        lanes = target.vector_bytes // int(rng.choice([4, size]))
        at, span, siblings = lane(lanes).index, 6 * lanes * size, int(rng.integers(2, 7))
        x, out = declare(b, "x", "uint8", span), declare(b, "out", dtype, siblings, lanes, written=True)
        memory, expected = rng.integers(1, 100, span, np.uint8), np.zeros((siblings, lanes, size), np.uint8)
        offsets = None
        for row in range(siblings):
            fresh, active = scattered_lanes(rng, lanes, span)
            offsets = fresh if offsets is None or rng.random() < 0.5 else np.full(lanes, offsets[-1])
            offset = through(dict(enumerate(offsets.tolist())), {}, lanes)
            guards = (at - active[0], active[-1] - at)
            b.store(
                out, (at + row * lanes) * size, b.load(x, offset, types.vector(types.STORAGE[dtype], lanes), guards)
            )
            expected[row, active] = memory[offsets[active, None] + np.arange(size)]
        module = lowered(b, target)
        native, results = Native(module, target), np.ones((3, siblings, lanes), dtype)
        for side, result in zip(SIDES, results):
            assert native(guarded(memory, side), result) == 0
        machine.run(module, [memory, results[-1]])
        assert all(result.tobytes() == expected.tobytes() for result in results), f"seed {seed}"


@pytest.mark.parametrize(
    ("name", "dtype", "lanes"),
    [("avx512", dtype, 16) for dtype in DTYPES[:3]]
    + [("avx512", "float64", 8), ("avx2", "float32", 8), ("avx2", "int16", 8), ("sse4.1", "float32", 4)],
)
def test_a_transposition_takes_n_log_n_shuffles(name, dtype, lanes):
    loop = hot_loop(Case(patterns.square(lanes), targets.resolve(name), dtype, lanes, 16 * lanes).assembly)
    assert count(loop, "unpck|shuf|perm|insert|movlh|movhl") == lanes * (lanes.bit_length() - 1)
    assert not spills(loop)


def test_a_window_across_blocks_is_three_loads_and_lane_shifts():
    loop = hot_loop(Case(patterns.blocked_window(16, WINDOW), targets.resolve("avx512"), "float32", 16, 256).assembly)
    assert (count(loop, r"^vmov\w+ zmm\d.*ptr"), count(loop, "valign"), count(loop, "perm")) == (3, 4, 0)


def test_a_function_of_a_window_is_applied_before_the_shifts(target):
    target, b, channels = targets.resolve(target), Builder(), 75
    lanes, layout = target.vector_bytes // 4, ArrayType.dense("float32", (channels, 2), block_sizes=[(0, 16)])
    x, out = b.declare(Array("x", layout)), declare(b, "out", "float32", 80, written=True)

    def step(i, _):
        c, value_type = i * lanes + lane(lanes), types.vector(types.STORAGE["float32"], lanes)
        total = b.constant(0, value_type)
        for at in (c + shift for shift in range(-3, 4)):
            near = b.load(x, layout.offset((at, i * 0)), value_type, (at, channels - 1 - at))
            total = b.apply("addf", total, b.apply("sqrt", b.apply("addf", near, 1.0)))
        b.store(out, c * 4, total)

    b.iterate("i", 0, 80 // lanes, step)
    native = Native(lowered(b, target), target)
    logical, result = np.arange(80.0), np.empty(80, np.float32)
    data = np.where(logical < channels, logical, np.nan).astype(np.float32).reshape(5, 1, 16).repeat(2, axis=1)
    assert native(data, result) == 0
    roots = np.sqrt(np.pad(logical[:channels], (3, 8)) + 1)
    np.testing.assert_allclose(result, np.convolve(roots, np.ones(7), "valid"), rtol=1e-6)
    assert count(native.code.assembly, "sqrt") == 3


def test_siblings_do_not_cross_a_write_to_their_array(target):
    target, b = targets.resolve(target), Builder()
    x = declare(b, "x", "int32", 8, written=True)
    even, value_type = lane(4).index * 8, types.vector(types.STORAGE["int32"], 4)
    b.store(x, even + 4, b.apply("addi", b.load(x, even, value_type), 10))
    b.store(x, even, b.apply("muli", b.load(x, even + 4, value_type), 2))
    b.store(x, even, b.constant(-1, value_type), [0 - lane(4).index])
    data = np.arange(8, dtype=np.int32)
    assert Native(lowered(b, target), target)(data) == 0
    assert data.tolist() == [-1, 10, 24, 12, 28, 14, 32, 16]


@pytest.mark.parametrize("lanes", [2, 8, 16, 32])
@pytest.mark.parametrize("narrow", ["int8", "int16", "int32"])
def test_a_narrowing_store_writes_only_its_lanes(target, narrow, lanes):
    target, b, size = targets.resolve(target), Builder(), ITEMSIZE[narrow]
    wide, at = "int64" if narrow == "int32" else "int32", lane(lanes).index
    spans = [(0, 0), (1, 1), (lanes - 1, lanes - 1), (0, lanes // 2)]
    x, out = declare(b, "x", wide, lanes), declare(b, "out", narrow, len(spans), 2 * lanes, written=True)
    loaded = b.load(x, at * ITEMSIZE[wide], types.vector(types.STORAGE[wide], lanes))
    expected = np.full((len(spans), 2 * lanes), -1, narrow)
    for row, (first, last) in enumerate(spans):
        value = b.apply("trunci", b.apply("addi", loaded, row + 1), to=types.STORAGE[narrow])
        b.store(out, (at + 2 * lanes * row) * size, value, (at - first, last - at))
        expected[row, first : last + 1] = np.arange(first, last + 1) + row + 1
    result = np.full_like(expected, -1)
    assert Native(lowered(b, target), target)(np.arange(lanes, dtype=wide), result) == 0
    np.testing.assert_array_equal(result, expected)
