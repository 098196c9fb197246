"""Rough cycles that one vector operation keeps a core busy. The scheduler ranks choices by them."""

from __future__ import annotations

import math

from xdsl.ir import Operation

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import constant_of, function_of
from lanewise.ir.dialect.math_functions import DEAR
from lanewise.ir.index import Index, combine, product
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import is_size, nominal

_CYCLES = {
    **dict.fromkeys(("bitcast", "negf", "absf", "broadcast"), 0.25),
    **dict.fromkeys(("addf", "subf", "addi", "subi", "andi", "ori", "xori", "select"), 0.5),
    **dict.fromkeys(("maximumf", "minimumf", "fptosi.sat", "fptoui.sat", "truncf"), 2),
    **DEAR,
}
_CONSTANT_POWER = 12
LINE, PAGE = 64, 4096
# A core moves about this many bytes of a cached array in a cycle.
_BYTES_PER_CYCLE = 24
# An array this many times the second cache is unlikely to stay in the third.
UNCACHED = 16
# With this many streams, a core's own prefetcher keeps main memory busy.
MANY_STREAMS = 12


def arithmetic_cycles(op: Operation) -> float:
    function = function_of(op)
    if function == "powf" and constant_of(op.operands[1]) is not None:
        return _CONSTANT_POWER
    if function is None:
        return 1 if isinstance(op, ops.IndexOp) else 0
    return _CYCLES.get(function, 1)


def fetch_cycles(target: Target) -> tuple[float, float]:
    """For a line from the second cache and from the third, in the time of one FMA."""
    is_skylake_family = target.has_opmasks and "avx512vbmi" not in target.features
    return (6.5, 12) if is_skylake_family else (4.5, 7)


def minds_other_panels(target: Target) -> bool:
    """Measured: small panels that evict each other from Ice Lake's first cache slow a tile of four rows by a tenth."""
    return _is_ice_lake(target)


def least_load_cycles(target: Target) -> float:
    """For a load of any kind among FMAs, in the time of one. Measured: Ice Lake then makes one 512-bit load a cycle."""
    return 2 if _is_ice_lake(target) else 0


def wants_many_streams(target: Target, size: int) -> bool:
    """Measured: Ice Lake reads main memory 10% to 20% faster in eight streams than in one, with hints or not."""
    return _is_ice_lake(target) and size >= UNCACHED // 2 * target.l2


def least_hinted_bytes(target: Target) -> int:
    """Of an array that gains from prefetch hints. Measured: Ice Lake's third cache is slow enough to need them too."""
    return (1 if _is_ice_lake(target) else UNCACHED) * target.l2


def _is_ice_lake(target: Target) -> bool:
    return "avx512vbmi" in target.features and "avx512bf16" not in target.features


def work(band: ops.BandOp) -> Index:
    """The cycles of a whole scheduled nest, in terms of the run-time sizes."""
    return _sixty_fourths(band, 1, 1) // 64


def _sixty_fourths(band: ops.BandOp, lanes: int, reuse: int) -> Index:
    lanes *= math.prod(plan.lanes for plan in band.plans)
    cycles, parts = 0.0, []
    if isinstance(band, ops.LoopOp):
        reuse *= math.prod(plan.unroll for plan in band.plans)
    for op in band.body.ops:
        if isinstance(op, ops.BandOp):
            parts.append((_sixty_fourths(op, lanes, reuse), 1))
        elif not isinstance(op, ops.AccessOp):
            cycles += arithmetic_cycles(op) / lanes
        elif all(variable in op.offset.variables for variable in band.variables[-1:]):
            shared = isinstance(band, ops.ReduceOp) and reuse > 8
            cycles += max(op.array.type.itemsize / _BYTES_PER_CYCLE, 0.5 / lanes) / (reuse if shared else 1)
    extents = (e if all(map(is_size, e.variables)) else Index.of(min(e.hi, 16 * nominal(e))) for e in band.extents)
    return combine(parts, math.ceil(64 * cycles)) * product(extents)
