"""Convolutions in one to three dimensions, uneven padding and deconvolution, against PyTorch."""

import numpy as np
import pytest

from benchmarks import references
from benchmarks.arrays import random
from lanewise.primitives import conv1d, conv2d, conv3d, conv_transpose2d, qconv2d
from support.primitives import CPU_TARGETS, sampled
from support.pytorch_cases import LAYOUTS, Case, in_each_layout


def convolution(kernel, x, w, borders=None, **options):
    """`borders` are the padding as `torch.nn.functional.pad` takes it."""

    def peer(torch, x, w, bias, **options):
        if borders:
            x, options = torch.nn.functional.pad(x, borders), options | {"padding": 0}
        return getattr(torch.nn.functional, kernel.__name__)(x, w, bias, **options)

    outputs = w[1] * options.get("groups", 1) if kernel is conv_transpose2d else w[0]
    return Case(kernel, peer, {"x": x, "w": w, "bias": [outputs]}, options)


CASES = [
    convolution(conv1d, [2, 5, 23], [9, 5, 3], stride=2, padding=1),
    convolution(conv1d, [2, 6, 23], [4, 3, 4], (3, 0), padding=(3, 0), dilation=(2,), groups=2),
    convolution(conv2d, [1, 5, 7, 9], [6, 5, 2, 4], (4, 5, 0, 1), padding="same", dilation=(1, 3)),
    convolution(conv2d, [2, 3, 8, 9], [10, 3, 3, 3], (1, 1, 0, 2), padding=((0, 2), 1), stride=2),
    convolution(conv3d, [1, 3, 4, 5, 6], [9, 3, 3, 2, 3], padding=(1, 0, 2), stride=(1, 2, 1)),
    convolution(conv3d, [2, 4, 3, 4, 5], [4, 1, 3, 3, 3], padding="same", groups=4),
    convolution(conv_transpose2d, [2, 5, 4, 9], [5, 10, 4, 4], stride=2, padding=1),
    convolution(conv_transpose2d, [1, 17, 5, 4], [17, 9, 3, 3], stride=2, padding=1, output_padding=1),
    convolution(conv_transpose2d, [1, 6, 4, 5], [6, 2, 2, 3], stride=(3, 2), dilation=2, padding=(0, 3), groups=3),
    convolution(conv_transpose2d, [2, 3, 5, 5], [3, 4, 3, 2], padding=(1, 0), dilation=2, output_padding=(0, 1)),
    convolution(conv_transpose2d, [1, 9, 3, 6], [9, 1, 2, 2], stride=2, groups=9),
]


@pytest.mark.parametrize("case, layout", in_each_layout(CASES))
def test_in_float64(case, layout):
    case.check(layout)


@pytest.mark.parametrize(
    "case, layout, dtype, target",
    sampled(CASES, LAYOUTS, ("float32", "bfloat16", "float16"), CPU_TARGETS, quick=3, heavy=8),
    ids=str,
)
def test_in_other_types_and_on_other_targets(case, layout, dtype, target):
    case.check(layout, dtype, target)


@pytest.mark.parametrize("case", [CASES[2], pytest.param(CASES[7], marks=pytest.mark.heavy)], ids=str)
def test_dynamic_extents(case):
    case.check_dynamic(lambda n, c, h, w: [3, c, 6, 11])


@pytest.mark.parametrize("padding, borders", [("same", ((0, 1), (1, 1))), (((2, 0), (0, 1)), ((2, 0), (0, 1)))])
def test_uneven_padding_of_bytes_is_the_zero_point(padding, borders):
    x, w = random([1, 8, 5, 6], "uint8"), random([4, 8, 2, 3], "int8", seed=1)
    expected = references.conv2d(np.pad(x.astype(np.int64) - 7, ((0, 0), (0, 0), *borders)), w)
    np.testing.assert_array_equal(qconv2d(x, w, src_zero_point=7, padding=padding, dtype=np.int32), expected)
