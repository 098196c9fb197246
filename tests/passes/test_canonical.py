"""The canonical form: exact on random formulas, and one form for equal spellings."""

import random
import re
from functools import reduce

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random as random_array
from benchmarks.problems.everyday.spellings import FORMULAS, spelled
from lanewise.backend import targets
from lanewise.ir.text import to_text
from lanewise.passes import pipeline
from support.assembly import count, hot_loop
from support.stages import interpret, traced

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
CONSTANTS = [0, 1, -1, 2, -2, 3, 8, 127, 128, -128, 255, 256, 32767, -32768, 2**31]


def after(stage, function, *arguments, schedule=None):
    module = traced(function if isinstance(function, lw.Kernel) else lw.kernel(function), *arguments)
    pipeline.run(module, targets.resolve("x86-64-v3"), schedule and lw.schedule.Schedule(schedule), until=stage)
    return to_text(module)


def integer_term(rng, dtype, depth):
    """Source text of this type, over the bytes `a` and `b`, the column `z` and the scalar `s`."""

    def constant():
        return f"np.{dtype}({np.array(rng.choice(CONSTANTS)).astype(dtype)})"

    def invariant():
        return rng.choice([constant(), constant(), f"z.astype('{dtype}')", f"s.astype('{dtype}')"])

    if not depth:
        return f"{rng.choice('ab')}.astype('{dtype}')"
    x, y, z = integer_term(rng, dtype, depth - 1), integer_term(rng, dtype, rng.randrange(depth)), invariant()
    other = integer_term(rng, rng.choice([*INTEGERS, "int16", "int32"]), depth - 1)
    sign, order = rng.choice("+-*"), rng.choice(["<", "<=", ">", ">="])
    forms = [f"{x} {sign} {z}", f"{z} {sign} {x}", f"{x} * {y}", f"{other}.astype('{dtype}')"] * 3
    forms += [f"{x} {sign} {y}", f"-{x}", f"{x} ** 2", f"{x} * {y} {sign} {y} * {z}", f"{x} {rng.choice('&|^')} {z}"]
    forms += [f"{x} {rng.choice(['<<', '>>', '//', '%'])} {rng.choice([1, 2, 4, 7, 9, 16, 64])}"] * 2
    forms += [f"np.where({x} {order} {w}, {', '.join(rng.sample([x, w], 2))})" for w in (y, z)]
    forms += [f"np.where({x} {order} 0, {', '.join(rng.sample([x, '-' + x], 2))})"]
    return f"({rng.choice(forms)})"


def integer_formula(rng):
    dtype, total, last = (rng.choice([*INTEGERS, "int16", "int32", "int32", "int64"]) for _ in range(3))
    term = f"({integer_term(rng, dtype, rng.randrange(4))} * {integer_term(rng, dtype, rng.randrange(3))})"
    term = rng.choice([term, integer_term(rng, dtype, 3)])
    sums = ["", ".sum((1, 2))", f".sum((1, 2), dtype='{total}')", f".sum(2, dtype='{total}').sum(1)", ".max(2).max(1)"]
    return f"({term}{rng.choice(sums)}{rng.choice(['', '', ' // 9', ' >> 3'])}).astype('{last}')"


def float_term(rng, depth):
    if not depth:
        return rng.choice("abz")
    x, y = float_term(rng, depth - 1), float_term(rng, rng.randrange(depth))
    number, sign = rng.choice(["0.0", "-0.0", "1", "-1", "-1", "4", "-0.5"]), rng.choice("+-*")
    forms = [f"-{x}", f"-{x} * {y}", f"{x} {sign} {y}", f"{x} {sign} {number}", f"{number} {sign} {x}"]
    return f"({rng.choice([*forms, f'{x} / {number}', f'np.where({x} > {y}, {x}, {y})'])})"


def assert_exact(formulas, *arguments):
    for formula in formulas:
        function = eval(f"lambda a, b, z, s: {formula}", {"np": np})
        with np.errstate(all="ignore"):
            expected = function(*arguments)
        kernel = lw.kernel(function)
        result = interpret(after("canonicalize", kernel, *arguments), kernel, *arguments)
        np.testing.assert_array_equal(result, expected, formula, strict=True)
        np.testing.assert_array_equal(*(np.signbit(x[x == x]) for x in (result, expected)), formula)


@pytest.mark.parametrize("seed", range(4))
def test_random_integer_formulas_match_numpy(seed):
    rng = random.Random(seed)
    a, b = random_array((6, 2, 3), np.uint8, seed), random_array((6, 2, 3), np.int8, seed + 1)
    a[:4], b[:4] = np.reshape([0, 0, 255, 255], (4, 1, 1)), np.reshape([-128, 127, -128, 127], (4, 1, 1))
    z, s = random_array((6, 1, 1), INTEGERS[seed % 4], seed), np.int32(rng.choice([-(2**31), 77, -3]))
    assert_exact([integer_formula(rng) for _ in range(40)], a, b, z, s)


@pytest.mark.parametrize("seed", range(2))
def test_random_float_formulas_keep_numpys_bits(seed):
    """The sums have two terms, so their order cannot matter."""
    rng, values = random.Random(seed), np.array([0.0, -0.0, 0.0, -0.0, 1, -1, 0.1, 1e-45, 3e38, np.inf, np.nan], "f4")
    a, b, z = np.random.default_rng(seed).choice(values, (3, 64, 2))
    formulas = [f"({float_term(rng, 3)} * {float_term(rng, 1)}){rng.choice(['', '.sum(-1)'])}" for _ in range(30)]
    assert_exact(formulas, a, b, z[:, :1], 0)


@pytest.mark.parametrize("length", [33025, 33026])
def test_a_sum_is_narrowed_only_as_far_as_it_fits(target, length):
    def squares(x):
        return (x.astype(np.int64) * x).sum()

    x = np.full(length, 255, np.uint8)
    assert lw.kernel(squares).options(target=target)(x) == squares(x)
    assert (f"< {length} : i32" in after("canonicalize", squares, x)) == (squares(x) < 2**31)


def arithmetic(text):
    """Each op with its type, and each constant, in no order."""
    return sorted(re.sub(r"%.* :", "", line.partition(" = ")[2]) for line in text.splitlines()[1:])


@pytest.mark.parametrize(
    "spellings",
    [
        ["x - 128", "x + -128", "-128 + x", "-(128 - x)", "(x - 100) - 28", "1 - (129 - x)"],
        ["-x", "0 - x", "x * -1", "-(-(-x))"],
        ["x - y", "x + -y", "-y + x", "x + y * -1"],
        ["x * 8", "x << 3", "2 * x * 4", "-(x * -8)"],
        ["x >> 3", "x // 8"],
        ["x & 7", "x % 8", "15 & x & 7"],
        ["x * x", "x ** 2", "x.astype(np.int64).astype(np.int32) * x"],
        ["np.maximum(x, 0)", "np.where(x > 0, x, 0)", "np.where(x <= 0, 0, x)", "np.maximum(0, x)"],
        ["abs(x)", "np.where(x < 0, -x, x)", "np.where(x >= 0, x, 0 - x)"],
        ["(x * y).sum(dtype='i4') * 3", "(3 * x * y).sum(dtype='i4')", "(-x * (y * -3)).sum().astype('i4')"],
        ["((x - 2) * y).sum(dtype='i4')", "(x * y - 2 * y).sum(dtype='i4')", "-((2 - x) * y).sum(dtype='i4')"],
        ["x.sum(dtype='i4')", "x.sum(1, dtype='i4').sum(dtype='i4')"],
    ],
    ids=lambda spellings: spellings[0],
)
def test_equal_spellings_have_one_form(spellings):
    x = lw.spec((5, 7), np.int32)
    first, *others = (arithmetic(after("canonicalize", eval(f"lambda x, y: {each}"), x, x)) for each in spellings)
    assert others == [first] * len(others)


@pytest.mark.parametrize(
    "formula, dtype, window",
    [
        ("sum(x[r : r + 5, s : s + 35] for r in range(3) for s in range(3))", "int16", "%tap0 < 3, %tap1 < 3"),
        ("x[2:] + 7 + x[:-2] + x[1:-1] * 2 + x[1:-1]", "uint8", "%tap0 < 3 :"),
        ("np.maximum(np.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])", "float32", "%tap1 < 3 :"),
        ("reduce(lambda p, q: np.where(p > q, p, q), [x[r : r + 3] for r in range(5)])", "int8", "%tap0 < 5 :"),
        ("x[2:] + x[:-2] + x[1:-1]", "float32", None),
        ("x[3:] + x[:-3] + x[1:-2]", "int32", None),
        ("x[2:] + x[:-2] + x[2:]", "int32", None),
        ("x[:6:3] + x[1::3] + x[2::3]", "int32", None),
    ],
)
def test_shifted_slices_become_a_window_where_their_order_is_free(target, formula, dtype, window):
    function, x = eval(f"lambda x: {formula}", {"np": np, "reduce": reduce}), random_array((7, 37), dtype)
    compiled = lw.kernel(function).options(target=target).compile(x)
    np.testing.assert_array_equal(compiled(x), function(x), strict=True)
    assert (window in compiled.ir("canonicalize")) if window else ("lw.reduce" not in compiled.ir("canonicalize"))


def test_shifted_reads_of_a_padded_array_become_a_window(target):
    def box(x):
        h, w = x.axes("h w")
        return lw.array(sum(x.padded(0)[h + r, w + s] for r in (-1, 0, 1) for s in (-1, 0)), h, w)

    x = random_array((7, 37), np.int32)
    compiled, padded = lw.kernel(box).options(target=target).compile(x), np.pad(x, 1)
    np.testing.assert_array_equal(compiled(x), sum(padded[r : r + 7, s : s + 37] for r in range(3) for s in range(2)))
    assert "%tap0 < 3, %tap1 < 2" in compiled.ir("canonicalize")


@pytest.mark.parametrize(
    "spelling, fill",
    [
        ("np.where((i >= 0) & (i < 9), x.padded(0)[i], 3)", 3),
        ("np.where((i < 0) | (i > 8), 3, x.padded(7)[i])", 3),
        ("np.where(~((i >= 0) & (i < 9)), 200, x.padded(0)[i].astype('i4'))", 200),
    ],
)
def test_padding_by_np_where_is_padding(spelling, fill):
    def shifted(spelling):
        def function(x):
            h = lw.axis("h", 13)
            return lw.array(element(x, h - 2).astype("i4"), h)

        element = eval(f"lambda x, i: {spelling}")
        return lw.kernel(function)

    x, kernel = random_array((9,), np.uint8), shifted(spelling)
    text = after("canonicalize", kernel, x)
    np.testing.assert_array_equal(interpret(text, kernel, x), np.pad(x, 2, constant_values=fill))
    assert arithmetic(text) == arithmetic(after("canonicalize", shifted(f"x.padded({fill})[i]"), x))


def test_a_schedule_may_name_the_loops_of_the_kernel_as_written(target):
    """Joined, these sums run over `i*j` and are split into other parts."""

    def columns(x):
        return x.sum(0).sum(0)

    x = random_array((64, 50, 40), np.uint8)
    for axis, reductions in (("j/8", 2), ("i*j/512", 1)):
        compiled = lw.kernel(columns).options(target=target, schedule=[lw.schedule.unroll(axis, 2)]).compile(x)
        np.testing.assert_array_equal(compiled(x), columns(x), strict=True)
        assert compiled.ir("canonicalize").count("lw.reduce") == reductions
    with pytest.raises(lw.Error, match="'i\\*j/512'"):
        lw.kernel(columns).options(target=target, schedule=[lw.schedule.unroll("row", 2)]).compile(x)


def test_slices_stay_slices_under_a_schedule_that_knows_no_window():
    kernel, x = lw.kernel(lambda x: x[2:] + x[1:-1] + x[:-2]), lw.spec((9, 64), np.int32)
    automatic = kernel.compile(x)
    assert kernel.options(schedule=automatic.schedule).compile(x).asm() == automatic.asm()
    assert "lw.reduce" in automatic.ir("canonicalize")
    assert "lw.reduce" not in after("canonicalize", kernel, x, schedule=[lw.schedule.vectorize("j", 8)])


def test_a_long_chain_folds_to_one_step():
    def chain(x):
        for step in range(300):
            x = step - x
        return x

    x = np.arange(5, dtype=np.int32)
    text = after("canonicalize", chain, x)
    assert len(re.findall(r"arith\.(addi|subi|muli)", text)) == 1
    np.testing.assert_array_equal(interpret(text, lw.kernel(chain), x), chain(x))


@pytest.mark.parametrize(
    "name, instruction",
    [
        ("product int8", "vpdpbusd"),
        ("offset product int8", "vpdpbusd"),
        ("conv int8", "vpdpbusd"),
        ("product bfloat16", "vdpbf16ps"),
    ],
)
def test_every_spelling_of_a_product_gets_the_same_hot_loop(name, instruction):
    formula, loops = FORMULAS[name], set()
    for spelling in formula.spellings:
        call = formula.call(spelling, formula.arrays())
        call.kernel = call.kernel.options(target="sapphirerapids")
        loop = hot_loop(call.compile().asm(), instruction)
        loops.add((count(loop, instruction), count(loop, "zmm")))
    ((dots, vector_instructions),) = loops
    assert dots > vector_instructions / 2


@pytest.mark.parametrize("name", FORMULAS)
def test_a_roundabout_spelling_of_each_benchmark_is_right(name):
    problem = spelled(name, [*FORMULAS[name].spellings][-1])
    assert problem.wrong_share(problem.our_run(), problem.expected()) == 0
