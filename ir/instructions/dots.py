"""The dot products that the IR has on every target. Each takes a total and two words that hold its elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.ir.instructions import meanings
from lanewise.ir.instructions.table import Effect


class Dot(NamedTuple):
    """It adds `group` products. `signed` is for each factor, and `effect` is that of its best instruction."""

    group: int
    signed: tuple[bool, bool]
    effect: Effect
    meaning: Callable[..., Any]


DOTS = {
    "dot.u8s8": Dot(4, (False, True), Effect.DOT_U8S8, meanings.dot_u8s8),
    "dot.u8s8.small": Dot(4, (False, True), Effect.DOT_U8S8, meanings.dot_u8s8),
    "dot.s8s8": Dot(4, (True, True), Effect.DOT_S8S8, meanings.dot_s8s8),
    "dot.u8u8": Dot(4, (False, False), Effect.DOT_U8U8, meanings.dot_u8u8),
    "dot.s16": Dot(2, (False, True), Effect.DOT_S16, meanings.dot_s16),
    "dot.bf16": Dot(2, (False, False), Effect.DOT_BF16, meanings.dot_bf16),
}

# With this suffix, the words have 64 bits: it is that dot product of their low halves, and then of their high ones.
WIDE = ".wide"
_MATRICES = {
    "dot.u8s8": Effect.MATRIX_U8S8,
    "dot.s8s8": Effect.MATRIX_S8S8,
    "dot.u8u8": Effect.MATRIX_U8U8,
    "dot.bf16": Effect.MATRIX_BF16,
}
DOTS |= {
    name + WIDE: Dot(2 * DOTS[name].group, DOTS[name].signed, effect, meanings.of_wide_words(DOTS[name].meaning))
    for name, effect in _MATRICES.items()
}
