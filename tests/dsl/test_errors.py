"""Each refusal is a `lw.Error` and the matching built-in, says what to do, and shows the user's line."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl import limits
from support.language import sample

TABLE = np.arange(4.0)
FROZEN = lw.constant(TABLE)


def put(array, key, value):
    array[key] = value


REFUSALS = [
    (lambda x, n, i, j: x if x.sum() > 0 else -x, TypeError, "np.where"),
    (lambda x, n, i, j: max(x[i, j], 0), TypeError, "np.maximum"),
    (lambda x, n, i, j: x if n else -x, TypeError, r"after `\*`"),
    (lambda x, n, i, j: math.exp(x[i, j]), TypeError, "`math`"),
    (lambda x, n, i, j: range(n), TypeError, "only at run time"),
    (lambda x, n, i, j: np.polynomial.Polynomial(x), TypeError, "cannot become a NumPy array"),
    (lambda x, n, i, j: np.sort(x), TypeError, "np.sort is not supported"),
    (lambda x, n, i, j: np.isnat(x), TypeError, "np.isnat is not supported"),
    (lambda x, n, i, j: np.add.reduceat(x, [0]), TypeError, "np.add.reduceat is not supported"),
    (lambda x, n, i, j: x.tobytes(), TypeError, "`.tobytes` is not supported"),
    (lambda x, n, i, j: x.reshape(4, 3, order="K"), ValueError, "order must be one of C, F, A"),
    (lambda x, n, i, j: x.ravel("F", 1), TypeError, "too many positional"),
    (lambda x, n, i, j: np.add(x, 1, dtype=np.int32), TypeError, "cannot take float32 with dtype=int32"),
    (lambda x, n, i, j: np.less(x, 1, dtype=np.float32), TypeError, "gives bool"),
    (lambda x, n, i, j: np.split(x, 2), ValueError, "2 equal parts"),
    (lambda x, n, i, j: x.argsort(), TypeError, "`.argsort` is not supported"),
    (lambda x, n, i, j: np.where(x > 0), TypeError, "two values"),
    (lambda x, n, i, j: x & x, TypeError, "not defined for float32"),
    (lambda x, n, i, j: x * 1j, TypeError, "not with a complex"),
    (lambda x, n, i, j: x + None, TypeError, "not with None"),
    (lambda x, n, i, j: x.astype(np.complex64), TypeError, "complex64 is not supported"),
    (lambda x, n, i, j: x.astype(np.uint8) + 256, OverflowError, "256 does not fit uint8"),
    (lambda x, n, i, j: TABLE[j], TypeError, "lw.constant"),
    (lambda x, n, i, j: x + x.T, ValueError, r"`x` of shape \(3, 4\) with a view of `x` of shape \(4, 3\)"),
    (lambda x, n, i, j: x @ x, ValueError, "4 is not 3"),
    (lambda x, n, i, j: x.reshape(5, -1), ValueError, "cannot reshape"),
    (lambda x, n, i, j: x.sum(2), IndexError, "axis 2 is out of bounds"),
    (lambda x, n, i, j: x.sum((0, -2)), ValueError, "repeat"),
    (lambda x, n, i, j: x[:0].max(0), ValueError, "empty"),
    (lambda x, n, i, j: x + x[i, j], TypeError, "index the array too"),
    (lambda x, n, i, j: x.sum(j), TypeError, "index the array first"),
    (lambda x, n, i, j: x[i, j].sum(0), TypeError, "axis objects, here `i`, `j`"),
    (lambda x, n, i, j: x[i, j].sum(i, j), TypeError, "one tuple"),
    (lambda x, n, i, j: x[i, j].sum(j, keepdims=True), ValueError, "keepdims"),
    (lambda x, n, i, j: x[i, j].shape, TypeError, "lw.array"),
    (lambda x, n, i, j: x[i, j], TypeError, "indexed by `i`, `j`"),
    (lambda x, n, i, j: [x * 2, {1}], TypeError, "is a set"),
    (lambda x, n, i, j: lw.array(x[i, j], i), ValueError, "also varies along `j`"),
    (lambda x, n, i, j: lw.array(x[i, i], i, i), ValueError, "repeats"),
    (lambda x, n, i, j: lw.array(x, i, j), TypeError, "index it"),
    (lambda x, n, i, j: x.axes("i"), ValueError, "has 2 axes"),
    (lambda x, n, i, j: x.T.axes("i j"), ValueError, "`i` has extent 3 in `x` .* but 4 in a view of `x`"),
    (lambda x, n, i, j: lw.axis("r", n), TypeError, "run-time scalar"),
    (lambda x, n, i, j: lw.axis("r", -1), ValueError, "extent -1"),
    (lambda x, n, i, j: lw.axis("r", 2.0), TypeError, "must be an integer"),
    (lambda x, n, i, j: lw.axis("a b", 2), ValueError, "identifier"),
    (lambda x, n, i, j: x[i, j + 1], IndexError, "`j \\+ 1` reaches 4.*padded"),
    (lambda x, n, i, j: x[i - 1, j], IndexError, "reaches -1"),
    (lambda x, n, i, j: x[j, i], IndexError, "dimension 0 of `x`"),
    (lambda x, n, i, j: x[3], IndexError, "index 3 is out of bounds"),
    (lambda x, n, i, j: x[i], IndexError, "needs 2 indices"),
    (lambda x, n, i, j: x[i, :], IndexError, "name every axis"),
    (lambda x, n, i, j: x[0, 0, 0], IndexError, "too many"),
    (lambda x, n, i, j: x[0.5], IndexError, "must be an integer"),
    (lambda x, n, i, j: x[:n], ValueError, "run-time scalar"),
    (lambda x, n, i, j: x[x > 0], IndexError, "np.where"),
    (lambda x, n, i, j: x.padded(0) + 1, TypeError, "index it first"),
    (lambda x, n, i, j: x.astype(int).padded(-np.inf), ValueError, "cannot pad"),
    (lambda x, n, i, j: put(x, (0, j), x[i, j]), ValueError, "varies along `i`"),
    (lambda x, n, i, j: put(x, (i, j // 2), 1), IndexError, "twice"),
    (lambda x, n, i, j: put(x, ..., x[i, j]), TypeError, "index the target too"),
    (lambda x, n, i, j: put(x, 0, x), ValueError, "cannot broadcast"),
    (lambda x, n, i, j: put(FROZEN, 0, 1), ValueError, "lw.constant"),
    (lambda x, n, i, j: put(FROZEN[1:], 0, 1), ValueError, "lw.constant"),
    (lambda x, n, i, j: put(np.broadcast_to(x[0], (2, 4)), 0, 1), ValueError, "broadcast view"),
    (lambda x, n, i, j: np.add(x, 1, out=x.astype(int)), TypeError, "cannot store a float32 result"),
    (lambda x, n, i, j: lw.require(x.min() > 0, "positive"), TypeError, "scalars and extents"),
    (lambda x, n, i, j: lw.require(x.ndim == 3, "x must be a cube"), ValueError, "x must be a cube"),
    (lambda x, n, i, j: x[(None,) * limits.RANK], ValueError, "at most 16 dimensions"),
]


@pytest.mark.parametrize(("mistake", "builtin", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_refusal(mistake, builtin, message):
    x = sample((3, 4))
    with pytest.raises(builtin, match=message) as refusal:
        lw.kernel(lambda x, n: mistake(x, n, *x.axes("i j")))(x, 1)
    assert isinstance(refusal.value, lw.Error)
    assert f'File "{__file__}"' in str(refusal.value)
    assert (x == sample((3, 4))).all()


def test_mismatched_axes_name_both_arguments_and_quote_the_line():
    @lw.kernel
    def product(a, b):
        i, k = a.axes("i k")
        k, j = b.axes("k j")
        return lw.array((a[i, k] * b[k, j]).sum(k), i, j)

    with pytest.raises(lw.Error, match=r'4 in `a`.* 5 in `b`.*\n.*\n    k, j = b.axes\("k j"\)$'):
        product(sample((3, 4)), sample((5, 2)))


@pytest.mark.parametrize(
    ("out", "message"),
    [(np.zeros((2, 3)), r"shape \(2, 3\)"), (np.zeros(3, int), "same_kind"), ((np.zeros(3),) * 2, "1 result")],
)
def test_a_wrong_out(out, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(lambda x: x + 1)(sample(3), out=out)


def test_copies_of_copies_are_refused_as_soon_as_their_index_is_too_long():
    steps = []

    def shuffle(x):
        while True:
            steps.append(None)
            x = x.reshape(2, 15).T.reshape(3, 10).T

    with pytest.raises(lw.Error, match="at most 256 terms"):
        lw.kernel(shuffle)(sample(30))
    assert len(steps) < 10


def test_traced_values_do_not_outlive_their_trace():
    kept = []
    lw.kernel(lambda x: kept.append(x)).reference(sample(3))
    for use in (lambda: kept[0] + 1, lambda: lw.kernel(lambda x: x + kept[0])(sample(3))):
        with pytest.raises(lw.Error, match="trace that has ended"):
            use()
    for outside in (lambda: lw.axis("i", 3), lambda: lw.erf(sample(3))):
        with pytest.raises(lw.Error, match="only inside"):
            outside()


def endless_arithmetic(x):
    while True:
        x = x + 1


def endless_assignment(x):
    while True:
        x += 1


def endless_recursion(x):
    return lw.kernel(endless_recursion)(x)


def endless_index(x):
    while True:
        x = x.reshape(2, 15).T.reshape(3, 10).T


@pytest.mark.parametrize("function", [endless_arithmetic, endless_assignment, endless_recursion, endless_index])
def test_limits(function):
    with pytest.raises(lw.Error, match="at most"):
        lw.kernel(function)(sample(30))
