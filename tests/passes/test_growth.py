"""Code and scratch stay in proportion to the job, or the kernel is refused before they are built."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.primitives import conv2d


@pytest.mark.parametrize(("length", "steps"), [(8, 1000), (1001, 400)])
@pytest.mark.parametrize("target", ["avx2", "portable"])
def test_too_many_math_functions_are_refused_before_they_are_expanded(length, steps, target, monkeypatch):
    def iterate(x):
        for _ in range(steps):
            x = (np.sin(x) + 1.5) ** x.clip(0, 1)
        return x

    built, add = [], Builder.add
    monkeypatch.setattr(Builder, "add", lambda self, op: built.append(None) or add(self, op))
    with pytest.raises(lw.Error, match="200,000 operations"):
        lw.kernel(iterate).options(target=target).compile(lw.spec(length, np.float32))
    assert len(built) < 100_000


@pytest.mark.parametrize("dynamic", [False, "h w"])
def test_a_widely_dilated_convolution_makes_no_padded_copy(dynamic, target, rng):
    x, w = rng.standard_normal((1, 1, 8, 8), np.float32), rng.standard_normal((16, 1, 9, 9), np.float32)
    compiled = conv2d.options(target=target, dynamic=dynamic).compile(x, w, padding=12_000, dilation=3000)
    scratch = [op.array.type.nbytes for op in compiled.build.module("block").walk() if isinstance(op, ops.AllocOp)]
    assert sum(size.evaluate(lambda _: 8) for size in scratch) < 100_000
    np.testing.assert_allclose(compiled(x, w), x * w[:, 0, 4, 4, None, None], rtol=1e-6)
