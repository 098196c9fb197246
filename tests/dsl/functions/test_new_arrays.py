"""Arrays and casts that NumPy does not dispatch, beside NumPy running the same function."""

import functools
import gc
import sys
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy import float32, zeros

import lanewise as lw
from support.language import check, ir_of, sample

TABLE = np.array([3.0, -1.0, 4.0, 1.5])
SETTINGS = SimpleNamespace(dtype=np.float32, make=np.ones)


def assigned(array, key, value):
    array[key] = value
    return array


def seen_through_a_view(x):
    whole = np.zeros((2, 4))
    row, flat = whole[1], whole.T.reshape(8, order="F")
    whole[0, 0] = 5
    row[::-1] += x[0, :4]
    return whole, row, flat


def changed_between_uses(x):
    weights = np.ones(x.shape[1])
    before = x * weights
    weights[1] = 7
    return before, x * weights


def imported_inside(x):
    import numpy

    return assigned(numpy.zeros(2), 0, x.sum())


def aliased_by_asarray(x):
    np.asarray(x)[0] = 1
    np.array(x)[1] = 2
    np.asarray(x, np.float64)[2] = 3
    np.ascontiguousarray(x.T)[0] = 4
    np.ascontiguousarray(x)[2, 2] = 5


def from_a_generator(x):
    return sum(assigned(np.zeros(3), k, x[k, k]) for k in range(3))


FORMULAS = {
    "assigned to": lambda x: assigned(np.zeros(2), 0, x.sum()),
    "assigned after arithmetic": lambda x: assigned(np.ones((2, 4)) / 3 + np.eye(2, 4), 1, x[0]),
    "a copy of a table": lambda x: (assigned(TABLE.copy(), 1, x.max()), assigned(np.zeros_like(TABLE), 1, x.max())),
    "shapes": lambda x: (np.zeros(x.shape, x.dtype), np.ones(x.shape[1], bool), np.full((x.shape[0], 2), 7)),
    "unset": lambda x: (assigned(np.empty(x.shape), ..., x), assigned(np.ndarray(x.shape, dtype=x.dtype), ..., x)),
    "traced fill": lambda x: (np.full((2, 4), x[0]), np.full(3, x.sum()), np.full(3, x.sum(), np.int8)),
    "ranges": lambda x: (np.arange(x.shape[1]) * x, np.arange(x.shape[1], -2, -3), np.arange(2, x.size, dtype="f4")),
    "float ranges": lambda x: (np.arange(0.5, 2.5, 0.5) * x, np.arange(0, 3e4, 0.1)[::9999] + x[0, 0]),
    "linspace": lambda x: (np.linspace(0, 1, x.shape[1]) * x, np.linspace(x[0, 0], 3, 5, endpoint=False)),
    "linspace of arrays": lambda x: (*np.linspace(x[0], x[1], 3, retstep=True, axis=1), np.linspace(x[0], 9, 1)),
    "linspace of integers": lambda x: np.linspace(-7, 2, x.shape[1], dtype=np.int16),
    "bands": lambda x: (np.eye(x.shape[0]) @ x, np.eye(*x.shape, k=1, dtype=int), np.identity(2), np.tri(*x.shape, -1)),
    "lists": lambda x: (np.array([x[0, 0], x.sum()]), np.array([[x[0, 0], 1], [2.5, x[1, 1]]]), np.array([x[0], x[1]])),
    "typed lists": lambda x: (np.array([x[0, 0], 300.5], np.int16), np.asarray((x[0], [1, 2, 3, 4]), "f4")),
    "lists as operands": lambda x: (x == (1, 0, 2, 0), np.dot([[1, 2, 0], [0, 3, 1]], x), np.sum([x[0], x[1]], axis=0)),
    "ndmin": lambda x: (np.array(x, ndmin=3), np.array(x.sum()), np.ascontiguousarray(x.sum())),
    "tables": lambda x: (x * TABLE, TABLE - x, TABLE[::-1] @ x.T, TABLE.dot(x[0]), np.array([1, 0, 5, 2], "i1") * x),
    "casts": lambda x: (np.float64(x.sum()), np.int16(x), x.dtype.type(x.shape[1]), np.bool_(x[0, 0]), float32(x)),
    "a narrow cast": lambda x: ml_dtypes.bfloat16(x[0, 0] / 3),
    "other routes": lambda x: (assigned(zeros(2), 0, x.sum()), assigned(SETTINGS.make(*[2], **{}), 0, x.sum())),
    "through partial": lambda x: assigned(functools.partial(np.zeros, dtype="f4")(2), 0, x.sum()),
    "a ufunc of a list": lambda x: np.exp([x[0, 0], x[1, 1]]),
    "through map": lambda x: tuple(map(np.asarray, (x, x.T))),
    "the array API": lambda x: x.__array_namespace__().ones(x.shape) + x,
    "like": lambda x: np.arange(x.shape[1], like=x) + x,
    "large": lambda x: assigned(np.ones((600, 600)), (0, slice(4)), x[0]).sum(1),
    **{function.__name__: function for function in (seen_through_a_view, changed_between_uses, imported_inside)},
    **{function.__name__: function for function in (aliased_by_asarray, from_a_generator)},
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dynamic", [None, True])
def test_formula(name, dynamic):
    check(FORMULAS[name], sample((3, 4)), dynamic=dynamic)


@pytest.mark.parametrize("name", ["assigned after arithmetic", "tables", "lists", "ranges"])
def test_compiled(name):
    check(FORMULAS[name], sample((3, 4)), compiled=True)


AT_TRACE_TIME = {
    "a loop": lambda x: sum(x[k] for k in np.arange(3) if k != 1),
    "weights": lambda x: sum(x[k] * np.array([1, 2, 1])[k] for k in range(3)),
    "an element": lambda x: x * float(np.linspace(0, 1, 7)[2]),
    "a size": lambda x: x.reshape(np.prod(np.array(x.shape))),
    "a shape": lambda x: x.reshape(np.array(x.shape)[::-1]),
    "unsupported functions": lambda x: x * np.median(np.sort(np.fft.fft(np.arange(5)).real)),
    "unsupported types": lambda x: x * np.ones(2, complex).real[0] * len(np.array(["a", "b"])),
    "methods": lambda x: x * np.arange(4).cumsum().tolist()[2] * len(np.zeros(2).tobytes()) * (3 in np.arange(4)),
    "an axis": lambda x: x.sum(np.array(1)) * np.ones((2, 3)).strides[0],
    "text": lambda x: x * len(f"{np.arange(3)} {np.ones(2)!r}"),
    "types": lambda x: x
    * all((
        x.dtype.type is np.float32 is SETTINGS.dtype, x.dtype == np.float32, issubclass(np.float32, np.floating),
        isinstance(np.float32(1), np.float32), isinstance(np.zeros(2), np.ndarray), np.zeros is zeros,
    )),
}  # fmt: skip


@pytest.mark.parametrize("name", AT_TRACE_TIME)
def test_plain_numbers_stay_usable_in_python(name):
    check(AT_TRACE_TIME[name], sample((3, 4)))


def test_extents_that_keep_changing_still_give_python_numbers():
    def weighted(x):
        return sum(x[k] for k in np.arange(x.shape[0]) if k % 2) / np.prod(np.array(x.shape))

    kernel = lw.kernel(weighted)
    for length in range(2, 8):
        assert kernel(sample(length)) == weighted(sample(length))


@pytest.mark.parametrize("length", [8, 5000])
def test_arithmetic_on_a_range_needs_no_table(length):
    def causal(x):
        places = np.arange(x.shape[0])
        return np.where(places[:, None] >= (places + 1) // 2, x, 0)

    text = ir_of(causal, lw.spec((length, length), np.float32))
    assert "captured" not in text
    assert "lw.test" in text


def test_a_captured_table_is_guarded_by_its_contents():
    table, x = np.array([1.0, 5.0, 2.0]), np.ones(3)
    kernel = lw.kernel(lambda x: x * table)
    for value in (1, 1, 1, 9, 9):
        table[0] = value
        assert (kernel(x) == table).all()


def test_arrays_that_outlive_their_trace():
    @functools.cache
    def cached():
        return np.array([1.0, 4.0, 2.0, 0.0])

    kept = {}
    for dtype in ("float32", "float64"):
        lw.kernel(lambda x: x * cached() * kept.setdefault(0, np.arange(4) ** 2)).reference(sample(4, dtype))
    assert type(cached()) is np.ndarray
    assert (kept[0] + 1).tolist() == [1, 2, 5, 10]


def test_other_packages_get_real_arrays():
    linalg = pytest.importorskip("scipy.linalg")
    check(lambda x: x * linalg.solve(np.eye(4) * 2, np.arange(4.0)) * linalg.hilbert(4), sample(4))


def test_other_threads_get_real_arrays():
    made = []

    def function(x):
        thread = threading.Thread(target=lambda: made.append(np.zeros(2)))
        thread.start()
        thread.join()
        return x

    lw.kernel(function).reference(sample(3))
    assert type(made[0]) is np.ndarray


def test_swapping_operands_keeps_reference_counts():
    table = np.array([1.0, 5.0, 2.0])

    def counts():
        lw.kernel(lambda x: [np.array([x[0], table[x.axes()].sum()]) for _ in range(50)][-1]).reference(sample(3))
        gc.collect()
        return sys.getrefcount(table), sys.getrefcount(np.array)

    assert counts() == counts()


LARGE = np.arange(2**15, dtype=np.float32)
REFUSALS = [
    (lambda x: x[0, 0] * LARGE, TypeError, "lw.constant"),
    (lambda x: assigned(TABLE, 0, x.sum()), ValueError, "from outside the kernel"),
    (lambda x: np.add(x[0], 1, out=TABLE), ValueError, "from outside the kernel"),
    (lambda x: assigned(np.asarray(TABLE)[1:], 0, x.sum()), ValueError, "from outside the kernel"),
    (lambda x: x * float(assigned(np.zeros(2), 0, x.sum())[1]), TypeError, "only at run time"),
    (lambda x: np.zeros(-1), ValueError, "negative"),
    (lambda x: np.zeros(x.sum()), TypeError, "must be known"),
    (lambda x: np.arange(x.sum()), TypeError, "cannot depend on data"),
    (lambda x: np.array([x[0], x[0, 0]]), ValueError, "cannot join"),
    (lambda x: x + [[1], [1, 2]], ValueError, "cannot make an array"),  # noqa: RUF005
    (lambda x: np.asarray(x, np.float64, copy=False), ValueError, "cannot avoid a copy"),
    (lambda x: np.complex64(x), TypeError, "not supported"),
]


@pytest.mark.parametrize(("mistake", "builtin", "message"), REFUSALS)
def test_refusal(mistake, builtin, message):
    with pytest.raises(builtin, match=message) as refusal:
        lw.kernel(mistake).reference(sample((3, 4)))
    assert isinstance(refusal.value, lw.Error)
    assert f'File "{__file__}"' in str(refusal.value)
    assert TABLE.tolist() == [3, -1, 4, 1.5]
