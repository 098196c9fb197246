"""Text reads back as it was written, and bad text gets one message with its position."""

import pickle
import re

import numpy as np
import pytest
from xdsl.parser import Parser

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import FUNCTIONS, type_error
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Index
from lanewise.ir.interpreter.machine import run
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify

EVERY_OP = """\
lw.kernel "every_op" version 1 {
  %n = lw.size "n"
  %step = lw.size "step" signed
  %a = lw.scalar "a" float32
  %x = lw.argument "x" float32[%n, 20] strides [%step, 4] written
  %w = lw.argument "w" int8[20] constant bound 64
  %y = lw.result "y" float32[%n, 20] strides [128, 64] block {axis = 1, size = 16, stride = 4}
  %packed = lw.alloc "packed" int8[20] constant
  %0 = lw.test %n - 1 >= 0 : i1
  lw.require %0, "x is empty"
  lw.once {
    lw.tile %k < 20 {
      %1 = lw.read %w[%k] : i8
      lw.write %1, %packed[-%k + 19] : i8
    }
  }
  lw.loop %i < %n {unroll = 2, parallel = true}, %j < 20 {
    %2 = lw.reduce maximumf %k < min(%j, 7) {lanes = 4, blocks = [8], packs = ["x"]} : f32 {
      %3 = lw.read %x[%i floordiv 2, %k mod 3] if %k < %i : f32
      %4 = lw.apply sigmoid %3 : f32
      lw.yield %4
    }
    lw.write %2, %y[%i, %j] : f32
  }
  %5 = lw.range %t = 1 to %n carry(%6 = %a) : f32 {
    %7 = lw.read %w[%t mod 20] : i8
    %8 = arith.extsi %7 : i8 to i64
    lw.check %0, IndexError "{} is too far", %8
    %p = lw.clamp %8 in 0 to %t
    %9 = lw.read %x[%p, 0] : f32
    lw.yield %9
  }
  lw.parallel %begin, %end in %n work 100 * %n {
    lw.for %i = %begin to %end {
      %10 = vector.broadcast %a : f32 to vector<4xf32>
      %11 = lw.for %k = 0 to 5 unroll carry(%12 = %10) : vector<4xf32> {
        %past = lw.misalignment %y[128 * %i] mod 32
        lw.prefetch %y[128 * %i + %past + 512]
        %13 = lw.load %y[128 * %i + 16 * %k + 4 * lane] if 4 * %k + lane < 19 : vector<4xf32>
        %14 = arith.addf %12, %13 : vector<4xf32>
        lw.yield %14
      }
      %15 = arith.constant dense<[0.1, -0.0, inf, nan]> : vector<4xf32>
      %16 = vector.shuffle %11, %15 [1, 4, -1] : vector<4xf32>, vector<4xf32>
      %17 = vector.extract %16[1] : f32 from vector<3xf32>
      %18 = lw.tile addf %l < 4 vector : f32 {
        %19 = lw.index %l + %i : i32
        %20 = arith.sitofp %19 : i32 to f32
        lw.yield %20
      }
      %21 = arith.cmpf olt, %17, %18 : f32
      %22 = arith.select %21, %17, %18 : f32
      lw.store %22, %y[128 * %i] : f32
    }
  }
  %23, %24 = lw.fold %i < %n, %j < 20 from(%a, %0) commutative : f32, i1 {
    %25 = lw.read %x[%i, %j] : f32
    lw.yield %25, %0
  } combine(%26, %27, %28, %29) {
    %30 = arith.select %27, %26, %28 : f32
    lw.yield %30, %29
  }
  %31 = lw.recur %t < %n {unroll = 2} carry(%32 = %23) : f32 {
    lw.write %32, %y[%t, 0] : f32
    lw.yield %a
  }
  %33 = arith.constant dense<[0, 4]> : vector<2xi32>
  %34 = lw.gather %y[8] + %33 if %n - 1 >= 0 : vector<2xf32>
  lw.scatter %34, %y[16] + %33 : vector<2xf32>
  %35 = lw.assemble %a, %31 : vector<2xf32>
  %36 = lw.where %0 rare else %a : f32 {
    lw.yield %31
  }
}
"""
SCALARS = list(dict.fromkeys([*types.INTEGER.values(), *types.STORAGE.values()]))


def kernel(body):
    declarations = "%x = lw.argument float32[8]\n%y = lw.result float32[8]\n%f = lw.scalar float32"
    return f'lw.kernel "k" version 1 {{\n{declarations}\n{body}\n}}'


def test_every_op_reads_back():
    assert to_text(from_text(EVERY_OP)) == EVERY_OP
    assert all(kind.name in EVERY_OP for kind in ops.LW.operations if not kind.__module__.endswith("gpu"))


def test_what_the_stable_format_allows_beyond_mlir():
    loose = "lw.loop %1st < 7 { %v.1 = lw.read %x[7-%1st-1] if %1st>=1 : f32\n%c = arith.constant 1e5 : f32 }"
    text = to_text(from_text(kernel(loose)))
    assert "lw.read %x[-%_1st + 6] if %_1st - 1 >= 0" in text
    assert "arith.constant 100000.0 : f32" in text


def test_locations_read_back():
    located = to_text(from_text(EVERY_OP, 'a "b".mlir'), locations=True)
    assert 'lw.size "n" loc("a \\22b\\22.mlir":2:3)' in located
    assert to_text(from_text(located), locations=True) == located


def test_xdsl_prints_and_parses_the_same_module():
    module = Parser(ops.context(), str(from_text(EVERY_OP))).parse_module()
    module.verify()
    assert to_text(module) == EVERY_OP


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_other_line_ends_and_a_byte_order_mark(line_end):
    assert to_text(from_text("\ufeff// a comment" + line_end + EVERY_OP.replace("\n", line_end))) == EVERY_OP


@pytest.mark.parametrize("name", ["", "0", "a b", "a.1", "lane", "größe", '"\\\n%x // }', "\ud800", "x" * 500])
def test_any_name_stays_text(name):
    b = Builder()
    x = b.declare(Array(name, ArrayType.dense("int64", [3, 3]), written=True))
    b.loop([AxisPlan(name)] * 2, [Index.of(3)] * 2, lambda axes: b.write(x, axes, b.index(axes[0] - axes[1])))
    text = to_text(b.module(name))
    read = ops.kernel_of(from_text(text))
    assert (read.signature.name, read.signature.slots[0].name, read.body.last_op.plans[1].name) == (name,) * 3
    assert to_text(from_text(text)) == text


@pytest.mark.parametrize("lanes", [0, 16])
def test_every_function_reads_back(lanes):
    b = Builder()
    for function, entry in FUNCTIONS.items():
        shapes = [((first,) * entry.arity, result) for first in SCALARS for result in SCALARS]
        shapes.append(((types.INTEGER[1], SCALARS[2], SCALARS[2]), SCALARS[2]))
        for operands, result in shapes:
            operands, result = [types.vector(each, lanes) for each in operands], types.vector(result, lanes)
            if not type_error(function, operands, result):
                b.raw(function, [b.constant(1, each) for each in operands], result)
    module = Builder().module("k")
    ops.kernel_of(module).body.add_ops([b.block.detach_op(op) for op in list(b.block.ops)])
    verify(module)
    text = to_text(module)
    assert text.count("\n") > 300
    assert to_text(from_text(text)) == text


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e5m2", "int8", "int64"])
def test_constants_keep_their_bits(dtype):
    values = np.random.default_rng(0).integers(0, 256, 1024, np.uint8).view(dtype)
    values = values[values == values]
    b = Builder()
    y = b.declare(Array("y", ArrayType.dense(dtype, values.shape), result=True))
    for position, value in enumerate(values.tolist()):
        b.write(y, [Index.of(position)], b.constant(value, types.STORAGE[dtype]))
    result = np.zeros_like(values)
    run(from_text(to_text(b.module("k"))), [result])
    assert result.tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%v = lw.raed %x[0] : f32", "5:6: lw.raed is not an operation that a kernel can hold; did you mean lw.read?"),
        ("%v = lw.read %z[0] : f32", "5:14: %z is not defined here"),
        ("%v = lw.read %x[0, 0] : f32", "5:1: lw.read: x takes 1 indices, not 2"),
        ("%v = lw.read %x[0] : f64", "x holds f32, not f64"),
        ("%v = lw.read %f[0] : f32", "it needs an array"),
        ("%v = lw.read %x[%f] : f32", "an index is made of sizes and loop variables"),
        ("%v = lw.read %x[lane] : f32", "`lane` needs an operation whose type is a vector"),
        ("%v = lw.read %x[1 mod 0] : f32", "a divisor must be positive"),
        ("%v = lw.read %x[9223372036854775807 * 2] : f32", "does not fit in 64 bits"),
        ("%v = lw.read %x[" + "(" * 5000, "brackets nest more than"),
        ("lw.once {" * 5000, "bodies nest more than"),
        ("%x = lw.size", "%x is already defined"),
        ("lw.read %x[0] : f32", "gives 1 result(s), but 0 are named"),
        ("lw.write %f, %x[0] : f32", "the argument x is not declared `written`"),
        ("%v = arith.addi %f, %f : f32", "5:1: arith.addi: Unexpected attribute f32"),
        ("%v = arith.addf %f : f32", "5:20: Expected ','"),
        ("%v = arith.addf %f, %f : f64", "used with type f64, but has been previously used or defined with type f32"),
        ("%v = math.round %f : f32", "there is no function 'round'"),
        ("%v = lw.apply nothing %f : f32", "there is no function 'nothing'"),
        ("%v = arith.constant 256 : i8", "256 is not a value of the type i8"),
        ("%v = arith.constant dense<0> : vector<99999999xi8>", "from 1 to 1024 lanes"),
        ("%v = vector.extract %f[0] : f32 from f32", "vector.extract: f32 should be of base attribute vector"),
        ("%v = lw.index 1 : f32", "its result is an integer"),
        ("%v = lw.load %x[0] : i1", "memory cannot hold i1"),
        ("%v = lw.reduce addf %i < 8 : f32 { }", "its body must yield (f32), not ()"),
        ("%v = lw.reduce subf %i < 8 : f32 { lw.yield %f }", "its combiner must be one of"),
        ("%v = lw.reduce addi %i < 8 : f32 { lw.yield %f }", "addi takes and gives integers"),
        ("lw.loop %i < 8 { lw.yield %f }", "its body must yield (), not (f32)"),
        ("lw.loop %i < 8 {lanes = 0} { }", "must be positive"),
        ("lw.loop %i < 8 {speed = 1} { }", "speed is not one of the settings"),
        ("lw.loop %i < 8 { %n = lw.size }", "it must stand directly in the kernel"),
        ("lw.loop %i < 8 { }\n%v = lw.read %x[%i] : f32", "6:17: %i is not defined here"),
        ("lw.loop %i < 8 { %t = lw.alloc float32[%i] }", "may mention only lw.size values"),
        ("lw.parallel %a, %b in 4 work 1 { lw.parallel %c, %d in 4 work 1 { } }", "cannot stand inside another"),
        ("%t = lw.alloc float32[-1]", "an extent is negative"),
        ("%t = lw.alloc float32[4] strides [4, 4]", "it has 1 extents and 2 strides"),
        ("%t = lw.alloc float32[4] strides [4] block {axis = 1, size = 2, stride = 4}", "each block belongs"),
        ('lw.require %f, "no"', "its condition must be i1"),
        ('lw.write %f, %y[0] : f32\n%t = arith.constant true\nlw.require %t, "no"', "before the first write"),
        ('lw.require %f, "' + "no " * 100, "before closing string literal"),
        ("%v = arith.negf %z : f32", "5:1: %z is not defined here"),
        ('%v = "lw.read"() : () -> f32', "5:1: lw.read: "),
        ('%v = "arith.cmpf"(%f, %f) : (f32, f32) -> i1', "predicate"),
        ('"lw.once"() ({' * 5000, "nests too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_text_is_refused_with_its_position(body, message):
    with pytest.raises(InvalidValue, match=re.escape(message)) as refusal:
        from_text(kernel(body), "k.mlir")
    assert re.fullmatch(r"k\.mlir:\d+:\d+: [^\n]+", str(refusal.value))
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_every_truncation_is_refused():
    for end in range(0, len(EVERY_OP) - 1, 7):
        with pytest.raises(InvalidValue, match=r"^<ir>:\d+:\d+: "):
            from_text(EVERY_OP[:end])


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(InvalidValue, match=r"format version 2.*upgrade lanewise"):
        from_text('lw.kernel "k" version 2 { new syntax }')


def test_only_a_string_is_text():
    with pytest.raises(InvalidType, match="not a bytes"):
        from_text(EVERY_OP.encode())


def test_the_verifier_finds_a_use_before_its_definition():
    module = from_text(kernel("%v = arith.negf %f : f32\nlw.write %v, %y[0] : f32"))
    body = ops.kernel_of(module).body
    body.add_op(body.detach_op(body.last_op.prev_op))
    with pytest.raises(InvalidValue, match=r"<ir>:6:1: lw\.write: an operand is not defined before it"):
        verify(module)
