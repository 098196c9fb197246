"""Batch and group norms, resampling, PReLU and cross entropy, against PyTorch."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random
from lanewise import primitives as p
from support.primitives import CPU_TARGETS, assert_close, sampled
from support.pytorch_cases import LAYOUTS, Case, in_each_layout, laid_out


def functional(kernel, arguments, **options):
    def peer(torch, *arguments, **options):
        return getattr(torch.nn.functional, kernel.__name__)(*arguments, **options)

    return Case(kernel, peer, arguments, options)


def batch_norm(*shape):
    def peer(torch, x, mean, variance, scale, shift, eps):
        # PyTorch's own has no gradient for the statistics, so they enter through the scale and the shift.
        factor, zeros = scale * (variance + eps).rsqrt(), torch.zeros_like(mean)
        return torch.nn.functional.batch_norm(x, zeros, zeros + 1 - eps, factor, shift - mean * factor, eps=eps)

    c = [shape[1]]
    arguments = {"x": list(shape), "mean": c, "variance": np.linspace(0.5, 2, *c), "scale": c, "shift": c}
    return Case(p.batch_norm, peer, arguments, {"eps": 0.125})


def batch_norm_training(*shape):
    def peer(torch, x, scale, shift):
        variance, mean = torch.var_mean(x, (0, *range(2, x.ndim)), correction=0)
        return torch.nn.functional.batch_norm(x, None, None, scale, shift, training=True), mean, variance

    return Case(p.batch_norm_training, peer, {"x": list(shape), "scale": [shape[1]], "shift": [shape[1]]})


def group_norm(*shape, groups):
    def peer(torch, x, scale, shift, groups):
        return torch.nn.functional.group_norm(x, groups, scale, shift)

    return Case(p.group_norm, peer, {"x": list(shape), "scale": [shape[1]], "shift": [shape[1]]}, {"groups": groups})


LABELS = np.array([3, 0, -100, 18, 7, -100, 3])
CASES = [
    batch_norm(2, 19, 3, 5),
    batch_norm(7, 9),
    batch_norm_training(3, 19, 4, 5),
    batch_norm_training(9, 5, 7),
    group_norm(2, 18, 3, 7, groups=3),
    group_norm(3, 10, groups=2),
    group_norm(2, 4, 2, 3, 5, groups=4),
    functional(p.interpolate, {"x": [2, 5, 4, 7]}, size=(8, 14)),
    functional(p.interpolate, {"x": [1, 9, 3, 7, 5]}, size=(4, 3, 11)),
    functional(p.interpolate, {"x": [2, 5, 4, 7]}, size=(8, 14), mode="bilinear"),
    functional(p.interpolate, {"x": [1, 17, 9, 5]}, size=(4, 13), mode="bilinear", align_corners=True),
    functional(p.interpolate, {"x": [1, 3, 1, 5, 6]}, size=(3, 1, 7), mode="trilinear"),
    functional(p.interpolate, {"x": [2, 3, 11]}, size=1, mode="linear", align_corners=True),
    functional(p.channel_shuffle, {"x": [2, 24, 3, 5]}, groups=4),
    functional(p.channel_shuffle, {"x": [2, 15, 7]}, groups=3),
    functional(p.prelu, {"x": [2, 19, 3, 5], "slope": [19]}),
    functional(p.prelu, {"x": [21], "slope": [1]}),
    functional(p.cross_entropy, {"logits": [7, 19], "labels": LABELS}),
    functional(p.cross_entropy, {"logits": [2, 4, 3, 5], "labels": np.arange(30).reshape(2, 3, 5) % 4}, ignore_index=2),
    group_norm(2, 15, 12, 13, groups=5),  # Enough pixels for the groups' statistics to be spread over their channels.
]


@pytest.mark.parametrize("case, layout", in_each_layout(CASES))
def test_in_float64(case, layout):
    case.check(layout)


@pytest.mark.parametrize(
    "case, layout, dtype, target",
    sampled(CASES, LAYOUTS, ("float32", "bfloat16", "float16"), CPU_TARGETS, quick=4, heavy=15),
    ids=str,
)
def test_in_other_types_and_on_other_targets(case, layout, dtype, target):
    case.check(layout, dtype, target)


@pytest.mark.parametrize("case", [CASES[at] for at in (2, 4, 7, 9, 13, 15)], ids=str)
def test_dynamic_extents(case):
    case.check_dynamic(lambda n, c, h, w: [n + 1, c, h + 2, w - 1])


@pytest.mark.parametrize("norm, options", [(p.batch_norm_training, {}), (p.group_norm, {"groups": 2})])
def test_a_large_constant_is_normalized_to_the_shift(norm, options):
    x, shift = np.full((3, 4, 16, 16), 101325.3, np.float32), random([4])
    y = norm(x, np.ones(4, np.float32), shift, **options)
    np.testing.assert_array_equal(
        y[0] if norm is p.batch_norm_training else y, np.broadcast_to(shift[:, None, None], x.shape)
    )


def test_wide_parameters_keep_the_type_of_x_and_its_statistics_stay_wide():
    x, one = random([2, 3, 4, 4], "bfloat16"), np.ones(3, np.float32)
    assert [each.dtype.name for each in p.batch_norm_training(x, one, one)] == ["bfloat16", "float32", "float32"]
    assert p.prelu(x, one).dtype == p.prelu(x, 0.1).dtype == x.dtype


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moves_take_integers_and_keep_the_layout(layout):
    values = random([1, 32, 2, 3], "uint8")
    x = laid_out(values, layout)
    doubled, shuffled = p.interpolate(x, size=(4, 6)), p.channel_shuffle(x, groups=2)
    np.testing.assert_array_equal(doubled, values.repeat(2, axis=2).repeat(2, axis=3))
    np.testing.assert_array_equal(shuffled, values.reshape(1, 2, 16, 2, 3).swapaxes(1, 2).reshape(values.shape))
    assert type(shuffled) is type(x) and (layout == "blocked" or shuffled.strides == x.strides)


def test_cross_entropy_of_extreme_and_ignored_rows():
    logits = np.array([[1e30, 1e30, -np.inf], [np.nan, np.inf, 0], [0, -1e4, 0]], np.float32)
    assert_close(p.cross_entropy(logits, np.array([0, -100, 1])), (2 * np.log(2) + 1e4) / 2)
    assert np.isnan(p.cross_entropy(logits, np.full(3, -100)))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class(label):
    with pytest.raises(IndexError) as raised:
        p.cross_entropy(random([2, 3]), np.array([0, label]))
    assert isinstance(raised.value, lw.Error)
