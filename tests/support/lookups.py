"""Traced IR that looks values up by wild indices, each with its arguments and what NumPy makes of them."""

import numpy as np

from lanewise.ir.dialect.types import STORAGE


def wild(rng, dtype, entries, *shape):
    """Mostly in range or next to it, with the extremes of the type and numbers that wrap into range among them."""
    limits = np.iinfo(dtype)
    special = [limits.min, limits.max, -1, entries, entries - 1, 0, 2**8 + 1, 2**16 + 1, 2**32 + 1, 2**30]
    special = np.array([number for number in special if limits.min <= number <= limits.max], dtype)
    near = rng.integers(max(-2, limits.min), min(entries + 2, limits.max + 1), shape).astype(dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(special, shape), near)


def _clamped(name, dtype, place, last):
    stored, cast = STORAGE[dtype], "extui" if dtype.startswith("u") else "extsi"
    widening = "" if dtype == "int64" else f"%{name}_wide = arith.{cast} %{name}_read : {stored} to i64"
    return f"""%{name}_read = lw.read %{name}[{place}] : {stored}
    {widening}
    %{name}_at = lw.clamp %{name}_{"wide" if widening else "read"} in 0 to {last}"""


def _kernel(body):
    return f'lw.kernel "lookup" version 1 {{\n%n = lw.size\n{body}\n}}'


def _values(rng, dtype, *shape):
    return rng.integers(0, 256, shape).astype(dtype)


def _inside(indices, entries):
    return indices.astype(np.int64).clip(0, entries - 1)


def elements(rng, dtype, index, entries, gap=1, count=173):
    """`table[at]`. With no `entries`, the table's length is known only at run time."""
    length, stored = entries or "%m + 1", STORAGE[dtype]
    text = _kernel(f"""{"" if entries else "%m = lw.size %sizes = lw.argument uint8[%m]"}
  %table = lw.argument {dtype}[{length}] strides [{gap * np.dtype(dtype).itemsize}]
  %at = lw.argument {index}[%n]
  %y = lw.result {dtype}[%n]
  lw.loop %i < %n {{
    {_clamped("at", index, "%i", f"{length} - 1")}
    %v = lw.read %table[%at_at] : {stored}
    lw.write %v, %y[%i] : {stored}
  }}""")
    table = _values(rng, dtype, (entries or 77) * gap)[::gap]
    at = wild(rng, index, len(table), count)
    return text, [np.zeros(76, np.uint8)] * (not entries) + [table, at], table[_inside(at, len(table))]


def rows(rng, entries, width, count=37):
    """`table[at]`, of whole rows."""
    text = _kernel(f"""%table = lw.argument float32[{entries}, {width}]
  %at = lw.argument int32[%n]
  %y = lw.result float32[%n, {width}]
  lw.loop %i < %n, %j < {width} {{
    {_clamped("at", "int32", "%i", entries - 1)}
    %v = lw.read %table[%at_at, %j] : f32
    lw.write %v, %y[%i, %j] : f32
  }}""")
    table, at = _values(rng, "float32", entries, width), wild(rng, "int32", entries, count)
    return text, [table, at], table[_inside(at, entries)]


def pairs(rng, height, width, count=61):
    """`table[a, b]`."""
    text = _kernel(f"""%table = lw.argument float32[{height}, {width}]
  %a = lw.argument int64[%n]
  %b = lw.argument int16[%n]
  %y = lw.result float32[%n]
  lw.loop %i < %n {{
    {_clamped("a", "int64", "%i", height - 1)}
    {_clamped("b", "int16", "%i", width - 1)}
    %v = lw.read %table[%a_at, %b_at] : f32
    lw.write %v, %y[%i] : f32
  }}""")
    table = _values(rng, "float32", height, width)
    a, b = wild(rng, "int64", height, count), wild(rng, "int16", width, count)
    return text, [table, a, b], table[_inside(a, height), _inside(b, width)]


def one_from_each_row(rng, count=45):
    """`x[arange(n), at]`, whose tail must not touch the missing rows."""
    text = _kernel(f"""%x = lw.argument float32[%n, 100]
  %at = lw.argument int32[%n]
  %y = lw.result float32[%n]
  lw.loop %i < %n {{
    {_clamped("at", "int32", "%i", 99)}
    %v = lw.read %x[%i, %at_at] : f32
    lw.write %v, %y[%i] : f32
  }}""")
    x, at = _values(rng, "float32", count, 100), wild(rng, "int32", 100, count)
    return text, [x, at], x[np.arange(count), _inside(at, 100)]


def guarded_by_data(rng, count=45):
    """`x.padded(0)[at - 3]`, with the guard on the index."""
    text = _kernel(f"""%x = lw.argument float32[20]
  %at = lw.argument int32[%n]
  %y = lw.result float32[%n]
  lw.loop %i < %n {{
    {_clamped("at", "int32", "%i", 22)}
    %v = lw.read %x[%at_at - 3] if %at_at >= 3 : f32
    lw.write %v, %y[%i] : f32
  }}""")
    x, at = _values(rng, "float32", 20), wild(rng, "int32", 23, count)
    return text, [x, at], np.pad(x, (3, 0))[_inside(at, 23)]


def product_with_codes(rng, count=19):
    """`x @ table[codes]`."""
    text = _kernel(f"""%x = lw.argument float32[%n, 21]
  %table = lw.argument float32[16]
  %codes = lw.argument uint8[21, 37]
  %y = lw.result float32[%n, 37]
  lw.loop %i < %n, %j < 37 {{
    %sum = lw.reduce addf %k < 21 : f32 {{
      {_clamped("codes", "uint8", "%k, %j", 15)}
      %w = lw.read %table[%codes_at] : f32
      %v = lw.read %x[%i, %k] : f32
      %product = arith.mulf %v, %w : f32
      lw.yield %product
    }}
    lw.write %sum, %y[%i, %j] : f32
  }}""")
    x, table, codes = _values(rng, "float32", count, 21), _values(rng, "float32", 16), wild(rng, "uint8", 16, 21, 37)
    return text, [x, table, codes], x @ table[_inside(codes, 16)]


def byte_product_of_rows(rng, count=19):
    """`table[at] @ w` on bytes, which would be dot products if the rows were evenly spaced."""
    text = _kernel(f"""%table = lw.argument uint8[9, 64]
  %at = lw.argument int64[%n]
  %w = lw.argument int8[64, 32]
  %y = lw.result int32[%n, 32]
  lw.loop %i < %n, %j < 32 {{
    {_clamped("at", "int64", "%i", 8)}
    %sum = lw.reduce addi %k < 64 : i32 {{
      %a = lw.read %table[%at_at, %k] : i8
      %b = lw.read %w[%k, %j] : i8
      %left = arith.extui %a : i8 to i32
      %right = arith.extsi %b : i8 to i32
      %product = arith.muli %left, %right : i32
      lw.yield %product
    }}
    lw.write %sum, %y[%i, %j] : i32
  }}""")
    table, at, w = _values(rng, "uint8", 9, 64), wild(rng, "int64", 9, count), _values(rng, "int8", 64, 32)
    return text, [table, at, w], table[_inside(at, 9)].astype(np.int32) @ w


def centred_rows(rng, count=11):
    """`e = table[at]; e - e.max(axis=1)`, with one index for a reduction and a loop."""
    text = _kernel(f"""%table = lw.argument float32[9, 300]
  %at = lw.argument int32[%n]
  %y = lw.result float32[%n, 300]
  lw.loop %i < %n {{
    {_clamped("at", "int32", "%i", 8)}
    %most = lw.reduce maximumf %k < 300 : f32 {{
      %v = lw.read %table[%at_at, %k] : f32
      lw.yield %v
    }}
    lw.loop %j < 300 {{
      %v = lw.read %table[%at_at, %j] : f32
      %d = arith.subf %v, %most : f32
      lw.write %d, %y[%i, %j] : f32
    }}
  }}""")
    table, at = _values(rng, "float32", 9, 300), wild(rng, "int32", 9, count)
    taken = table[_inside(at, 9)]
    return text, [table, at], taken - taken.max(axis=1, keepdims=True)


def one_row(rng):
    """`table[at[0]]`."""
    text = _kernel(f"""%table = lw.argument float32[9, %n]
  %at = lw.argument int32[1]
  %y = lw.result float32[%n]
  {_clamped("at", "int32", "0", 8)}
  lw.loop %j < %n {{
    %v = lw.read %table[%at_at, %j] : f32
    lw.write %v, %y[%j] : f32
  }}""")
    table = _values(rng, "float32", 9, 50)
    return text, [table, np.int32([2**31 - 1])], table[8]


def neighbours(rng, dtype, count=45):
    """`table[minimum(at + 1, 999)] - table[at]`, with `at` clipped."""
    stored, subtract = STORAGE[dtype], "subf" if dtype == "float32" else "subi"
    text = _kernel(f"""%table = lw.argument {dtype}[1000]
  %at = lw.argument int32[%n]
  %y = lw.result {dtype}[%n]
  %one = arith.constant 1 : i32
  %last = arith.constant 999 : i32
  lw.loop %i < %n {{
    %read = lw.read %at[%i] : i32
    %low = arith.minsi %read, %last : i32
    %high = arith.addi %low, %one : i32
    %q = lw.clamp %high in 0 to 999
    %above = lw.read %table[%q] : {stored}
    %p = lw.clamp %low in 0 to 999
    %below = lw.read %table[%p] : {stored}
    %rise = arith.{subtract} %above, %below : {stored}
    lw.write %rise, %y[%i] : {stored}
  }}""")
    table, at = _values(rng, dtype, 1000), wild(rng, "int32", 1000, count)
    return text, [table, at], table[_inside(at.astype(np.int64) + 1, 1000)] - table[_inside(at, 1000)]


def clamped_borders(rng, count=150):
    """`x[clip(i + r - 1, 0, n - 1)]`, summed over three taps."""
    text = _kernel("""%x = lw.argument float32[%n]
  %y = lw.result float32[%n]
  lw.loop %i < %n {
    %sum = lw.reduce addf %r < 3 : f32 {
      %v = lw.read %x[min(max(%i + %r - 1, 0), %n - 1)] : f32
      lw.yield %v
    }
    lw.write %sum, %y[%i] : f32
  }""")
    x = _values(rng, "float32", count)
    return text, [x], sum(x[(np.arange(count) + r - 1).clip(0, count - 1)] for r in range(3))


CASES = {
    "bytes by bytes": (elements, "uint8", "uint8", 256),
    "halves": (elements, "float16", "uint16", 21),
    "registers of floats": (elements, "float32", "uint8", 29),
    "doubles": (elements, "float64", "int64", 5),
    "a table with gaps": (elements, "int32", "int32", 8, 2),
    "many floats": (elements, "float32", "int64", 1000),
    "any length": (elements, "float32", "int32", None),
    "rows": (rows, 50, 45),
    "a palette": (rows, 5, 3),
    "a small matrix": (pairs, 3, 5),
    "a matrix": (pairs, 30, 50),
    "one from each row": (one_from_each_row,),
    "guarded by data": (guarded_by_data,),
    "a product with codes": (product_with_codes,),
    "a byte product of rows": (byte_product_of_rows,),
    "centred rows": (centred_rows,),
    "one row": (one_row,),
    "neighbouring floats": (neighbours, "float32"),
    "neighbouring bytes": (neighbours, "uint8"),
    "clamped borders": (clamped_borders,),
}


def case(name, rng):
    """The text, the arguments and the expected result."""
    make, *settings = CASES[name]
    return make(rng, *settings)
