"""Each primitive gives the same bits on any number of threads."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import laid_out, logical, random
from lanewise import primitives


def pixels(layout, dtype=np.float32):
    return laid_out(random([2, 40, 29, 31], dtype), layout)


CALLS = {
    "a long sum": lambda: (primitives.reduce, [random([1_000_003])], {}),
    "column sums": lambda: (primitives.reduce, [random([30_011, 19])], {"axis": 0}),
    "softmax": lambda: (primitives.softmax, [random([3, 50_257])], {}),
    "layer_norm": lambda: (primitives.layer_norm, [random([401, 333]), random([333]), random([333])], {}),
    "lrn_backward": lambda: (primitives.lrn_backward, [pixels("nChw16c"), pixels("nChw16c"), None, 0.5], {}),
    "avg_pool2d": lambda: (primitives.avg_pool2d, [pixels("nhwc")], {"size": 3, "stride": 1}),
    "matmul": lambda: (primitives.matmul, [random([127, 333]), random([333, 201])], {}),
    "a matrix times a vector": lambda: (primitives.matmul, [random([701, 1001]), random([1001])], {}),
    "conv2d": lambda: (primitives.conv2d, [pixels("nhwc"), lw.constant(random([35, 40, 3, 3]))], {"padding": 1}),
    "qconv2d": lambda: (primitives.qconv2d, [pixels("nhwc", np.uint8), random([70, 40, 1, 1], np.int8), None, 0.1], {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_bit_identical(name):
    kernel, arguments, options = CALLS[name]()
    results = [logical(kernel.options(threads=threads, dynamic=False)(*arguments, **options)) for threads in (1, 2, 5)]
    assert results[0].any()
    assert len({result.tobytes() for result in results}) == 1


def test_the_shuffles_of_a_strided_window_count_as_work_for_threads():
    pooling = primitives.avg_pool2d.options(target="haswell").compile(lw.spec((2, 176, 17, 17), "float32"), size=2)
    assert ".parallel" in pooling.asm()
