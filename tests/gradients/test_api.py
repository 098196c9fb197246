"""The forms of `lw.grad` and its kin, what steers them, and what they refuse."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives
from support.gradients import normals
from support.primitives import assert_close

X, W = normals((3, 4), (3, 4))
GAIN = 2.0


@lw.kernel
def loss(x, w, scale=1.0, bias=None, *, power=2):
    return (scale * x**power * w).sum() + (0 if bias is None else bias.sum())


def test_the_three_forms():
    assert_close(lw.grad(loss)(X, W), 2 * X * W)
    value, (dw, dscale) = lw.value_and_grad(loss, "w scale")(X, W, 3.0, power=3)
    assert_close(value, 3 * (X**3 * W).sum())
    assert_close(dw, 3 * X**3)
    assert_close(dscale, (X**3 * W).sum())
    dx, dbias = lw.vjp(loss, ["x", "bias"])(0.5, X, w=W)
    assert_close(dx, X * W)
    assert dbias is None


def test_a_gradient_is_an_ordinary_kernel(target):
    kernel = lw.grad(loss.options(target=target), "w")
    assert repr(kernel).startswith("<lanewise.Kernel loss_grad(x, w, scale=1.0, bias=None, *, power=2)")
    compiled = kernel.options(schedule=[lw.schedule.vectorize("j", 2)]).compile(X, W)
    assert "loss_grad" in str(compiled.explain())
    assert "lw.reduce" not in compiled.ir()
    out = np.empty_like(W)
    pickle.loads(pickle.dumps(kernel))(X, W, out=out)
    assert_close(out, X * X)
    assert_close(pickle.loads(pickle.dumps(compiled))(X, W), X * X)


def test_a_gradient_has_its_arguments_type_and_layout():
    x, w, dy = (each.astype(np.float32) for each in normals((2, 16, 3, 5), (2, 16, 3, 5), (2, 16, 3, 5)))
    channels_last = np.moveaxis(np.moveaxis(w, 1, -1).astype("bfloat16", order="C"), -1, 1)
    dx, dw = lw.vjp(lambda x, w: x * w, "x w")(dy, lw.blocked(x, "nChw8c"), channels_last)
    assert isinstance(dx, lw.Blocked)
    assert (dw.dtype, dw.strides) == (channels_last.dtype, channels_last.strides)
    assert_close(dx, dy * channels_last)
    assert_close(dw, dy * x)


def test_containers():
    def model(layers, x):
        return {"y": x * layers[0]["w"] + layers[1], "count": (x > 0).sum(), "other": (x * 2, None)}

    cotangent = {"other": None, "y": W, "count": None}
    first, second = lw.vjp(model, "layers").reference(cotangent, [{"w": X, "b": None}, X[0]], X)
    assert_close(first["w"], W * X)
    assert first["b"] is None
    assert_close(second, W.sum(0))


def test_an_argument_is_told_apart_from_other_uses_of_its_array():
    @lw.kernel
    def both(x):
        inner = lw.grad(lambda y, z: (x * y * y * z).sum())
        return inner(x, x), inner(x[::-1], x), inner(2 * x, x)

    for found, y in zip(both.reference(X), (X, X[::-1], 2 * X)):
        assert_close(found, 2 * X * y * X)
    assert_close(lw.grad(lambda x: both(x)[0].sum()).reference(X), 6 * X * X)


def test_descent_in_a_loop():
    def descend(x, w):
        for _ in lw.range(5):
            x -= 0.1 * lw.grad(loss)(x, w)

    x = X.copy()
    lw.kernel(descend)(x, W)
    assert_close(x, X * (1 - 0.2 * W) ** 5)


def test_captured_values_are_followed(monkeypatch):
    scaled = lw.kernel(lambda x: x).with_vjp(lambda dy, x: dy * GAIN)
    kernel = lw.grad(lambda x: (GAIN * scaled(x)).sum())
    assert (kernel(X) == 4).all()
    traces = lw.cache_info().traces
    assert (kernel(X) == 4).all()
    assert lw.cache_info().traces == traces
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert (kernel(X) == 9).all()


def test_a_gradient_inside_a_kernel_follows_captured_values_and_traces_once(monkeypatch):
    def inner(x):
        y = np.zeros(x.shape)
        y[1:] = GAIN * x[1:]
        return y.sum()

    kernel = lw.kernel(lambda x: lw.grad(inner)(x)[1] + lw.grad(lambda s: s * s)(1.5))
    assert (kernel(X) == 5).all()
    traces = lw.cache_info().traces
    assert (kernel(X) == 5).all()
    assert lw.cache_info().traces == traces
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert (kernel(X) == 6).all()


def test_shapes_that_change_and_empty_ones():
    kernel = lw.vjp(lambda x, w: np.tanh(x[1:] @ w.T).sum(0), "x w")
    for rows in (4, 5, 6, 7, 8, 2, 1, 0):
        (x,) = normals((rows, 4))
        inner = W[:, 0] * (1 - np.tanh(x[1:] @ W.T) ** 2)
        dx, dw = kernel(W[:, 0], x, W)
        assert_close(dx, np.concatenate([0 * x[:1], inner @ W]))
        assert_close(dw, inner.T @ x[1:])


def test_a_result_may_overlap_the_arguments():
    x, dy = X.copy(), W.copy()
    lw.vjp(lambda x, w: x[::-1] * w * w.sum(), "x w")(dy, x, lw.constant(X), out=(dy, x))
    assert_close(dy, (W * X)[::-1] * X.sum())
    assert_close(x, W * X[::-1] * X.sum() + (W * X[::-1] * X).sum())


def test_any_parameter_list():
    def product(cotangent, /, *others, **options):
        return cotangent * others[0] * others[1] * options["gain"]

    first, (second, third) = lw.vjp(product, "cotangent others").reference(X, W, 2.0, np.float32(3), gain=5)
    assert_close(first, 30 * X)
    assert_close(second, 15 * (X * W).sum())
    assert third.dtype == np.float32


@pytest.mark.parametrize("kernel", [primitives.relu, primitives.max_pool2d])
def test_a_kernel_with_its_own_backward_pass_pickles_by_name(kernel):
    assert pickle.loads(pickle.dumps(kernel)) is kernel
    assert pickle.loads(pickle.dumps(lw.vjp(kernel))).function.function is kernel


def test_stop_gradient_copies():
    def changed(x):
        y = x * 2
        kept = lw.stop_gradient(y)
        y[0] = 0
        return (kept * x).sum()

    for value in (changed(X), lw.kernel(changed).reference(X), lw.value_and_grad(changed).reference(X)[0]):
        assert_close(value, 2 * (X * X).sum())


def test_stop_gradient():
    def rounded(x):
        return ((x + lw.stop_gradient(np.rint(x) - x)) * lw.stop_gradient({"x": x})["x"]).sum()

    value, dx = lw.value_and_grad(rounded).reference(X)
    assert_close(value, rounded(X))
    assert_close(dx, X)


def test_with_vjp():
    def backward(dy, x, w, *, limit):
        return np.clip(dy * w, -limit, limit), None

    product = lw.kernel(lambda x, w, *, limit=0.5: x * w).with_vjp(backward)
    assert_close(product(X, W), X * W)
    dx, dw = lw.vjp(product, "x w").reference(X, X, W)
    assert_close(dx, np.clip(X * W, -0.5, 0.5))
    assert not dw.any()

    def steps(x):
        i, j = x.axes("i j")
        total = 0.0
        for _ in lw.range(2):
            total += product(x[i, j], 3.0, limit=2).sum()
        return total

    assert (lw.grad(steps).reference(X) == 4).all()


def test_with_vjp_takes_a_written_backward_pass():
    x, dy = normals((1, 6, 2, 2), (1, 6, 2, 2))
    written = primitives.lrn.with_vjp(lambda dy, x, alpha: 2 * primitives.lrn_backward(x, dy, None, alpha), "x")
    assert_close(lw.vjp(written).reference(dy, x, 0.5), 2 * lw.vjp(primitives.lrn).reference(dy, x, 0.5))


def looked_up(x):
    return np.where(np.array([True, False, False, True]), np.log(x)[np.array([3, 0, 1, 3])], 0)


def in_a_loop(x):
    y = np.zeros(x.shape)
    for i in lw.range(len(x)):
        y[i] = np.log(x[i])
    return np.where(x > 0, y, 0)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, 0, 0, 0.25]),
        (lambda x: np.where(x <= 0, x, np.log(x) ** 2 / x)[:3], [1, 1, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0) + np.where(x > 1, np.sqrt(x), 0), [0, 0, 0, 0.5]),
        (lambda x: np.where(np.outer(x > 0, [1, 1]), np.log(x)[:, None], 0), [0, 0, 0, 0.5]),
        (lambda x: np.where(x > 0, np.log(x)[:, None] @ np.ones((1, 4)), 0)[3:].sum(), [0, 0, 0, 0.25]),
        (lambda x: np.where(np.isnan(x[:, None]), 0, np.outer(x, [1, 1]) @ x.reshape(2, 2)[:, 1:]), [4, 7, 0, 7]),
        (lambda x: np.where(np.tile(x > 0, 2), np.concatenate([np.log(x), 1 / x]), 0), [0, 0, 0, 0.1875]),
        (lambda x: np.log(x[x > 0]).sum(), [0, 0, 0, 0.25]),
        (looked_up, [0, 0, 0, 0.5]),
        (in_a_loop, [0, 0, 0, 0.25]),
    ],
)
def test_a_branch_that_is_not_taken_adds_no_nan(function, expected):
    found = lw.grad(lambda x: function(x).sum()).reference(np.array([-1, 0, np.nan, 4]))
    keep = [True, True, expected[:2] != [1, 1], True]  # There, NaN takes the branch.
    assert_close(found[keep], np.array(expected, float)[keep])


product = lw.kernel(lambda x, w: x @ w).with_vjp(lambda dy, x, w: (dy @ w.T, x.T @ dy))
root = lw.kernel(lambda x: np.sqrt(x)).with_vjp(lambda dy, x: np.clip(dy, -9, 9) / (2 * np.sqrt(x)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w: x @ w,
        lambda x, w: np.tanh(np.tanh(x @ w) @ w),
        lambda x, w: primitives.relu(x @ w),
        lambda x, w: primitives.max_pool2d(np.tanh(x @ w).reshape(3, 1, 2, 2), size=2).reshape(3, 1),
        lambda x, w: product(np.tanh(product(x, w)), w),
        lambda x, w: root(np.exp(x @ w)),
    ],
)
def test_the_rows_that_a_mask_drops_from_a_product_may_hold_anything(layer):
    x, w = normals((3, 4), (4, 4))
    gradient = lw.grad(lambda x, w, mask: np.where(mask[:, None], layer(x, w), 0).sum(), "x w").reference
    dx, dw = gradient(np.insert(x[1:], 1, [np.nan, np.inf, 0, 1], axis=0), w, np.array([True, False, True]))
    expected = lw.grad(lambda x, w: layer(x, w)[1:].sum(), "x w").reference(x, w)
    assert_close(dx, expected[0][[1, 0, 2]])
    assert_close(dw, expected[1])


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda x: np.linalg.norm(x, axis=1), [0.6, 0.8]),
        (lambda x: x.std(axis=1), [-0.5, 0.5]),
        (lambda x: np.arctan2(x[:, 0], x[:, 1]), [0.16, -0.12]),
    ],
)
def test_a_vector_of_zeros_has_no_gradient(function, slope):
    x = np.array([[0.0, 0.0], [3.0, 4.0]])
    value, found = lw.value_and_grad(lambda x: function(x).sum()).reference(x)
    assert_close(value, function(x).sum())
    assert_close(found, np.array([[0, 0], slope]))


def test_loops_of_run_time_length_share_the_tape_of_a_large_state():
    def nested(x, steps):
        for t in lw.range(steps):
            for _ in lw.range(t):
                x = np.sin(x)
        return x.sum()

    x = np.linspace(0, 1, 200_000)
    assert_close(lw.grad(nested)(x, 3), np.cos(x) * np.cos(np.sin(x)) * np.cos(np.sin(np.sin(x))))


def writes(x, w):
    w[0] += 1
    return (x * w).sum()


def counted(x, steps):
    for _ in lw.range(steps):
        x = np.sin(x)
    return x.sum()


def with_backward(backward):
    return lw.vjp(lw.kernel(lambda x, w: x * w).with_vjp(backward), "w")(X, X, W)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.grad(loss, "x y"), "no parameter `y`.*x, w, scale, bias"),
        (lambda: lw.grad(loss, "power"), "put it before `\\*`"),
        (lambda: lw.grad(loss, "x x"), "twice"),
        (lambda: lw.grad(loss, ""), "at least one"),
        (lambda: lw.grad(loss, 0), "names of parameters"),
        (lambda: lw.grad(3), "Python function"),
        (lambda: lw.grad(loss)(np.ones(3, np.int32), W[:, 0]), "`x` is int32, and only floats"),
        (lambda: lw.grad(loss, "scale")(X, W, 2), "pass a float"),
        (lambda: lw.grad(primitives.relu)(X), r"has shape \(3, 4\); reduce it.*lw.vjp"),
        (lambda: lw.grad(lambda x: (x.sum(), x))(X), "is a tuple of 2"),
        (lambda: lw.grad(lambda x: x.argmax())(X), "is int64"),
        (lambda: lw.vjp(lambda x: None)(X, X), "returns nothing"),
        (lambda: lw.vjp(primitives.relu)(X[0], X), r"cotangent has shape \(4,\), but the result has shape \(3, 4\)"),
        (lambda: lw.vjp(lambda x: (x, x))(X, X), "a single value, but the result is a tuple of 2"),
        (lambda: lw.grad(writes)(X, W), r"(?s)assigns to its argument `w`.*w\[0\] \+= 1"),
        (lambda: lw.grad(writes, "w")(X, W), "assigns to its argument `w`"),
        (lambda: lw.kernel(lambda x, w: lw.grad(lambda x: writes(x, w))(x))(X, W), "assigns to `w`"),
        (lambda: lw.grad(counted)(X[0, :1], 2**20 + 1), "more steps than it had room for"),
        (lambda: lw.grad(loss).function(X, W), "NumPy cannot run"),
        (lambda: with_backward(lambda dy, x, w: dy), "no gradient for `w`"),
        (lambda: with_backward(lambda dy, x, w: (dy, dy, dy)), "returns 3 gradients"),
        (lambda: with_backward(lambda dy, x, w: (dy, dy[0])), r"gradient of `w`.*has shape \(4,\)"),
        (lambda: with_backward(lambda dy, x, w, z: dy), "missing a required"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lw.Error, match=message):
        call()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_number_of_steps_that_is_known_only_at_run_time(dynamic):
    kernel = lw.grad(counted).options(dynamic=dynamic)
    assert_close(kernel(X, 2), np.cos(X) * np.cos(np.sin(X)))
    assert (kernel(X, 0) == 1).all()


def test_a_bound_on_the_steps_sizes_the_tape():
    assert "float64[10, 3, 4]" in lw.grad(lambda x, steps: counted(x, np.minimum(steps, 10))).compile(X, 2).ir()
