"""Which instruction each operation becomes. Nothing here is run, so every target is checked on every host."""

import pytest

from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.ir import errors
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.dialect.function_types import FUNCTIONS
from lanewise.ir.index import lane
from support.assembly import count, hot_loop, instructions, spills
from support.low_level import declare, lowered

COLUMNS = ("znver4", "alderlake", "sse4.1", "aarch64")
REFUSED = "-"
TABLE = """
addf           float32  float32  vaddps          vaddps          addps      fadd
subf           float64  float64  vsubpd          vsubpd          subpd      fsub
mulf           float32  float32  vmulps          vmulps          mulps      fmul
divf           float32  float32  vdivps          vdivps          divps      fdiv
sqrt           float32  float32  vsqrtps         vsqrtps         sqrtps     fsqrt
fma            float32  float32  vfmadd          vfmadd          -          fmla
negf           float32  float32  vp?xor          vxorps          xorps      fneg
absf           float32  float32  vp?and          vandps          andps      fabs
copysign       float32  float32  vpternlog       vorps           orps       bi[ft]|bsl
floor          float32  float32  vrndscaleps     vroundps        roundps    frintm
ceil           float32  float32  vrndscaleps     vroundps        roundps    frintp
trunc          float64  float64  vrndscalepd     vroundpd        roundpd    frintz
roundeven      float32  float32  vrndscaleps     vroundps        roundps    frintn
addi           int32    int32    vpaddd          vpaddd          paddd      add
muli           int32    int32    vpmulld         vpmulld         pmulld     mul
maxsi          int32    int32    vpmaxsd         vpmaxsd         pmaxsd     smax
minui          int32    int32    vpminud         vpminud         pminud     umin
absi           int32    int32    vpabsd          vpabsd          pabsd      abs
shrsi          int32    int32    vpsravd         vpsravd         psrad      sshl
extsi          int8     int32    vpmovsxbd       vpmovsxbd       pmovsxbd   sshll
extui          int16    int32    vpmovzxwd       vpmovzxwd       pmovzxwd   ushll
trunci         int32    int8     vpmovdb         vpshufb         pshufb     xtn|uzp1
sitofp         int32    float32  vcvtdq2ps       vcvtdq2ps       cvtdq2ps   scvtf
fptosi         float32  int32    vcvttps2dq      vcvttps2dq      cvttps2dq  fcvtzs
extf           float32  float64  vcvtps2pd       vcvtps2pd       cvtps2pd   fcvtl
extf           float16  float32  vcvtph2ps       vcvtph2ps       -          fcvtl
truncf         float32  float16  vcvtps2ph       vcvtps2ph       -          fcvtn
truncf         float64  float16  -               -               -          -
truncf         float32  bfloat16 -               -               -          -
exp            float32  float32  -               -               -          -
"""
ROWS = [row.split() for row in TABLE.strip().splitlines()]


def assembly_of(name, compute, arity=2, source="float32", result="float32", guards=lambda n, at: ()):
    target, b = targets.resolve(name), Builder()
    lanes = target.vector_bytes // 4
    n, at = b.size("n"), lane(lanes).index
    arrays = [declare(b, f"x{number}", source, n) for number in range(arity)]
    out = declare(b, "out", result, n, written=True)
    value_type = types.vector(types.STORAGE[source], lanes)
    operands = [b.load(x, at * ITEMSIZE[source], value_type, guards(n, at)) for x in arrays]
    b.store(out, at * ITEMSIZE[result], compute(b, *operands), guards(n, at))
    return codegen.generate(lowered(b, target), target).assembly


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row[:3]))
def test_functions(row):
    function, source, result, *wanted = row

    def compute(b, *operands):
        return b.apply(function, *operands, to=types.STORAGE[result])

    for name, mnemonic in zip(COLUMNS, wanted, strict=True):
        if mnemonic == REFUSED:
            with pytest.raises(errors.InvalidValue, match=function):
                assembly_of(name, compute, FUNCTIONS[function].arity, source, result)
        else:
            assembly = assembly_of(name, compute, FUNCTIONS[function].arity, source, result)
            assert count(assembly, f"^({mnemonic})") and not count(assembly, r"^(call|bl) "), assembly


@pytest.mark.parametrize(("name", "mnemonic"), [("avx512", "vmaxps"), ("avx2", "vmaxps"), ("sse4.1", "maxps")])
def test_selecting_the_greater_is_one_instruction(name, mnemonic):
    assert count(assembly_of(name, lambda b, x, y: b.apply("select", b.apply("cmpf.ogt", x, y), x, y)), mnemonic) == 1


@pytest.mark.parametrize(("name", "mnemonic"), [("avx512", "valignd"), ("avx2", "vpalignr"), ("sse4.1", "palignr")])
def test_a_lane_shift_needs_no_table(name, mnemonic):
    def compute(b, x, y):
        shifted = b.shuffle(b.apply("sqrt", x), b.apply("sqrt", y), range(1, types.lanes(x.type) + 1))
        return b.apply("addf", shifted, x)

    assert count(assembly_of(name, compute), mnemonic) == 1


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("guards", [lambda n, at: (10 - at,), lambda n, at: (n - 1 - at,)], ids=["static", "dynamic"])
def test_a_tail_is_one_opmask(dtype, guards):
    assembly = assembly_of("avx512", lambda b, x, y: b.apply("addi", x, y), 2, dtype, dtype, guards)
    assert (count(assembly, "^kmov"), count(assembly, "{k1}"), count(assembly, "^j")) == (1, 3, 0)


def test_a_vector_in_a_missing_row_is_not_left_to_its_mask():
    """Masking off every lane is correct, but very slow where the address is not mapped."""
    assembly = assembly_of("avx512", lambda b, x: x, 1, guards=lambda n, at: (10 - at, n - 1))
    assert count(assembly, "^(cmov|j)") >= 2 and not count(assembly, "^kand")


@pytest.mark.parametrize("name", ["avx2", "sse4.1", "aarch64"])
def test_a_known_tail_without_masked_moves_takes_a_few_instructions(name):
    assembly = assembly_of(name, lambda b, x: x, 1, "int8", "int8", lambda n, at: (2 - at,))
    assert len(instructions(assembly)) <= 14, assembly


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "mnemonic"), [("float32", "vfmadd231ps"), ("int32", "vpdpbusd")])
def test_a_register_tile_has_no_spill_and_no_move(dtype, mnemonic, is_dynamic):
    target, b = targets.resolve("znver4"), Builder()
    depth = b.size("depth") if is_dynamic else 256
    a, w = declare(b, "a", dtype, 6, depth), declare(b, "w", dtype, depth, 64)
    out = declare(b, "out", dtype, 6, 64, written=True)
    scalar, at = types.STORAGE[dtype], lane(16).index
    vector = types.vector(scalar, 16)

    def step(k, sums):
        results = []
        for number, total in enumerate(sums):
            y = b.load(w, (k * 64 + number % 4 * 16 + at) * 4, vector)
            x = b.load(a, (k + depth * (number // 4)) * 4, scalar)
            results.append(b.apply("fma", x, y, total) if dtype == "float32" else b.apply("x86.dpbusd", total, x, y))
        return results

    for number, total in enumerate(b.iterate("k", 0, depth, step, [b.constant(0, vector)] * 24)):
        b.store(out, (number * 16 + at) * 4, total)
    loop = hot_loop(codegen.generate(lowered(b, target), target).assembly)
    assert (count(loop, f"^{mnemonic} zmm"), count(loop, "zmm"), spills(loop)) == (24, 24 + 4 + 6, [])
    assert len(loop) - count(loop, "zmm") <= (10 if is_dynamic else 4)
