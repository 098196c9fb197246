"""Recurrent layers over a sequence of shape (T, N, C), with PyTorch's order of gates."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives._activations import relu
from lanewise.primitives._checks import FLOATS, check_array, check_shape
from lanewise.primitives._narrow import widened
from lanewise.primitives._types import Array

_NONLINEARITIES: dict[str, Any] = {"tanh": np.tanh, "relu": relu}


def _check(gates: int, x: Any, h: Any, w_ih: Any, w_hh: Any, **biases: Any) -> None:
    check_array("x", x, "T N C", FLOATS)
    check_array("h", h, "N H", FLOATS)
    (_, batch, channels), hidden, rows = x.shape, h.shape[1], f"{gates}H" if gates > 1 else "H"
    check_shape("h", h, (batch, hidden), "one row for each of the N sequences of x")
    shapes = {"w_ih": (w_ih, "C", channels), "w_hh": (w_hh, "H", hidden)}
    for name, (w, letter, columns) in shapes.items():
        check_array(name, w, types=FLOATS)
        check_shape(name, w, (gates * hidden, columns), f"the shape ({rows}, {letter})")
    for name, bias in biases.items():
        if bias is not None:
            check_array(name, bias, types=FLOATS)
            check_shape(name, bias, (gates * hidden,), f"the shape ({rows},)")


def _state(h: Any, *others: Any) -> Any:
    """A state in the type that every step gives it, which is never a narrow one."""
    return h.astype(np.result_type(*(widened(each).dtype for each in (h, *others) if each is not None)))


def _affine(x: Any, w: Any, bias: Any) -> Any:
    y = widened(x) @ widened(w).T
    return y if bias is None else y + widened(bias)


def _outputs(x: Any, h: Any) -> Any:
    return np.empty_like(x, shape=(x.shape[0], *h.shape), order="C")


@lw.kernel
def rnn(
    x: Array, h: Array, w_ih: Array, w_hh: Array, bias: Array | None, *, nonlinearity: str = "tanh"
) -> tuple[Array, Array]:
    """h ← tanh(x[t] · w_ihᵀ + h · w_hhᵀ + bias), or with relu. Gives every step's h, then the last."""
    _check(1, x, h, w_ih, w_hh, bias=bias)
    if nonlinearity not in tuple(_NONLINEARITIES):
        raise InvalidValue(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
    inputs, y = _affine(x, w_ih, bias), _outputs(x, h)
    h = _state(h, inputs, w_hh)
    for t in lw.range(x.shape[0]):
        h = _NONLINEARITIES[nonlinearity](inputs[t] + _affine(h, w_hh, None))
        y[t] = h
    return y, h.astype(x.dtype)


@lw.kernel
def gru(x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None) -> tuple[Array, Array]:
    """A gated recurrent unit, with the gates reset, update and new. Gives every step's h, then the last."""
    _check(3, x, h, w_ih, w_hh, b_ih=b_ih, b_hh=b_hh)
    inputs, y = _affine(x, w_ih, b_ih), _outputs(x, h)
    h = _state(h, inputs, w_hh, b_hh)
    for t in lw.range(x.shape[0]):
        x_reset, x_update, x_new = np.split(inputs[t], 3, axis=1)
        h_reset, h_update, h_new = np.split(_affine(h, w_hh, b_hh), 3, axis=1)
        new = np.tanh(x_new + lw.sigmoid(x_reset + h_reset) * h_new)
        h = new + lw.sigmoid(x_update + h_update) * (h - new)
        y[t] = h
    return y, h.astype(x.dtype)


@lw.kernel
def lstm(
    x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, bias: Array | None, peephole: Array | None = None
) -> tuple[Array, Array, Array]:
    """A long short-term memory, with the gates input, forget, candidate and output.

    The rows of `peephole` (3, H) let the input and forget gates see the old cell, and the output gate the new one.
    Gives every step's h, then the last h and the last c.
    """
    _check(4, x, h, w_ih, w_hh, bias=bias)
    check_array("c", c, types=FLOATS)
    check_shape("c", c, h.shape, "the shape of h")
    if peephole is not None:
        check_array("peephole", peephole, types=FLOATS)
        check_shape("peephole", peephole, (3, h.shape[1]), "the shape (3, H)")

    def gate(value: Any, row: int, cell: Any) -> Any:
        return lw.sigmoid(value if peephole is None else value + widened(peephole[row]) * cell)

    inputs, y = _affine(x, w_ih, bias), _outputs(x, h)
    h, c = _state(h, c, inputs, w_hh, peephole), _state(c, h, inputs, w_hh, peephole)
    for t in lw.range(x.shape[0]):
        i, f, g, o = np.split(inputs[t] + _affine(h, w_hh, None), 4, axis=1)
        c = gate(f, 1, c) * c + gate(i, 0, c) * np.tanh(g)
        h = gate(o, 2, c) * np.tanh(c)
        y[t] = h
    return y, h.astype(x.dtype), c.astype(x.dtype)
