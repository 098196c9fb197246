"""What is inlined, what is stored, and what the program says of itself."""

import re
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.trace import trace
from support.language import check, ir_of, sample

MATRIX = ArrayArgument("float32", (8, 8), (32, 4))


def counts(function, *args, **kwargs):
    text = ir_of(function, *args, **kwargs)
    return text.count("lw.loop"), re.findall(r'lw\.alloc "\w+" (\w+\[.*?\])', text)


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def test_no_reduction_or_dear_value_is_computed_twice():
    assert counts(softmax, sample((3, 5))) == (4, ["float32[3]", "float32[3, 5]", "float32[3]"])
    assert ir_of(softmax, sample((3, 5))).count("math.exp") == 1


def test_both_forms_give_one_program():
    def named(x):
        i, j = x.axes("i j")
        e = np.exp(x[i, j] - x[i, j].max(j))
        return lw.array(e / e.sum(j), i, j)

    named.__name__ = "softmax"
    assert trace(named, {"x": MATRIX}).digest == trace(softmax, {"x": MATRIX}).digest


def test_a_cheap_value_is_recomputed():
    def normalized(x):
        centred = x - x.mean(1, keepdims=True)
        return centred * lw.rsqrt((centred * centred).mean(1, keepdims=True))

    assert counts(normalized, sample((3, 5))) == (2, ["float32[3]", "float32[3]"])


def test_a_product_and_its_epilogue_are_one_loop():
    assert counts(lambda a, b, c: np.tanh(a @ b + c).T, sample((3, 4)), sample((4, 5)), sample(5)) == (1, [])


def test_a_dear_operand_of_a_product_is_stored_in_its_narrow_type():
    def chain(a, b):
        return (a @ b).astype(np.uint8) @ b.T

    assert counts(chain, sample((3, 4), "uint8"), sample((4, 5), "int8")) == (2, ["uint8[3, 5]"])


def test_a_window_over_a_dear_value_stores_the_value_and_not_the_windows():
    def convolve(x, w):
        (o, r), (i,) = w.axes("o r"), x.axes("i")
        return lw.array((np.exp(x).padded(1)[i + r - 1] * w[o, r]).sum(r), o, i)

    assert counts(convolve, sample(9), sample((4, 3))) == (2, ["float32[9]"])


def test_results_that_share_work_share_a_loop():
    def pair(x):
        e = np.exp(x)
        return e * x, e + 1

    assert counts(pair, sample((3, 5))) == (1, [])


def test_a_value_is_stored_by_the_first_loop_that_visits_all_of_it():
    def twice(x):
        e = np.exp(x)
        t = np.tanh(e)
        return e[1:] + t[1:] - t[:-1]

    def hosted(x):
        e = np.exp(x)
        t = np.tanh(e)
        return e + t + t[::-1]

    check(twice, sample(9))
    check(hosted, sample(9))
    assert counts(hosted, sample(9)) == (2, ["float32[9]", "float32[9]"])


def test_a_stored_value_that_is_returned_lives_in_the_result():
    assert counts(lambda x: (np.exp(x).sum(0), np.exp(x)), sample((3, 5))) == (2, [])


def test_only_the_elements_that_are_used_are_computed():
    assert counts(lambda x: x + np.exp(x)[0], sample((30, 5))) == (2, ["float32[5]"])


@pytest.mark.parametrize("layout", ["channels last", "blocked"])
def test_scratch_follows_the_layout_of_its_source(layout):
    x = sample((2, 3, 4, 16)).transpose(0, 3, 1, 2)
    text = ir_of(softmax, lw.blocked(x, "nChw8c") if layout == "blocked" else x)
    layouts = dict(re.findall(r'"(x|e)" (.*)', text))
    assert layouts["e"] == layouts["x"]


def test_loops_take_the_users_names_through_whole_array_operations():
    def rows(x):
        row, column = x.axes("row column")
        return lw.array(x[row, column].sum(column), row) * 2

    assert re.search(r"lw.loop %row < 3 .*lw.reduce addf %column < 5", ir_of(rows, sample((3, 5))), re.S)


def test_long_chains_need_no_recursion_and_stay_linear():
    def chain(x):
        for _ in range(2000):
            x = (x + 1).T
        return x

    def stencils(x):
        for _ in range(60):
            x = (x[1:] + x[:-1]) / 2
        return x

    def sums(x):
        for _ in range(100):
            x = x[None].sum(0)
        return x

    check(chain, sample((2, 2)))
    check(stencils, sample(64))
    check(sums, sample(3))
    assert ir_of(stencils, sample(64)).count("arith.addf") <= 60 * 4


def test_the_digest_sees_the_program_and_not_its_lines():
    def digest(function, x=MATRIX):
        return trace(function, {"x": x}).digest

    first = digest(lambda x: x + 0.0)
    assert first == digest(lambda x: x + 0.0)
    others = [lambda x: x + -0.0, lambda x: x - 0.0, lambda x: x.T + 0.0, lambda x: (x + 0.0).astype(np.float16)]
    transposed = digest(lambda x: x + 0.0, ArrayArgument("float32", (8, 8), (4, 32)))
    assert len({first, transposed, *map(digest, others)}) == 6


def test_tracing_imports_no_xdsl_and_gives_every_process_one_digest():
    script = """if True:
        import sys
        from lanewise.dsl.arguments import ArrayArgument
        from lanewise.dsl.trace import trace
        from lanewise.primitives import lrn_backward
        x = ArrayArgument("float32", (2, 8, 3, 3), (288, 36, 12, 4))
        print(trace(lrn_backward.function, {"x": x, "dy": x}, {"within": True}, dynamic=True).digest)
        assert "xdsl" not in sys.modules
    """
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("function", "in_place"),
    [(lambda x: x + 1, True), (softmax, True), (lambda x: x.T, False), (lambda x: x - x[0], False)],
)
def test_aliasing_facts(function, in_place):
    program = trace(function, {"x": MATRIX}, out=[MATRIX])
    assert program.in_place == ((1, 0),) * in_place
    assert (program.written, program.used) == ({1}, {0, 1})
