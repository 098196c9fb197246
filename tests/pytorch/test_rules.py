"""The rules that PyTorch's operator samples do not reach."""

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from lanewise.torch import backend  # noqa: E402

aten, prims = torch.ops.aten, torch.ops.prims


def compiled(function, dynamic=False):
    torch._dynamo.reset_code(function.__code__)
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options={"strict": True})


@pytest.mark.heavy
def test_rare_overloads():
    def overloads(i, x):
        names = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "remainder")
        return (
            [(getattr(aten, name)(i, 3), getattr(aten, name)(3, i)) for name in names],
            (aten.__lshift__(i, i), aten.__lshift__(i, 2), aten.__rshift__(i, i), aten.__rshift__(i, 2)),
            (aten.copysign.Scalar(x, -1), aten.div.Scalar_mode(i, 2, rounding_mode="trunc"), aten.any(i, [0, 1])),
            (prims.sum(x, [0]), prims.var(x, [1], 1), prims.convert_element_type(x, torch.float64), prims.fma(x, x, x)),
            prims.iota(5, start=2, step=3, dtype=torch.int32, device=x.device, requires_grad=False),
            aten._int_mm(i.to(torch.int8), i.to(torch.int8).t()),
            aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-5),
            aten._scaled_dot_product_flash_attention_for_cpu(*[x[None, None]] * 3, is_causal=True),
            aten.true_divide.Tensor(i, x),
            aten.lift_fresh_copy(x),
            aten.empty_strided([2, 3], [1, 2]).fill_(1),
            aten.empty_permuted([2, 3], [1, 0]).fill_(1),
        )

    inputs = torch.randint(1, 9, (3, 4)), torch.randn(3, 4)
    assert_close(compiled(overloads)(*inputs), overloads(*inputs))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "function",
    [
        lambda x, token: torch.cat([token.repeat(x.shape[0], 1, 1), x], 1).softmax(1),
        lambda x, token: (torch.nn.functional.pad(x, (0, 0, 1, 2)).var(1), x.log_softmax(0).cumsum(1), x.argmax(1)),
    ],
)
def test_sizes_stay_dynamic(function):
    fast, token, traces = compiled(function, dynamic=True), torch.randn(1, 1, 4), set()
    for size in (3, 5, 9):
        x = torch.randn(size, size + 4, 4)
        assert_close(fast(x, token), function(x, token))
        traces.add(lw.cache_info().traces)
    assert len(traces) == 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    "keys, heads, causal, masked, dynamic",
    [(9, 4, True, False, True), (3, 2, True, False, False), (9, 1, False, True, False)],
)
def test_attention_and_its_gradients(keys, heads, causal, masked, dynamic):
    def attend(q, k, v, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    shapes = (2, 4, 5, 8), (2, heads, keys, 8), (2, heads, keys, 8)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    # Its first query sees no key.
    mask = torch.ones(5, keys, dtype=torch.bool).tril(-1) if masked else None
    results = compiled(attend, dynamic)(*inputs, mask), attend(*inputs, mask)
    assert_close(*results, check_stride=True)
    assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in results))


def test_a_narrow_quotient_is_truncated_as_in_eager_mode():
    def quotients(a, b):
        return [torch.div(a, divisor, rounding_mode="trunc") for divisor in (b, b[:1], 0.75390625)]

    a, b = torch.arange(90, 200).bfloat16(), torch.full((110,), 0.75390625).bfloat16()
    expected = quotients(a, b)
    assert not torch.equal(expected[0], expected[2])
    torch.testing.assert_close(compiled(quotients)(a, b), expected, rtol=0, atol=0)
