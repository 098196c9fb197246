"""The gradients of the library's primitives, against PyTorch's in float64 and against the written ones."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random
from lanewise import primitives as p
from support.gradients import normals
from support.primitives import CPU_TARGETS, assert_close, on, sampled
from support.pytorch_cases import LAYOUTS, Case, as_tuple, laid_out


def like(kernel, arguments, name=None, **options):
    def peer(torch, *arguments, **options):
        options = {{"size": "kernel_size", "axis": "dim"}.get(key, key): value for key, value in options.items()}
        return getattr(torch.nn.functional, name or kernel.__name__)(*arguments, **options)

    return Case(kernel, peer, arguments, options)


def norm(kernel, *parameters):
    def peer(torch, x, *weights, eps):
        return getattr(torch.nn.functional, kernel.__name__)(x, x.shape[-1:], *weights, eps=eps)

    return Case(kernel, peer, {"x": [3, 4, 21], **{name: [21] for name in parameters}}, {"eps": 1e-3})


def attention(heads, shared, keys, mask=None, causal=False):
    def peer(torch, q, k, v, *given, causal):
        seen = torch.ones(5, keys).tril(keys - 5) > 0 if causal else None
        seen = torch.tensor(mask) if mask is not None and mask.dtype == bool else given[0] if given else seen
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)

    arguments = {"q": [2, heads, 5, 6], "k": [2, shared, keys, 6], "v": [2, shared, keys, 9]}
    return Case(p.attention, peer, arguments | ({} if mask is None else {"mask": mask}), {"causal": causal})


def torch_rope(torch, x, cos, sin, interleaved):
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def torch_reduce(torch, x, op, axis, **options):
    if op in ("max", "min", "sum", "mean", "mul"):
        return getattr(torch, {"max": "amax", "min": "amin", "mul": "prod"}.get(op, op))(x, axis)
    total = (x.abs() ** options["p"]).sum(axis)
    total = total.clamp(min=options["eps"]) if op.endswith("max") else total + options["eps"]
    return total if "power_p" in op else total ** (1 / options["p"])


def torch_lrn(torch, x, alpha, k, size):
    # For an even size, PyTorch's window lies on the other side.
    return torch.nn.functional.local_response_norm(x.flip(1), size, alpha, 0.75, k).flip(1)


def torch_quantized_linear(torch, x, w, scales):
    return x @ (w.reshape(5, 2, 8) * scales[..., None]).reshape(5, 16).T


IMAGE = {"x": [2, 9, 7, 8]}
CORNERS = {"x": np.arange(-48, 48).reshape(2, 3, 16) / 2}
TIES = {"x": np.random.default_rng(0).integers(0, 3, (2, 9, 7, 8)).astype(float)}
ROTATED = {"x": [2, 3, 8], "cos": [3, 4], "sin": [3, 4]}
NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
CODES = np.arange(-40, 40, dtype=np.int8).reshape(5, 16)
CASES = [
    *(like(each, CORNERS) for each in (p.relu, p.elu, p.gelu, p.silu, p.softplus, p.mish, p.hardswish)),
    Case(p.hardsigmoid, lambda torch, x: torch.nn.functional.relu6(x + 3) / 6, CORNERS),  # Its own has a float32 slope.
    Case(p.gelu_tanh, lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"), CORNERS),
    like(p.softmax, IMAGE, axis=1),
    like(p.log_softmax, IMAGE, axis=-1),
    norm(p.layer_norm, "scale", "shift"),
    norm(p.rms_norm, "scale"),
    Case(p.matmul, lambda torch, a, b: a @ b, {"a": [2, 1, 5, 7], "b": [3, 7, 9]}),
    like(p.linear, {"x": [2, 5, 7], "w": [9, 7], "bias": [9]}),
    like(p.conv2d, {**IMAGE, "w": [10, 9, 3, 3], "bias": [10]}, padding=1),
    like(p.conv2d, {**IMAGE, "w": [4, 9, 1, 1]}, stride=2),
    like(p.conv2d, {**IMAGE, "w": [9, 1, 3, 3]}, stride=2, padding=1, groups=9),
    like(p.conv2d, {**IMAGE, "w": [6, 3, 3, 2]}, stride=(3, 2), dilation=2, padding=2, groups=3),
    like(p.max_pool2d, TIES, size=2),
    like(p.max_pool2d, TIES, size=3, stride=2, padding=1),
    like(p.avg_pool2d, IMAGE, size=3, stride=2, padding=1),
    *(Case(p.lrn, torch_lrn, {**IMAGE, "alpha": np.array(0.5), "k": np.array(2.0)}, {"size": n}) for n in (4, 5)),
    *(Case(p.reduce, torch_reduce, TIES, {"op": op, "axis": 1}) for op in ("sum", "mean", "max", "min", "mul")),
    *(Case(p.reduce, torch_reduce, IMAGE, {"op": op, "axis": (0, 2), "p": 2.5, "eps": 20.0}) for op in NORMS),
    like(p.embedding, {"indices": np.array([[3, 0, 3], [18, 1, 3]]), "table": [19, 9]}),
    *(Case(p.rope, torch_rope, ROTATED, {"interleaved": interleaved}) for interleaved in (False, True)),
    Case(p.quantized_linear, torch_quantized_linear, {"x": [3, 16], "w": CODES, "scales": [5, 2]}),
    attention(2, 2, 7),
    attention(4, 2, 5, causal=True),
    attention(2, 1, 11, causal=True),
    attention(2, 2, 5, np.tri(5, k=-1, dtype=bool)),
    attention(2, 2, 7, *normals((2, 1, 7))),
]
for page in ("convolutions", "layers", "pooling", "recurrent"):
    CASES += runpy.run_path(str(Path(__file__).parents[1] / "primitives" / f"test_{page}.py"))["CASES"]


def check(case, layout, dtype="float64", target=None):
    values = case.values(dtype)
    tensors, answers = case.in_pytorch(values)
    torch, wrt = pytest.importorskip("torch"), [name for name, value in values.items() if value.dtype == dtype]
    cotangents = [random(each.shape, dtype, seed=9) for each in answers]
    seeds = [torch.tensor(each.astype(np.float64)) for each in cotangents]
    expected = torch.autograd.grad(answers, [tensors[name] for name in wrt], seeds)
    values[wrt[0]] = first = laid_out(values[wrt[0]], layout)
    cotangents = tuple(laid_out(each, layout) for each in cotangents)
    kernel = lw.vjp(on(target, case.kernel) if target else case.kernel, wrt)
    gradients = as_tuple(kernel(cotangents if cotangents[1:] else cotangents[0], **values, **case.options))
    for gradient, answer in zip(gradients, expected, strict=True):
        assert gradient.dtype == dtype
        assert_close(np.asarray(gradient), answer.numpy(), looser=10 if dtype == "float64" else 2)
    assert isinstance(gradients[0], lw.Blocked) == isinstance(first, lw.Blocked)


@pytest.mark.parametrize(
    "case, layout",
    [
        pytest.param(case, layout, id=f"{case}-{layout}", marks=[pytest.mark.heavy] * bool((number - 3 * at) % 10))
        for number, case in enumerate(CASES)
        for at, layout in enumerate(LAYOUTS)
    ],
)
def test_in_float64(case, layout):
    check(case, layout)


@pytest.mark.parametrize(
    "case, layout, dtype, target",
    sampled(CASES, LAYOUTS, ("float32", "bfloat16", "float16"), CPU_TARGETS, quick=4, heavy=12),
    ids=str,
)
def test_in_other_types_and_on_other_targets(case, layout, dtype, target):
    check(case, layout, dtype, target)


def test_pooling_gives_nothing_to_its_padding_and_all_to_a_nan():
    x = np.array([[[[-np.inf, -np.inf, 1], [-np.inf, -np.inf, np.nan]]]])
    dx = lw.vjp(p.max_pool2d).reference(np.ones((1, 1, 2, 2)), x, size=2, padding=1)
    assert dx[0, 0].tolist() == [[1, 0, 1], [1, 0, 1]]


@pytest.mark.parametrize("options", [{"size": 4, "beta": 0.6}, {"size": 3, "within": True}])
def test_the_derived_lrn_gradient_is_the_written_one(options):
    x, dy = normals((2, 7, 4, 5), (2, 7, 4, 5))
    assert_close(lw.vjp(p.lrn)(dy, x, 0.5, 2.0, **options), p.lrn_backward(x, dy, None, 0.5, 2.0, **options))


def test_the_derived_peephole_gradient_is_the_written_one():
    """With unit input weights, the gradient of each step's input is that of its gates."""
    shapes = (3, 2, 20), (2, 5), (2, 5), (20, 5), (20,), (3, 5), (3, 2, 5)
    x, h, c, w_hh, bias, peephole, dy = (each.astype(np.float32) for each in normals(*shapes))
    weights = (np.eye(20, dtype=np.float32), w_hh, bias, peephole)
    d_gates, *derived = lw.vjp(p.lstm, "x peephole bias")((dy, None, None), x, h, c, *weights)
    written = np.zeros((3, 5), np.float32), np.zeros((4, 5), np.float32)
    for t in range(len(x)):
        before, (_, h, c) = c, p.lstm(x[t : t + 1], h, c, *weights)
        p.lstm_peephole_grad(before, c, d_gates[t].reshape(2, 4, 5), *written)
    for one, other in zip(derived, written):
        assert_close(one.reshape(other.shape), other)
