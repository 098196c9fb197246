"""The sums of products that miss their dot-product instruction, each with the matcher's reason and a remedy."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.build import Build
from lanewise.explain.nests import line_of
from lanewise.explain.words import listed, place
from lanewise.ir.dialect import ops
from lanewise.passes.core.rebuild import walk
from lanewise.passes.math.dot_products import SMALL_WEIGHT, DotMatcher, DotProduct, Miss
from lanewise.passes.math.select_dots import SelectDots

_MISSES = "misses the dot-product instruction:"
_REASONS = {
    Miss.NO_INSTRUCTION: f"{_MISSES} {{target}} has none for this type. On a CPU that has one, the kernel uses it.",
    Miss.ONLY_PAIRS: (
        "takes two products a step, not four: {target} has no dot-product instruction for bytes, such as VNNI. "
        f"Signed weights within ±{SMALL_WEIGHT}, passed as `lw.constant`, take four here too."
    ),
    Miss.WIDE_OPERAND: f"{_MISSES} an operand is stored in 16 bits. If its values fit, store it as int8 or uint8.",
    Miss.FLOAT_SUM: (
        f"{_MISSES} the bytes are summed as floats. Multiply and sum them in int32, then convert and scale the total."
    ),
    Miss.WIDE_SUM: (
        f"{_MISSES} the sum has 64 bits, NumPy's default, and is not sure to fit 32. If it does, compute it in int32 "
        "and pass `dtype=np.int32` to `sum`."
    ),
    Miss.MAY_WRAP: (
        f"{_MISSES} some of its arithmetic has under 32 bits and may wrap. Widen each byte with `astype(np.int32)` "
        "first, and sum in int32."
    ),
    Miss.COMPUTED_FACTOR: (
        f"{_MISSES} a factor is more than a stored byte plus an offset that all terms share. Compute that factor "
        "into an array of bytes in an earlier kernel, or split the sum where the offset changes."
    ),
    Miss.IRREGULAR: (
        f"{_MISSES} its length or its mask changes with an outer loop, or it writes as it goes. Sum over whole axes, "
        "and mask the result."
    ),
    Miss.NO_CONTIGUOUS_AXIS: (
        f"{_MISSES} no summed axis is contiguous in both operands, and packing them would not pay. Store a summed "
        "axis last in memory, or pass fixed weights as `lw.constant`."
    ),
}


def missed_dot_products(build: Build) -> Iterator[str]:
    kernel = ops.kernel_of(build.module(build.stages[build.stages.index(SelectDots.name) - 1]))
    matcher = DotMatcher(kernel)
    for op in walk(kernel, ops.ReduceOp):
        found = matcher.match(op)
        if miss := found.miss if isinstance(found, DotProduct) else found:
            axes = listed(f"`{axis.name}`" for axis in op.variables)
            where = f" ({place(line)})" if (line := line_of(op)) else ""
            yield f"The sum over {axes}{where} {_REASONS[miss].format(target=build.target.name)}"
