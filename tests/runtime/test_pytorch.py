"""Kernels beside PyTorch's autograd, tensor subclasses, transforms and compiler."""

import importlib.util

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.cache.counters import COUNTS
from lanewise.runtime.native import cpython_layout
from support.processes import run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@lw.kernel
def accumulate(total, x):
    total += x


@lw.kernel
def double(x):
    return 2 * x


def invalidated(torch, call):
    """Calls with two tensors, and tells for each whether a backward pass that saved it now fails."""
    weights, tensors = torch.ones(8, requires_grad=True), (torch.ones(8), torch.ones(8))
    losses = [(weights * tensor).sum() for tensor in tensors]
    call(*tensors)
    failed = []
    for loss, tensor in zip(losses, tensors):
        try:
            loss.backward()
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            failed.append(True)
        else:
            assert (tensor == 1).all()
            failed.append(False)
    return failed


def test_autograd_hears_of_each_write_and_of_no_read(torch, target):
    kernel, x = accumulate.options(target=target), np.ones(8, np.float32)
    compiled, doubled, relu = kernel.compile(x, x), double.options(target=target), lw.primitives.relu
    for call in (
        kernel,
        compiled,
        kernel.reference,
        lambda a, b: kernel(x=b, total=a),
        lambda a, b: kernel(a[2:], b[2:]),
        lambda a, b: kernel(lw.Blocked(a.view(2, 4), "A4a", [8]), b),
        lambda a, b: doubled(b, out=a),
        lambda a, b: doubled(b, out=(a,)),
        lambda a, b: relu(b, out=a),
    ):
        for _ in range(3):
            assert invalidated(torch, call) == [True, False]
    assert invalidated(torch, kernel.compile) == [False, False]


def test_a_kernel_that_writes_only_sometimes(torch):
    @lw.kernel
    def update(a, b, *, first):
        (a if first else b)[...] = 5

    for first in (True, True, False, False, True, False):
        assert invalidated(torch, lambda a, b: update(a, b, first=first)) == [first, not first]  # noqa: B023


def test_written_tensors_stay_on_the_native_path(torch):
    total, x = torch.zeros(8), torch.ones(8)
    for argument in (total, lw.Blocked(total.view(2, 4), "A4a", [8])):
        accumulate(argument, x)
        before = COUNTS["python_calls"]
        accumulate(argument, x)
        assert COUNTS["python_calls"] - before == (not cpython_layout.readable())
    assert (total == 4).all()


def test_tensors_of_any_layout_are_checked_natively(torch, monkeypatch):
    kernel, calls = double.options(dynamic=True), []
    monkeypatch.setattr(
        torch.Tensor,
        "__dlpack__",
        lambda *args, export=torch.Tensor.__dlpack__, **kwargs: calls.append(1) or export(*args, **kwargs),
    )
    for dtype in (torch.float32, torch.bfloat16, torch.int16):
        for view in (
            lambda x: x,
            lambda x: x.t(),
            lambda x: x[1:, ::2],
            lambda x: x[:1].expand(4, -1),
            lambda x: x[2, 1],
            lambda x: x[:0],
        ):
            for rows in (5, 7):
                x = view(torch.arange(rows * rows).view(rows, rows).to(dtype))
                out = torch.empty(x.shape, dtype=dtype)
                calls.clear()
                assert kernel(x, out=out) is out
                assert torch.equal(out, 2 * x)
            assert not (calls and x.numel() and cpython_layout.readable())


def test_a_parameter_is_taken_only_without_grad(torch):
    parameter = torch.nn.Parameter(torch.ones(8))
    for _ in range(2):
        with torch.no_grad():
            version, before = parameter._version, parameter.tolist()
            assert (
                double(lw.constant(parameter)).tolist() == double(parameter).tolist() == [2 * each for each in before]
            )
            accumulate(parameter, 1)
            assert parameter._version > version
        double(torch.nn.Parameter(torch.ones(8), requires_grad=False))
        for call in (double, lw.constant):
            with pytest.raises(lw.Error, match=r"requires grad; call under torch.no_grad\(\)"):
                call(parameter)
    assert parameter.tolist() == [3] * 8


def test_tensors_that_are_copied_on_the_way(torch):
    x = torch.arange(8.0)
    for _ in range(2):
        double(x[:-1], out=x[1:])
    accumulate.tune(x, x, seconds=0.01)
    assert double(lw.constant(x)).tolist() == [0, 0, 0, 8, 16, 24, 32, 40]


def test_parameters_plain_subclasses_and_inference_tensors_are_written(torch):
    with torch.inference_mode():
        inference = torch.zeros(8)
    tagged = torch.zeros(8).as_subclass(type("Tagged", (torch.Tensor,), {}))
    for total in (torch.nn.Parameter(torch.zeros(8), requires_grad=False), tagged, inference):
        accumulate(total, 3)
        assert total.tolist() == [3] * 8


@pytest.mark.filterwarnings("ignore")
def test_a_tensor_that_is_more_or_less_than_its_memory_is_refused(torch):
    from torch._subclasses import FakeTensorMode
    from torch.autograd import forward_ad

    x = torch.ones(8)
    kernels = double, double.compile(x), lw.primitives.relu

    def refuse(tensor, text):
        for kernel in kernels:
            kernel(x)
            with pytest.raises(lw.Error, match=f"'x' is a .*{text}"):
                kernel(tensor)
        for call in (lambda: double(x, out=tensor), lambda: lw.constant(tensor)):
            with pytest.raises(lw.Error, match=text):
                call()
        return tensor

    refuse(torch.masked.masked_tensor(x, x > 0), "MaskedTensor")
    refuse(FakeTensorMode().from_tensor(x), "FakeTensor")
    refuse(x.as_subclass(type("Tropical", (torch.Tensor,), {"__mul__": torch.add})), "own arithmetic")
    refuse(torch.nested.nested_tensor([x, x]), "nested")
    refuse(x.to_sparse(), "sparse")
    refuse(x.to("meta"), "no memory")
    refuse(torch._neg_view(x), "negated")
    refuse(x.clone().requires_grad_(), "requires grad")
    freed = torch.ones(9)[1:]
    freed.untyped_storage().resize_(0)
    refuse(freed, "no memory")
    refuse(torch._efficientzerotensor(8), "no memory")
    torch.func.functionalize(lambda tensor: refuse(tensor, "no memory"))(x)
    torch.func.vmap(lambda tensor: refuse(tensor, "no memory"))(torch.ones(2, 8))
    with forward_ad.dual_level():
        refuse(forward_ad.make_dual(x, x), "tangent")


def test_first_calls_inside_torch_compile():
    script = """
        import numpy as np, torch, lanewise as lw
        from lanewise.primitives import softmax

        @lw.kernel
        def increment(x):
            x += 1

        compiled = softmax.options(dynamic=True).compile(np.ones((3, 4), np.float32))

        def model(x):
            y = x.sin()
            increment(y)
            z = torch.from_numpy(softmax(y * 2))
            return torch.from_numpy(compiled(z.numpy())) + y

        torch._dynamo.config.fail_on_recompile_limit_hit = True
        optimized = torch.compile(model, backend="aot_eager")
        for rows in (3, 3, 5, 7):
            x = torch.linspace(0, 9, rows * 4).view(rows, 4)
            y = x.sin() + 1
            torch.testing.assert_close(optimized(x), (y * 2).softmax(-1).softmax(-1) + y)
        print("done")
    """
    assert run_python(script) == "done"
