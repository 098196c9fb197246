"""One row for each instruction that the passes ask for by name, rather than leave to LLVM.

The type checker, the interpreter, the passes and the emitter all read these rows. In the IR an instruction is a
function on vectors of 32-bit lanes, in which smaller elements travel packed. Only a `half` has a lane of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from lanewise.ir.instructions import meanings
from lanewise.ir.target import Target


class Effect(Enum):
    """What an instruction does to each lane. Instructions with one effect take the same operands in the same order."""

    DOT_U8S8 = auto()  # (total, a, b): adds four products of an unsigned and a signed byte.
    DOT_S8S8 = auto()  # (total, a, b): likewise, of signed bytes.
    DOT_U8U8 = auto()  # (total, a, b): likewise, of unsigned bytes.
    DOT_S16 = auto()  # (total, a, b): adds two products of int16.
    DOT_BF16 = auto()  # (total, a, b): adds two products of bfloat16, and flushes subnormals.
    MATRIX_U8S8 = auto()  # (total, a, b): lane 2i + j adds the DOT_U8S8 of the 64-bit words a[i] and b[j].
    MATRIX_S8S8 = auto()  # This and the next two are alike.
    MATRIX_U8U8 = auto()
    MATRIX_BF16 = auto()
    PAIR_SUM_S16 = auto()  # (a, b): the sum of two products of int16.
    PAIR_SUMS_U8S8 = auto()  # (a, b): two sums of two byte products, each saturated to int16.
    HIGH_PRODUCTS_U16 = auto()  # (a, b): the upper halves of two products of uint16.
    WIDEN_F16 = auto()  # (x): float16 to float32.
    NARROW_TO_F16 = auto()  # (x): float32 to the nearest float16.
    ROUND_TO_INT = auto()  # (x): to the nearest int32, and to the lowest if out of range or NaN.
    TRUNCATE_TO_INT = auto()  # (x): likewise, towards zero.
    RSQRT_12_BITS = auto()  # (x): an estimate, for which a subnormal is zero.
    RSQRT_14_BITS = auto()  # (x): an estimate.
    EXPONENT = auto()  # (x): floor(log2(|x|)).
    SIGNIFICAND = auto()  # (x): its magnitude, scaled into [3/4, 3/2).
    SCALE = auto()  # (x, n): x * 2**floor(n).
    FIX_UP = auto()  # (result, x, table): replaces the result according to the class of x.
    LOOKUP = auto()  # (low, index, high): an entry of a table that fills two vectors.
    PERMUTE = auto()  # (table, index): an entry of a table that fills one.
    LOOKUP_BYTES = auto()  # (low, index, high): as LOOKUP, for each byte.
    LOOKUP_64_BYTES = auto()  # (four vectors, index): for each byte, one of theirs, or zero past their end.
    SHUFFLE_BYTES = auto()  # (table, index): for each byte, one of the same 16, or zero if its index is negative.


# These take their result from other lanes.
CROSSING: tuple[Effect, ...]
CROSSING = (Effect.LOOKUP, Effect.PERMUTE, Effect.LOOKUP_BYTES, Effect.LOOKUP_64_BYTES, Effect.SHUFFLE_BYTES)
CROSSING += (Effect.MATRIX_U8S8, Effect.MATRIX_S8S8, Effect.MATRIX_U8U8, Effect.MATRIX_BF16)


class Form(NamedTuple):
    """An instruction at one vector length. `needs` is for `Target.supports`, and `extra` follows the operands."""

    needs: str
    intrinsic: str
    extra: tuple[str, ...] = ()


class Instruction(NamedTuple):
    """`elements` are LLVM's element types, of the intrinsic's operands and then its result. `forms` is by lanes."""

    name: str
    effect: Effect
    elements: str
    meaning: Callable[..., Any]
    forms: dict[int, Form]
    takes_a_lane: bool = False  # Whether it has a form that repeats one lane of a factor, and so needs no broadcast.

    def lengths(self, target: Target) -> list[int]:
        """The numbers of lanes at which the target has it, shortest first."""
        return sorted(lanes for lanes, form in self.forms.items() if target.supports(form.needs))


_VNNI = "avxvnni | avx512vnni avx512vl"
_ALL_LANES, _CURRENT_ROUNDING = "i16 -1", "i32 4"
_UNMASKED_FLOATS = ("<16 x float> zeroinitializer", _ALL_LANES)
_UNMASKED_INTEGERS = ("<16 x i32> zeroinitializer", _ALL_LANES)
_FROM_THREE_QUARTERS, _NO_EXCEPTIONS = "i32 7", "i32 0"

# fmt: off
_ROWS = (
    Instruction("x86.dpbusd", Effect.DOT_U8S8, "i32 i8 i8 i32", meanings.dot_u8s8, {
        4: Form(_VNNI, "x86.avx512.vpdpbusd.128"),
        8: Form(_VNNI, "x86.avx512.vpdpbusd.256"),
        16: Form("avx512vnni", "x86.avx512.vpdpbusd.512"),
    }),
    Instruction("x86.dpwssd", Effect.DOT_S16, "i32 i16 i16 i32", meanings.dot_s16, {
        4: Form(_VNNI, "x86.avx512.vpdpwssd.128"),
        8: Form(_VNNI, "x86.avx512.vpdpwssd.256"),
        16: Form("avx512vnni", "x86.avx512.vpdpwssd.512"),
    }),
    Instruction("x86.dpbf16ps", Effect.DOT_BF16, "float bfloat bfloat float", meanings.dot_bf16, {
        4: Form("avx512bf16 avx512vl", "x86.avx512bf16.dpbf16ps.128"),
        8: Form("avx512bf16 avx512vl", "x86.avx512bf16.dpbf16ps.256"),
        16: Form("avx512bf16", "x86.avx512bf16.dpbf16ps.512"),
    }),
    Instruction("x86.pmaddwd", Effect.PAIR_SUM_S16, "i16 i16 i32", meanings.pair_sum_s16, {
        4: Form("sse2", "x86.sse2.pmadd.wd"),
        8: Form("avx2", "x86.avx2.pmadd.wd"),
        16: Form("avx512bw", "x86.avx512.pmaddw.d.512"),
    }),
    Instruction("x86.pmaddubsw", Effect.PAIR_SUMS_U8S8, "i8 i8 i16", meanings.pair_sums_u8s8, {
        4: Form("ssse3", "x86.ssse3.pmadd.ub.sw.128"),
        8: Form("avx2", "x86.avx2.pmadd.ub.sw"),
        16: Form("avx512bw", "x86.avx512.pmaddubs.w.512"),
    }),
    Instruction("x86.pmulhuw", Effect.HIGH_PRODUCTS_U16, "i16 i16 i16", meanings.high_products_u16, {
        4: Form("sse2", "x86.sse2.pmulhu.w"),
        8: Form("avx2", "x86.avx2.pmulhu.w"),
        16: Form("avx512bw", "x86.avx512.pmulhu.w.512"),
    }),
    Instruction("x86.cvtps2dq", Effect.ROUND_TO_INT, "float i32", meanings.round_to_int, {
        4: Form("sse2", "x86.sse2.cvtps2dq"),
        8: Form("avx", "x86.avx.cvt.ps2dq.256"),
        16: Form("avx512f", "x86.avx512.mask.cvtps2dq.512", (*_UNMASKED_INTEGERS, _CURRENT_ROUNDING)),
    }),
    Instruction("x86.cvttps2dq", Effect.TRUNCATE_TO_INT, "float i32", meanings.truncate_to_int, {
        4: Form("sse2", "x86.sse2.cvttps2dq"),
        8: Form("avx", "x86.avx.cvtt.ps2dq.256"),
        16: Form("avx512f", "x86.avx512.mask.cvttps2dq.512", (*_UNMASKED_INTEGERS, _CURRENT_ROUNDING)),
    }),
    Instruction("x86.rsqrt", Effect.RSQRT_12_BITS, "float float", meanings.rsqrt_12_bits, {
        4: Form("sse", "x86.sse.rsqrt.ps"),
        8: Form("avx", "x86.avx.rsqrt.ps.256"),
    }),
    Instruction("x86.rsqrt14", Effect.RSQRT_14_BITS, "float float", meanings.rsqrt_14_bits, {
        16: Form("avx512f", "x86.avx512.rsqrt14.ps.512", _UNMASKED_FLOATS),
    }),
    Instruction("x86.getexp", Effect.EXPONENT, "float float", meanings.exponent, {
        16: Form("avx512f", "x86.avx512.mask.getexp.ps.512", (*_UNMASKED_FLOATS, _CURRENT_ROUNDING)),
    }),
    Instruction("x86.getmant", Effect.SIGNIFICAND, "float float", meanings.significand, {
        16: Form(
            "avx512f", "x86.avx512.mask.getmant.ps.512", (_FROM_THREE_QUARTERS, *_UNMASKED_FLOATS, _CURRENT_ROUNDING)
        ),
    }),
    Instruction("x86.scalef", Effect.SCALE, "float float float", meanings.scale, {
        16: Form("avx512f", "x86.avx512.mask.scalef.ps.512", (*_UNMASKED_FLOATS, _CURRENT_ROUNDING)),
    }),
    Instruction("x86.fixupimm", Effect.FIX_UP, "float float i32 float", meanings.fix_up, {
        16: Form("avx512f", "x86.avx512.mask.fixupimm.ps.512", (_NO_EXCEPTIONS, _ALL_LANES, _CURRENT_ROUNDING)),
    }),
    Instruction("x86.permute2", Effect.LOOKUP, "float i32 float float", meanings.lookup, {
        16: Form("avx512f", "x86.avx512.vpermi2var.ps.512"),
    }),
    Instruction("x86.permps", Effect.PERMUTE, "float i32 float", meanings.permute, {
        8: Form("avx2", "x86.avx2.permps"),
        16: Form("avx512f", "x86.avx512.permvar.sf.512"),
    }),
    Instruction("x86.permute2b", Effect.LOOKUP_BYTES, "i8 i8 i8 i8", meanings.lookup_bytes, {
        16: Form("avx512vbmi", "x86.avx512.vpermi2var.qi.512"),
    }),
    Instruction("x86.pshufb", Effect.SHUFFLE_BYTES, "i8 i8 i8", meanings.shuffle_bytes, {
        4: Form("ssse3", "x86.ssse3.pshuf.b.128"),
        8: Form("avx2", "x86.avx2.pshuf.b"),
        16: Form("avx512bw", "x86.avx512.pshuf.b.512"),
    }),
    Instruction("arm.tbl", Effect.LOOKUP_64_BYTES, "i8 i8 i8 i8 i8 i8", meanings.lookup_64_bytes, {
        4: Form("aarch64", "aarch64.neon.tbl4.v16i8"),
    }),
    Instruction("arm.usdot", Effect.DOT_U8S8, "i32 i8 i8 i32", meanings.dot_u8s8, {
        4: Form("aarch64 i8mm", "aarch64.neon.usdot.v4i32.v16i8"),
    }, takes_a_lane=True),
    Instruction("arm.sdot", Effect.DOT_S8S8, "i32 i8 i8 i32", meanings.dot_s8s8, {
        4: Form("aarch64 dotprod", "aarch64.neon.sdot.v4i32.v16i8"),
    }, takes_a_lane=True),
    Instruction("arm.udot", Effect.DOT_U8U8, "i32 i8 i8 i32", meanings.dot_u8u8, {
        4: Form("aarch64 dotprod", "aarch64.neon.udot.v4i32.v16i8"),
    }, takes_a_lane=True),
    Instruction("arm.bfdot", Effect.DOT_BF16, "float bfloat bfloat float", meanings.dot_bf16_to_odd, {
        4: Form("aarch64 bf16", "aarch64.neon.bfdot.v4f32.v8bf16"),
    }, takes_a_lane=True),
    Instruction("arm.usmmla", Effect.MATRIX_U8S8, "i32 i8 i8 i32", meanings.of_matrices(meanings.dot_u8s8), {
        4: Form("aarch64 i8mm", "aarch64.neon.usmmla.v4i32.v16i8"),
    }),
    Instruction("arm.smmla", Effect.MATRIX_S8S8, "i32 i8 i8 i32", meanings.of_matrices(meanings.dot_s8s8), {
        4: Form("aarch64 i8mm", "aarch64.neon.smmla.v4i32.v16i8"),
    }),
    Instruction("arm.ummla", Effect.MATRIX_U8U8, "i32 i8 i8 i32", meanings.of_matrices(meanings.dot_u8u8), {
        4: Form("aarch64 i8mm", "aarch64.neon.ummla.v4i32.v16i8"),
    }),
    Instruction("arm.bfmmla", Effect.MATRIX_BF16, "float bfloat bfloat float",
                meanings.of_matrices(meanings.dot_bf16_to_odd), {
        4: Form("aarch64 bf16", "aarch64.neon.bfmmla"),
    }),
    Instruction("arm.fcvtl", Effect.WIDEN_F16, "half float", meanings.widen_f16, {
        4: Form("aarch64", "aarch64.neon.vcvthf2fp"),
    }),
    Instruction("arm.fcvtn", Effect.NARROW_TO_F16, "float half", meanings.narrow_to_f16, {
        4: Form("aarch64", "aarch64.neon.vcvtfp2hf"),
    }),
)
# fmt: on
INSTRUCTIONS = {row.name: row for row in _ROWS}


def find(target: Target, effect: Effect) -> Instruction | None:
    """The target's instruction with this effect, at any vector length."""
    return next((row for row in _ROWS if row.effect is effect and row.lengths(target)), None)


def has_instruction(target: Target, effect: Effect) -> bool:
    """Whether one instruction has this effect on a whole register."""
    row = find(target, effect)
    return row is not None and target.vector_bytes // 4 in row.lengths(target)


def names_of(*effects: Effect) -> tuple[str, ...]:
    """The functions with these effects, on any target."""
    return tuple(row.name for row in _ROWS if row.effect in effects)
