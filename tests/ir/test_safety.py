"""IR from outside is accepted only with a proof, and the prover is never wrong."""

import itertools
import random
import re

import pytest

from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import BUILD, Index, Var
from lanewise.ir.index.proofs import follows
from lanewise.ir.text import from_text
from lanewise.ir.verify import safety

DECLARATIONS = """%n = lw.size  %m = lw.size  %step = lw.size signed  %f = lw.scalar float32  %k = lw.scalar int32
%x = lw.argument float32[%n] strides [%step] written  %z = lw.argument float32[%m]  %y = lw.result float32[8, 8]"""


def parsed(body):
    return from_text(f'lw.kernel "k" version 1 {{\n{DECLARATIONS}\n{body}\n}}', "k.mlir")


def reading(axes, place):
    return f"lw.loop {axes} {{ %v = lw.read {place} : f32 }}"


def copying(axes, source, destination):
    return f"lw.loop {axes} {{ %v = lw.read {source} : f32  lw.write %v, {destination} : f32 }}"


@pytest.mark.parametrize(
    "body",
    [
        reading("%i < %n", "%x[%n - 1 - %i]"),
        reading("%i < %n", "%x[0]"),
        reading("%i < %n, %r < 5", "%x[%i + %r - 2] if %i + %r >= 2, %i + %r - 2 < %n"),
        reading("%i < max((%n - 3) floordiv 2 + 1, 0), %r < 3", "%x[2 * %i + %r]"),
        reading("%i < 2 * %n", "%x[%i floordiv 2]"),
        reading("%i < %n", "%x[(%i + 1) mod %n]"),
        reading("%i < min(%n, %m)", "%z[%i]"),
        reading("%i < %n", "%x[max(%i - 1, 0)]"),
        reading("%i < 64", "%y[%i floordiv 8, %i mod 8]"),
        '%t = lw.test %m >= %n : i1  lw.require %t, "z is short"' + reading("%i < %n", "%z[%i]"),
        "%t = lw.alloc float32[%n * %m]" + reading("%i < %n, %j < %m", "%t[%i * %m + %j]"),
        "%t = lw.alloc float32[%n, %m] strides [4, 4 * %n]",
        copying("%i < %n", "%x[%i]", "%x[%i]"),
        copying("%i < %n floordiv 2", "%x[2 * %i + 1]", "%x[2 * %i]"),
        copying("%i < 4, %j < 8", "%y[%i + 4, %j]", "%y[%i, %j]"),
        copying("%i < 2, %j < 4", "%y[0, 0]", "%y[1, 4 * %i + %j]"),
        "lw.loop %i < 64 { lw.write %f, %y[%i floordiv 8, %i mod 8] : f32 }",
        "lw.loop %i < 8 { lw.write %f, %y[0, 0] if %i < 1 : f32 }",
        "lw.loop %i < 8 { %t = lw.alloc float32[]  lw.write %f, %t[] : f32 }",
    ],
)
def test_safe_ir_is_accepted(body):
    safety.check(parsed(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%v = lw.read %x[0] : f32", "the index 0 on axis 0 of x can go past the extent n"),
        (reading("%i < %n", "%x[%i + 1]"), "can go past"),
        (reading("%i < %n", "%x[%i - 1] if %i < %n"), "can go below 0"),
        (reading("%i < %n", "%z[%i]"), "can go past the extent m"),
        (reading("%i < 9", "%y[0, %i]"), "axis 1 of y"),
        (reading("%i < (%n + 1) floordiv 2", "%x[2 * %i + 1]"), "can go past"),
        (reading("%i < max(%n, 1)", "%x[%i]"), "can go past"),
        (reading("%i < 4", "%x[%i mod %n]"), "cannot prove that the divisor n is positive"),
        (reading("%i < %step", "%y[0, 0]"), "a signed size"),
        (reading("%i < 8", f"%y[0, 0] if {2**61} * %i >= 1"), "can reach 2**62"),
        (f"%t = lw.alloc float32[{2**31}, {2**31}]", "can reach 2**62"),
        ("%t = lw.alloc float32[8] strides [8]", "without gaps"),
        ("%t = lw.result float32[8] strides [-4]", "without gaps"),
        ("%t = lw.alloc float32[%n - 1]", "could be negative"),
        ("%t = lw.alloc float32[8] constant", "only an argument can be constant"),
        ('%t = lw.argument "x" float32[8]', "two parameters have the name 'x'"),
        ("%q = arith.divsi %k, %k : i32", "undefined for some operands"),
        ("%v = lw.load %y[0] : f32", "belongs to a later stage"),
        ("%v = lw.apply dot.s16 %k, %k, %k : i32", "belongs to a later stage"),
        ("%v = vector.broadcast %f : f32 to vector<3xf32>", "only scalars"),
        ("lw.loop %i < 8 {lanes = 3} { }", "a schedule gives those"),
        ("%s = lw.reduce addf %i < 8 : f32 { lw.write %f, %y[0, %i] : f32  lw.yield %f }", "only computes a value"),
        ("lw.loop %i < 8 { lw.write %f, %y[0, 0] : f32 }", "write an element of y that another iteration of i writes"),
        ("lw.loop %i < 8 { lw.write %f, %y[0, %i floordiv 2] : f32 }", "another iteration of i"),
        ("lw.loop %i < 4 { lw.loop %j < 4 { lw.write %f, %y[0, %i + %j] : f32 } }", "another iteration of i"),
        (copying("%i < %n", "%x[%n - 1 - %i]", "%x[%i]"), "read an element of x that another iteration"),
        (copying("%i < 8, %j < 8", "%y[%j, %i]", "%y[%i, %j]"), "read an element of y that another iteration"),
    ],
)
def test_unsafe_ir_is_refused_with_its_position(body, message):
    with pytest.raises(InvalidValue, match=rf"^k\.mlir:4:\d+: .*{re.escape(message)}"):
        safety.check(parsed(body))


def test_a_later_stage_is_refused():
    with pytest.raises(InvalidValue, match=r"only traced IR.*after 'unroll'"):
        safety.check(from_text('lw.kernel "k" version 1 stage "unroll" { }'))


def test_sizes_that_overflow_an_allocation_are_refused():
    module = parsed("%t = lw.alloc float32[%n, %n, %n, %n]")
    safety.check(module)
    safety.check_sizes(module, [1000, 5, -4])
    with pytest.raises(InvalidValue, match=r"can reach 2\*\*62"):
        safety.check_sizes(module, [2**16, 5, -4])


def test_whatever_is_proved_is_true():
    chance, n = random.Random(0), Var("n", 0, 6)
    i = Var.ranging("i", 0, n)
    j = Var.ranging("j", 0, 4)

    def expression(depth):
        total = Index.of(chance.randint(-3, 8))
        for _ in range(chance.randint(1, 2)):
            term = chance.choice([n, i, j]).index
            if depth and chance.random() < 0.5:
                kind = chance.choice(list(BUILD))
                right = Index.of(chance.randint(2, 4)) if kind in ("//", "%") else expression(depth - 1)
                term = BUILD[kind](expression(depth - 1), right)
            total += term * chance.choice([-2, -1, 1, 1, 3])
        return total

    points = [dict(zip((n, i, j), values)) for values in itertools.product(range(7), range(6), range(4))]
    proved = 0
    for _ in range(400):
        goal, facts = expression(2), [n.index - 1 - i, expression(1)]
        values = [goal.evaluate(point) for point in points if all(fact.evaluate(point) >= 0 for fact in facts)]
        if values:
            assert not follows(goal - min(values) - 1, facts), (goal, facts)
            proved += follows(goal - min(values), facts)
    assert proved > 150
