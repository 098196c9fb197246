"""`lanewise.torch.op`."""

import pickle

import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from lanewise.torch import op  # noqa: E402


@lw.kernel
def swiglu(gate, up, gain=1.0, *, power=1):
    return gate * lw.sigmoid(gate) * up**power * gain


def in_pytorch(gate, up, gain=1.0, *, power=1):
    return torch.nn.functional.silu(gate) * up**power * gain


@lw.kernel
def axpy(a, x, y):
    y += a * x


swiglu_op, axpy_op = op(swiglu), op(axpy)


def inputs(shape=(3, 4), dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_and_gradients(dtype):
    gate, up = inputs(dtype=dtype)
    ours, theirs = swiglu_op(gate.t(), up=up.t(), gain=2, power=2), in_pytorch(gate.t(), up.t(), 2, power=2)
    tolerance = {"rtol": 3e-2, "atol": 3e-2} if dtype == torch.bfloat16 else {}
    assert_close(ours, theirs, check_stride=True, **tolerance)
    assert_close(*(torch.autograd.grad(y.sum(), (gate, up)) for y in (ours, theirs)), **tolerance)
    with torch.no_grad():
        assert torch.equal(swiglu_op(gate.t(), up.t(), 2, power=2), ours)


def test_gradcheck_and_its_own_gradient():
    assert torch.autograd.gradcheck(swiglu_op, inputs([3]))
    assert torch.autograd.gradgradcheck(swiglu_op, inputs([3]))


def test_containers_indices_and_captured_state():
    state = {"scale": 2.0}

    @op
    def lookup(layer, rows):
        picked = layer["table"][rows] * state["scale"] + np.ones(4)
        return {"rows": picked + layer["bias"], "best": picked.argmax(1), "nothing": None}

    (table, bias), rows = inputs(), torch.tensor([2, 0, 2])
    for state["scale"] in (2.0, 3.0):
        found, picked = lookup({"table": table, "bias": bias.detach()}, rows), table[rows] * state["scale"] + 1
        assert_close(found, {"rows": picked + bias, "best": picked.argmax(1), "nothing": None})
        assert_close(*(torch.autograd.grad(y.square().sum(), table) for y in (found["rows"], picked + bias)))


@pytest.mark.parametrize(
    "checks",
    [
        ("test_schema", "test_autograd_registration", "test_faketensor"),
        pytest.param("test_aot_dispatch_dynamic", marks=pytest.mark.heavy),
    ],
)
def test_opcheck(checks):
    x, y = (each.detach() for each in inputs())
    for call in [(swiglu_op, tuple(inputs())), (swiglu_op, (*inputs(), 2.0), {"power": 2}), (axpy_op, (2.0, x, y))]:
        assert set(torch.library.opcheck(*call, test_utils=checks).values()) == {"SUCCESS"}
    fresh = op(swiglu)
    fresh(*inputs())
    (registered,) = fresh._operators.values()
    assert set(torch.library.opcheck(registered, tuple(inputs()), test_utils=checks).values()) == {"SUCCESS"}


def test_it_compiles_whole_for_every_size():
    def model(gate, up, total):
        y = swiglu_op(gate, up + 1, power=2)
        axpy_op(2, y.detach(), total)
        return op_sums(y).sum()

    op_sums = op(lambda x: (x[:, 1:] + x[:, :-1]).sum(0))
    fast = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, shape in [("default", (3, 4)), ("fail_on_recompile", (5, 9))]:
        (gate, up), total = inputs(shape), torch.zeros(shape, dtype=torch.float64)
        y = in_pytorch(gate, up + 1, power=2)
        with torch.compiler.set_stance(stance):
            ours, theirs = fast(gate, up, total), (y[:, 1:] + y[:, :-1]).sum()
        assert_close((ours, total), (theirs, 2 * y))
        assert_close(*(torch.autograd.grad(loss, (gate, up)) for loss in (ours, theirs)))


def test_meta_tensors_and_pickles():
    x = torch.empty(3, 4, device="meta")
    assert swiglu_op(x, x[0]).shape == (3, 4)
    ones = torch.ones(2)
    assert_close(pickle.loads(pickle.dumps(op(lw.primitives.silu)))(ones), in_pytorch(ones, ones))


def test_refusals():
    gate, up = inputs()
    for call, text in [
        (lambda: axpy_op(2, gate, up.detach()), "assigns to an argument, so it has no gradient"),
        (lambda: swiglu_op(gate, np.ones(4)), "not a ndarray"),
        (lambda: swiglu_op(gate, up, out=up), "takes no `out`"),
        (lambda: swiglu_op(gate, up.to_sparse()), "dense tensors"),
        (lambda: swiglu_op(gate, up[:, :2]), "broadcast"),
    ]:
        with pytest.raises(lw.Error, match=text):
            call()
