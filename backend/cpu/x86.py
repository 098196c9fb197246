"""The LLVM intrinsic behind each `x86.*` function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.dialect.function_types import has_instruction, type_error
from lanewise.ir.errors import InvalidValue
from lanewise.ir.target import Target


class Intrinsic(NamedTuple):
    """All in LLVM's text. The operands are bitcast to `parameters`, and `extra` are typed arguments after them."""

    name: str
    parameters: tuple[str, ...]
    result: str
    extra: tuple[str, ...] = ()


_ELEMENTS_IN_A_LANE = {"float": 1, "i32": 1, "i16": 2, "bfloat": 2, "i8": 4}
_ALL_LANES, _CURRENT_ROUNDING = "i16 -1", "i32 4"
_MASKED_FLOATS = ("<16 x float> zeroinitializer", _ALL_LANES)
_MASKED_INTEGERS = ("<16 x i32> zeroinitializer", _ALL_LANES)
_MAGNITUDE_FROM_THREE_QUARTERS = "i32 7"

# The names at 4, 8 and 16 lanes, then the elements of the parameters and of the result.
_INTRINSICS = {
    "x86.dpbusd": ("avx512.vpdpbusd.128 avx512.vpdpbusd.256 avx512.vpdpbusd.512", "i32 i8 i8 i32"),
    "x86.dpwssd": ("avx512.vpdpwssd.128 avx512.vpdpwssd.256 avx512.vpdpwssd.512", "i32 i16 i16 i32"),
    "x86.dpbf16ps": (
        "avx512bf16.dpbf16ps.128 avx512bf16.dpbf16ps.256 avx512bf16.dpbf16ps.512",
        "float bfloat bfloat float",
    ),
    "x86.pmaddwd": ("sse2.pmadd.wd avx2.pmadd.wd avx512.pmaddw.d.512", "i16 i16 i32"),
    "x86.pmaddubsw": ("ssse3.pmadd.ub.sw.128 avx2.pmadd.ub.sw avx512.pmaddubs.w.512", "i8 i8 i16"),
    "x86.cvtps2dq": ("sse2.cvtps2dq avx.cvt.ps2dq.256 avx512.mask.cvtps2dq.512", "float i32"),
    "x86.cvttps2dq": ("sse2.cvttps2dq avx.cvtt.ps2dq.256 avx512.mask.cvttps2dq.512", "float i32"),
    "x86.rsqrt": ("sse.rsqrt.ps avx.rsqrt.ps.256 -", "float float"),
    "x86.rsqrt14": ("- - avx512.rsqrt14.ps.512", "float float"),
    "x86.getexp": ("- - avx512.mask.getexp.ps.512", "float float"),
    "x86.getmant": ("- - avx512.mask.getmant.ps.512", "float float"),
    "x86.scalef": ("- - avx512.mask.scalef.ps.512", "float float float"),
    "x86.fixupimm": ("- - avx512.mask.fixupimm.ps.512", "float float i32 float"),
    "x86.permute2": ("- - avx512.vpermi2var.ps.512", "float i32 float float"),
}
_EXTRA_AT_16_LANES = {
    "x86.cvtps2dq": (*_MASKED_INTEGERS, _CURRENT_ROUNDING),
    "x86.cvttps2dq": (*_MASKED_INTEGERS, _CURRENT_ROUNDING),
    "x86.rsqrt14": _MASKED_FLOATS,
    "x86.getexp": (*_MASKED_FLOATS, _CURRENT_ROUNDING),
    "x86.getmant": (_MAGNITUDE_FROM_THREE_QUARTERS, *_MASKED_FLOATS, _CURRENT_ROUNDING),
    "x86.scalef": (*_MASKED_FLOATS, _CURRENT_ROUNDING),
    "x86.fixupimm": ("i32 0", _ALL_LANES, _CURRENT_ROUNDING),
}


def intrinsic(function: str, operand_types: Sequence[Attribute], result_type: Attribute, target: Target) -> Intrinsic:
    """Refuses what the target lacks, since LLVM would abort the process."""
    if problem := type_error(function, operand_types, result_type):
        raise InvalidValue(problem)
    lanes = types.lanes(result_type)
    if not has_instruction(target, function, lanes):
        raise InvalidValue(f"the target {target.name} has no {function} on {lanes} lanes")
    names, elements = _INTRINSICS[function]
    *parameters, result = (f"<{lanes * _ELEMENTS_IN_A_LANE[element]} x {element}>" for element in elements.split())
    extra = _EXTRA_AT_16_LANES.get(function, ()) if lanes == 16 else ()
    return Intrinsic(f"llvm.x86.{names.split()[(4, 8, 16).index(lanes)]}", tuple(parameters), result, extra)
