"""What the backward pass is made of, which decides its speed and its memory."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives as p
from support.language import ir_of


def floats(*shape):
    return lw.spec(shape, np.float32)


def scratch(text):
    """The name and the number of elements of each array."""
    found = re.findall(r'lw\.alloc "([a-z]+)\d*" \w+\[([\d, ]*)\]', text)
    return [(name, int(np.prod(eval(f"[{shape}]")))) for name, shape in found]


@pytest.mark.parametrize("wrt", ["x", "w"])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"dilation": 2, "groups": 2}], ids=str)
def test_a_convolutions_gradient_is_one_contraction(wrt, options):
    x, w = floats(2, 16, 13, 13), floats(32, 16 // options.get("groups", 1), 3, 3)
    side = (14 - 2 * options.get("dilation", 1)) // options.get("stride", 1) + 1
    text = ir_of(lw.vjp(p.conv2d, wrt), floats(2, 32, side, side), x, w, padding=1, **options)
    assert [text.count(op) for op in ("lw.loop", "lw.reduce", "lw.range", "lw.alloc")] == [1, 1, 0, 0]
    assert re.search(r"(%\d+) = arith.mulf.*\n\s*lw.yield \1", text)


def test_a_deconvolutions_data_gradient_is_a_plain_convolution():
    arguments = floats(1, 8, 12, 12), floats(1, 8, 6, 6), floats(8, 8, 4, 4)
    text = ir_of(lw.vjp(p.conv_transpose2d, "x"), *arguments, stride=2, padding=1)
    assert "lw.reduce addf %r < 4, %s < 4, %oc < 8 :" in text and "arith.select" not in text


def test_only_a_lookup_with_many_candidates_is_a_scatter():
    labels = lw.spec((64,), np.int64)
    assert "lw.range" not in ir_of(lw.grad(p.cross_entropy), floats(64, 100), labels)
    assert ir_of(lw.vjp(p.embedding, "table"), floats(64, 8), labels, floats(100, 8)).count("lw.range") == 1


def test_a_tape_has_only_what_is_overwritten_and_read():
    def kept(x):
        y = x.copy()
        for t in lw.range(1, len(x)):
            y[t] = np.sin(y[t - 1]) * x[t]
        return y

    def tapes(function):
        return [size for name, size in scratch(ir_of(lw.vjp(function), floats(50, 8), floats(50, 8))) if name == "tape"]

    assert tapes(kept) == tapes(lambda x: x.cumsum(0)) == []
    assert tapes(lambda x: x.cumprod(0)) == [50 * 8]


def test_a_recurrent_weights_gradient_is_one_product_after_the_loop():
    state, weights = floats(4, 64), floats(64, 64)
    text = ir_of(lw.vjp(p.rnn, "w_hh"), (floats(9, 4, 64), None), floats(9, 4, 64), state, weights, weights, None)
    assert re.search(r"\n  lw.loop %\w+ < 64, %\w+ < 64 {\n.* lw.reduce addf %t < 9, %\w+ < 4 ", text)


def test_an_unrolled_loop_takes_work_in_proportion_to_its_steps():
    def unrolled(x):
        y = np.zeros(x.shape, x.dtype)
        for t in range(1, len(x)):
            y[t] = np.sin(y[t - 1]) + x[t]
        return y

    short, long = (len(ir_of(lw.vjp(unrolled), floats(n, 8), floats(n, 8)).splitlines()) for n in (20, 60))
    assert long < 3.3 * short


def test_a_norms_sums_over_rows_and_columns_share_one_pass():
    x, row = floats(2048, 512), floats(512)
    compiled = lw.vjp(p.layer_norm, "x scale shift").options(target="haswell").compile(x, x, row, row)
    before, tasks, after = re.split(r"(?s)(\n  lw.range .*?\n  })", compiled.ir(after="place"))
    assert "lw.read %x" in tasks
    assert not re.search(r"lw.read %(x|cotangent)", before + after)
    assert max(size for _, size in scratch(before + tasks + after)) <= 2048 * 512 // 16


def test_the_search_of_a_pooling_window_is_unrolled():
    x, dy = (np.zeros((1, side, side, 64), np.float32).transpose(0, 3, 1, 2) for side in (16, 8))
    compiled = lw.vjp(p.max_pool2d).options(target="haswell").compile(dy, x, size=3, stride=2, padding=1)
    assert lw.schedule.unroll("r*s", 9) in compiled.schedule
