"""The options of pooling, against PyTorch."""

import pytest

from lanewise.primitives import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from support.primitives import CPU_TARGETS, sampled
from support.pytorch_cases import LAYOUTS, Case, in_each_layout


def pooling(kernel, height=8, width=11, **options):
    def peer(torch, x, size, **options):
        return getattr(torch.nn.functional, kernel.__name__)(x, size, **options)

    return Case(kernel, peer, {"x": [2, 5, height, width]}, options)


CASES = [
    pooling(max_pool2d, size=3, stride=2, ceil_mode=True),
    pooling(max_pool2d, 5, 9, size=2, padding=1, ceil_mode=True),  # A last window would start in the padding.
    pooling(max_pool2d, size=(2, 3), stride=(3, 1), padding=1, dilation=(2, 3), ceil_mode=True),
    pooling(avg_pool2d, size=3, stride=2, padding=1, count_include_pad=False),
    pooling(avg_pool2d, size=3, stride=(2, 4), padding=1, ceil_mode=True),
    pooling(avg_pool2d, 2, 11, size=(3, 4), stride=3, padding=(0, 1), ceil_mode=True, count_include_pad=False),
    pooling(adaptive_avg_pool2d, size=1),
    pooling(adaptive_avg_pool2d, size=(5, 4)),
    pooling(adaptive_avg_pool2d, 3, 22, size=(7, 11)),
    pooling(adaptive_avg_pool2d, size=(7, 2)),
]


@pytest.mark.parametrize("case, layout", in_each_layout(CASES))
def test_in_float64(case, layout):
    case.check(layout)


@pytest.mark.parametrize(
    "case, layout, dtype, target",
    sampled(CASES, LAYOUTS, ("float32", "bfloat16", "float16"), CPU_TARGETS, quick=3, heavy=7),
    ids=str,
)
def test_in_other_types_and_on_other_targets(case, layout, dtype, target):
    case.check(layout, dtype, target)


@pytest.mark.parametrize("case", [CASES[5], CASES[7]], ids=str)
def test_dynamic_extents(case):
    case.check_dynamic(lambda *shape: [3, 4, 13, 6])
