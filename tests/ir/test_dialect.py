"""The ops behave as xDSL's own do: they clone, verify, take patterns, and print in a generic form that MLIR reads."""

import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from xdsl.dialects.builtin import f32
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.transforms.common_subexpression_elimination import cse
from xdsl.utils.exceptions import VerifyException

import lanewise as lw
from lanewise import dialect, primitives
from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.ir.dialect import ops
from lanewise.passes import pipeline
from lanewise.passes.core.rebuild import Rebuilder
from support.stages import stage_texts, traced

ROWS = lw.spec((33, 70), np.float32)
IMAGE = lw.spec((1, 20, 9, 9), np.float32, layout="nChw16c")
CALLS = {
    "softmax": (primitives.softmax.options(dynamic=True), (ROWS,), {}),
    "lrn": (primitives.lrn, (IMAGE,), {}),
    "qconv2d": (
        primitives.qconv2d,
        (lw.spec((1, 8, 5, 5), np.uint8), lw.constant(np.ones((8, 8, 3, 3), np.int8))),
        {"padding": 1},
    ),
    "copy": (primitives.copy, (lw.spec(2**23, np.float32), lw.spec(2**23, np.float32)), {}),
    "narrow": (primitives.elu, (lw.spec(9, "bfloat16"),), {}),
}


def module_of(name):
    kernel, args, kwargs = CALLS[name]
    return traced(kernel, *args, **kwargs)


def generic(module):
    text = io.StringIO()
    Printer(text, print_generic_format=True).print_op(module)
    return text.getvalue()


@pytest.mark.parametrize(("name", "target"), [*((name, "skylake-avx512") for name in CALLS), ("softmax", "cuda")])
def test_both_forms_parse_back_with_xdsl_at_every_stage(name, target):
    kernel, args, kwargs = CALLS[name]
    texts = list(stage_texts(kernel.options(target=target), *args, **kwargs).values())
    for text in (texts[0], texts[len(texts) // 3], texts[-1]):
        module = dialect.parse(text)
        for form in (generic(module), text, str(module)):
            again = Parser(dialect.context(), form).parse_module()
            again.verify()
            assert again.is_structurally_equivalent(module)
            assert dialect.to_text(again) == text


@pytest.mark.skipif(not shutil.which("mlir-opt"), reason="mlir-opt is not on the path")
@pytest.mark.parametrize("name", CALLS)
def test_mlir_reads_the_generic_form_of_traced_ir(name):
    module = module_of(name)
    command = ["mlir-opt", "--allow-unregistered-dialect", "--mlir-print-op-generic"]
    echo = subprocess.run(command, input=generic(module), capture_output=True, text=True, check=False)
    assert not echo.returncode, echo.stderr
    assert re.findall(r'"(\w+\.\w+)"\(', echo.stdout) == [op.name for op in module.walk()]


@pytest.mark.parametrize("name", ["softmax", "qconv2d"])
def test_a_clone_compiles_alike_and_leaves_the_original_alone(name):
    module, target = module_of(name), targets.resolve("haswell")
    before, clone = generic(module), module.clone()
    pipeline.run(clone, target)
    assert generic(module) == before
    pipeline.run(module, target)
    assert codegen.generate(clone, target).llvm == codegen.generate(module, target).llvm


def test_properties_are_hashable_and_read_only():
    for op in module_of("lrn").walk():
        assert len(set(op.properties.items())) == len(op.properties)
    with pytest.raises(AttributeError):
        ops.kernel_of(module_of("lrn")).stage = "block"


@pytest.mark.parametrize("kind", list(dialect.LW.operations), ids=lambda kind: kind.name)
def test_an_op_with_nothing_in_it_does_not_verify(kind):
    with pytest.raises(VerifyException):
        kind.create(result_types=[f32]).verify_()


def test_a_copied_op_keeps_all_its_properties():
    module = module_of("copy")
    pipeline.run(module, targets.resolve("skylake-avx512"))
    kernel = ops.kernel_of(module)
    assert " streaming " in dialect.to_text(module)
    copy = Rebuilder(kernel).run().kernel(kernel.label, kernel.stage, kernel.target)
    assert str(copy) == str(kernel)


def test_a_pattern_can_change_an_index():
    class Reverse(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: dialect.ReadOp, rewriter):
            (index,), (extent,) = op.position, op.array.type.shape
            rewriter.replace(op, dialect.ReadOp(op.buffer, [extent - 1 - index]))

    x = np.arange(37, dtype=np.float32)
    module = dialect.parse(lw.kernel(lambda x: x * 2).options(dynamic=True).compile(x).ir()).clone()
    PatternRewriteWalker(Reverse(), apply_recursively=False).rewrite_module(module)
    np.testing.assert_array_equal(lw.from_ir(generic(module))(x), x[::-1] * 2)


def test_xdsls_passes_see_memory_effects():
    module = dialect.parse("""lw.kernel "k" version 1 {
      %x = lw.argument float32[2] written
      %a = lw.read %x[0] : f32
      %b = lw.read %x[0] : f32
      %sum = arith.addf %a, %b : f32
      lw.write %sum, %x[0] : f32
      %c = lw.read %x[0] : f32
      lw.write %c, %x[1] : f32
    }""")
    cse(module)
    assert sum(isinstance(op, dialect.ReadOp) for op in module.walk()) == 2
