"""The recurrent layers, against PyTorch."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import gru, lstm, rnn
from support.primitives import CPU_TARGETS, sampled
from support.pytorch_cases import LAYOUTS, Case, in_each_layout

ONE_LAYER = {"has_biases": True, "num_layers": 1, "dropout": 0, "train": True, "bidirectional": False}


def torch_rnn(torch, x, h, w_ih, w_hh, bias, nonlinearity="tanh"):
    layer = getattr(torch, f"rnn_{nonlinearity}")
    y, h = layer(x, h[None], [w_ih, w_hh, bias, 0 * bias], **ONE_LAYER, batch_first=False)
    return y, h[0]


def torch_gru(torch, x, h, *weights):
    y, h = torch.gru(x, h[None], weights, **ONE_LAYER, batch_first=False)
    return y, h[0]


def torch_lstm(torch, x, h, c, w_ih, w_hh, bias):
    y, h, c = torch.lstm(x, [h[None], c[None]], [w_ih, w_hh, bias, 0 * bias], **ONE_LAYER, batch_first=False)
    return y, h[0], c[0]


def torch_peephole_lstm(torch, x, h, c, w_ih, w_hh, bias, peephole):
    outputs = []
    for step in x:
        i, f, g, o = (step @ w_ih.T + h @ w_hh.T + bias).chunk(4, 1)
        c = (f + peephole[1] * c).sigmoid() * c + (i + peephole[0] * c).sigmoid() * g.tanh()
        h = (o + peephole[2] * c).sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs), h, c


def layer(kernel, peer, gates, states, others, batch=3, hidden=11, **options):
    def weights(seed, columns):
        return np.random.default_rng(seed).uniform(-0.4, 0.4, (gates * hidden, columns))

    arguments = {"x": [4, batch, 7], **{name: [batch, hidden] for name in states}}
    arguments |= {"w_ih": weights(0, 7), "w_hh": weights(1, hidden)}
    arguments |= {name: [3, hidden] if name == "peephole" else [gates * hidden] for name in others.split()}
    return Case(kernel, peer, arguments, options)


CASES = [
    layer(rnn, torch_rnn, 1, "h", "bias"),
    layer(rnn, torch_rnn, 1, "h", "bias", batch=1, nonlinearity="relu"),
    layer(gru, torch_gru, 3, "h", "b_ih b_hh"),
    layer(lstm, torch_lstm, 4, "hc", "bias", batch=1, hidden=16),
    layer(lstm, torch_peephole_lstm, 4, "hc", "bias peephole"),
]


@pytest.mark.parametrize("case, layout", in_each_layout(CASES))
def test_in_float64(case, layout):
    case.check(layout)


@pytest.mark.parametrize(
    "case, layout, dtype, target",
    sampled(CASES, LAYOUTS, ("float32", "bfloat16", "float16"), CPU_TARGETS, quick=2, heavy=3),
    ids=str,
)
def test_in_other_types_and_on_other_targets(case, layout, dtype, target):
    case.check(layout, dtype, target)


def test_one_compiled_kernel_takes_any_length():
    CASES[2].check_dynamic(lambda t, n, c: [t + 5, n, c])


def test_no_steps_leave_the_state_as_it_is():
    values = CASES[3].values("float32")
    y, h, c = lstm(**values | {"x": values["x"][:0], "bias": None})
    assert y.shape == (0, 1, 16)
    np.testing.assert_array_equal([h, c], [values["h"], values["c"]])


@pytest.mark.parametrize("hidden, is_cached", [(128, True), (512, False)])
def test_only_weights_that_outgrow_the_cache_are_prefetched_at_each_step(hidden, is_cached):
    x, h, w = (lw.spec(shape, "float32") for shape in [(9, 1, hidden), (1, hidden), (hidden, hidden)])
    text = rnn.options(target="znver3").compile(x, h, lw.constant(w), lw.constant(w), None).ir(after="prefetch")
    assert ("lw.prefetch" in text.partition("lw.range %t")[2]) != is_cached
