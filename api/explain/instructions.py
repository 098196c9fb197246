"""What an instruction does, in words for someone who has never read assembly."""

from __future__ import annotations

import re

MULTIPLY_ADD, ARITHMETIC, LOAD, STORE = "multiply-add", "arithmetic", "load", "store"
SHUFFLE, COPY, SPILL, CONTROL = "shuffle", "register copy", "spill", "loop control"

# The first match counts. x86 mnemonics are matched without their leading `v`.
_MNEMONICS = (
    (r"fn?m(add|sub)|fml[as]", MULTIPLY_ADD, "multiply and add, in one step"),
    (r"pdpbusd|[su]{1,2}dot", MULTIPLY_ADD, "multiply 4 pairs of bytes in each lane and add them to it"),
    (r"pdpwssd", MULTIPLY_ADD, "multiply 2 pairs of int16 in each lane and add them to it"),
    (r"dpbf16|bfdot", MULTIPLY_ADD, "multiply 2 pairs of bfloat16 in each lane and add them to it"),
    (r"([su]{1,2}|bf)mmla", MULTIPLY_ADD, "multiply two small matrices and add the 2x2 result"),
    (r"pmadd", MULTIPLY_ADD, "multiply pairs of small integers and sum each pair"),
    (r"p?gather", LOAD, "fetch each lane from its own address (slow)"),
    (r"p?scatter", STORE, "write each lane to its own address (slow)"),
    (r"prefetch|prfm", LOAD, "ask the cache for data that is needed soon"),
    (r"p?align|p?s[lr]ldq|ext$", SHUFFLE, "shift lanes across two neighbouring vectors"),
    (r"p?broadcast|dup|ld1r", SHUFFLE, "copy one value into every lane"),
    (
        r"perm|p?shuf|p?unpck|mov(s[hl]|d)dup|mov(hl|lh)ps|p?expand|p?compress|zip|uzp|trn|tbl",
        SHUFFLE,
        "rearrange lanes",
    ),
    (r"p?ins|p?extr", SHUFFLE, "move part of a vector in or out"),
    (r"pmov[sz]x", ARITHMETIC, "widen integers"),
    (r"pmov(u?s)?[qdw][dwb]$|pack", ARITHMETIC, "narrow integers"),
    (r"k[a-z]+|pmov.2m|pmovm2", ARITHMETIC, "compute a mask, one bit for each lane"),
    (r"p?(mask)?mov|lddqu|ldu?[rp1]|stu?[rp1]|fmov", COPY, "copy a register"),
    (r"f?(div|sqrt)|[isu]div", ARITHMETIC, "divide or take a square root (slow)"),
    (r"rsqrt|rcp", ARITHMETIC, "estimate 1/x or 1/sqrt(x)"),
    (r"[pf]?(add|sub)", ARITHMETIC, "add or subtract"),
    (r"[pfi]?mul", ARITHMETIC, "multiply"),
    (r"[pfsu]?(max|min)|range", ARITHMETIC, "take the larger or the smaller"),
    (r"p?cmp|u?comi|p?test|fpclass|f?cm", ARITHMETIC, "compare"),
    (r"p?blend|bsl|bi[tf]", ARITHMETIC, "choose between two values in each lane"),
    (r"f?cvt|[su]cvtf", ARITHMETIC, "convert to another type"),
    (r"rndscale|round|frint|reduce", ARITHMETIC, "round"),
    (r"scalef|getexp|getmant", ARITHMETIC, "work on a float's exponent"),
    (r"fixupimm", ARITHMETIC, "put right the results for zero, infinity and NaN"),
    (r"p?(and|x?or|ternlog)|eor", ARITHMETIC, "combine bits; xor of a register with itself gives zero"),
    (r"ps[lr][la]|s[ah][lr]", ARITHMETIC, "shift bits"),
)
_VECTOR_REGISTER = re.compile(r"\b(?:[xyz]mm|[vq])(\d+)\b")
_JUMP = re.compile(r"j[a-z]+|b(\.[a-z]+)?|[ct]bn?z")
_ONE_LANE = re.compile(r"i?div|[su]div|imul|v?(?!broadcast|mov|p)\w+s[sd]|v?cvtt?u?s[sdi]2\w+")


def describe(text: str, computes: bool) -> tuple[str, str]:
    """The instruction's kind and meaning. `computes` tells arithmetic on plain integers from work on addresses."""
    mnemonic, _, operands = text.replace("{vex}", "").strip().partition(" ")
    if is_jump(text):
        return CONTROL, "jump; going back repeats a loop"
    if mnemonic == "ret":
        return CONTROL, "return to the caller"
    stem = mnemonic.removeprefix("v")
    known = next((entry[1:] for entry in _MNEMONICS if re.match(entry[0], stem)), None)
    kind, meaning = known or (ARITHMETIC, "compute")
    on_vectors = bool(_VECTOR_REGISTER.search(operands)) or mnemonic.startswith("k")
    if "[" in operands and mnemonic not in ("lea", "cmp", "test") and not mnemonic.startswith(("prefetch", "prfm")):
        if "[" in operands.partition(",")[0] or mnemonic.startswith("st"):
            return STORE, meaning if kind == STORE else "write to memory"
        if kind == COPY:
            return LOAD, "read from memory"
        if "broadcast" in mnemonic:
            return LOAD, "read one value into every lane"
    if not on_vectors and not computes and kind != LOAD:
        return CONTROL, "count, or compute an address"
    return kind, meaning


def is_jump(text: str) -> bool:
    return bool(_JUMP.fullmatch(text.partition(" ")[0]))


def is_one_lane(text: str) -> bool:
    mnemonic, _, operands = text.partition(" ")
    # Arm spells a multiply alike for one lane and for a vector.
    return bool(_ONE_LANE.fullmatch(mnemonic)) or (mnemonic == "mul" and not _VECTOR_REGISTER.search(operands))


def vector_registers(text: str) -> set[int]:
    return set(map(int, _VECTOR_REGISTER.findall(text)))
