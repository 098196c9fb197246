"""The instructions that the PTX uses, and the faults that the simulator would find in it."""

import re

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import reduce, relu, softmax
from support.cuda.memory import Fault, Memory
from support.cuda.ptx import entries_of


@pytest.fixture(autouse=True)
def _no_device(describe_devices_as):
    describe_devices_as()


def ptx(kernel, shape, dtype=np.float32, **parameters):
    return kernel.options(target="cuda").compile(lw.spec(shape, dtype), **parameters).asm()


def test_a_guard_or_a_tail_is_no_loop():
    (entry,) = entries_of(ptx(reduce, (1001, 139), axis=1)).values()
    jumps = [(at, entry.labels[operands[0]]) for at, (_, name, operands) in enumerate(entry.code) if "bra" in name]
    assert jumps and all(target > at for at, target in jumps)


def test_small_indices_are_divided_and_compared_in_32_bits():
    text = ptx(reduce, (21, 5, 41, 782), axis=1)
    assert "mul.hi" in text and "setp" in text
    assert not re.search(r"(mul\.hi|div|setp\.\w+)\.[bsu]64", text)


@pytest.mark.parametrize("architecture", ["sm_70", "sm_80"])
def test_ampere_has_one_instruction_for_a_maximum_and_for_bfloat16(architecture, describe_devices_as):
    describe_devices_as(cpu=architecture)
    text, is_ampere = ptx(softmax, (1024, 1024), ml_dtypes.bfloat16), architecture == "sm_80"
    assert ("max.NaN.f32" in text) == ("cvt.rn.bf16.f32" in text) == is_ampere
    assert bool(re.search(r"setp\.\w+\.f32", text)) != is_ampere


def test_float16_is_converted_by_the_hardware():
    text = ptx(relu, (4096,), np.float16)
    assert "cvt.f32.f16" in text and "cvt.rn.f16.f32" in text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.b32 %r1, [%rd1+8];", "bytes 8 to 8 of a block of 8"),
        ("ld.global.b32 %r1, [%rd1+2];", "misaligned"),
        ("ld.global.b32 %r1, [%rd1+-4];", "no memory is allocated"),
        ("mov.b64 %rd2, 0; st.shared.b32 [%rd2], 1;", "of a block of 0"),
        ("setp.eq.b32 %p1, %tid.x, 0; @%p1 bra $end; bar.sync 0; $end:", "the same barrier"),
    ],
)
def test_the_simulator_refuses_what_a_gpu_might(body, message):
    memory = Memory(0)
    memory.commit(address := memory.reserve(), 8)
    text = f".entry f(.param .u64 p) .reqntid 2 {{ ld.param.b64 %rd1, [p]; {body} ret;\n}}"
    with pytest.raises(Fault, match=message):
        entries_of(text)["f"].run(memory, 1, [address.to_bytes(8, "little")])
