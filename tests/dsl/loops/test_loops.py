"""`lw.range`, beside Python running the same function."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.text import to_text
from support import stages
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)
A, V = RNG.random((9, 9)) + 9 * np.eye(9), RNG.random(9)
LOOPS = []


def loop(function):
    LOOPS.append(function)
    return function


@loop
def substitution(a, v, n):
    x = np.zeros(v.shape, v.dtype)
    for i in lw.range(v.shape[0]):
        x[i] = (v[i] - a[i, :i] @ x[:i]) / a[i, i]
    for i in reversed(lw.range(n)):
        x[i] -= a[i, i + 1 :] @ x[i + 1 :] / a[i, i]
    return x


@loop
def scalars(a, v, n):
    total, count, previous, seen = 0, 0, 1.0, False
    for i in lw.range(n):
        total, previous = total + previous * v[i], v[i]
        count += i
        seen = seen | (v[i] > 0.8)
    return total, count, previous, seen


@loop
def fibonacci(a, v, n):
    pair = (0, 1)
    for _ in lw.range(n):
        pair = (pair[1], sum(pair))
    return pair


@loop
def rebound_arrays(a, v, n):
    old = new = v
    for _ in lw.range(n):
        old, new = new, np.tanh(a @ new) - old[::-1]
    return old, new


@loop
def rebound_and_assigned(a, v, n):
    u = v.copy()
    for _ in lw.range(n):
        u[0] = 0
        u = u[::-1] + u.mean()
    u[1] = 5
    return u


@loop
def swapped_arguments(a, v, n):
    u, w = a[0], v
    for _ in lw.range(n):
        w[1:-1] = u[2:] - u[:-2]
        u, w = w, u
    return u * 2


@loop
def swapped_a_known_number_of_times(a, v, n):
    u, w = v, np.zeros_like(v)
    for _ in lw.range(3):
        w[1:] = u[:-1] + 1
        u, w = w, u
    w[0] = 7
    return u, w


@loop
def three_in_turn(a, v, n):
    old, now, new = v.copy(), v * 2, v * 3
    for _ in lw.range(n):
        new[1:] = now[:-1] - old[1:]
        old, now, new = now, new, old
    return old, now, new


@loop
def triangular(a, v, n):
    for i in lw.range(n):
        for j in lw.range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])


@loop
def bounds_from_data(a, v, n):
    ends = (v * 9).astype(np.int32)
    for i in lw.range(1, 9):
        for k in lw.range(ends[i - 1], ends[i]):
            a[i, k] += k
        v[i] = a[ends[i - 1] : ends[i]].sum()


@loop
def steps(a, v, n):
    for i in lw.range(8, -1, -3):
        v[i] += v[i - 1]
    for i in lw.range(1, n, 2):
        v[-i] *= i
    for i in lw.range(8, 0, -n - 1):
        v[i] += i
    for i in lw.range(0):
        v[i + 99] = 1


@loop
def a_counter_as_an_index(a, v, n):
    y, count = np.zeros(9), 0
    for i in lw.range(n):
        y[count] = v[i]
        count += v[i] > 0.5
    return y, count


@loop
def computed_before(a, v, n):
    weights, doubled = np.exp(v), v * 2
    for i in lw.range(n):
        v[i] = weights[8 - i] + doubled.sum() + v.max()
        a[i] += weights
    return weights + doubled


@loop
def first_bound_within(a, v, n):
    for i in lw.range(3):
        y, s = a[i] * 2, v[i]
        v[i] = 0
    return y, s, i, v[i]


@loop
def a_name_reused(a, v, n):
    t = "text"
    for i in lw.range(n):
        t = a[i, :i] * 2
        v[i] = t.sum()
    for i in lw.range(n):
        t = v[i]
        a[i] = t


@loop
def state_in_objects(a, v, n):
    state, layers, total = SimpleNamespace(h=v * 0), [v, {"count": 0}], 0.0

    def add(term):
        nonlocal total
        total += term

    for i in lw.range(n):
        state.h = state.h / 2 + a[i]
        layers[0] = layers[0] + state.h
        layers[1]["count"] += 2
        add(v[i])
    return state.h, layers[0], layers[1]["count"], total


@loop
def only_an_inner_loop_carries(a, v, n):
    for i in lw.range(n):
        one, other = a[0], a[1]
        for _ in lw.range(i):
            one, other = other, one
        v[i] = one[i]


@loop
def shapes_that_follow_the_loop(a, v, n):
    for i in lw.range(n):
        a[i:, :i] -= np.outer(np.roll(v[i:], 2), v[:i]) / len(v[i:])


@loop
def containers_rebuilt(a, v, n):
    layers, state = [v, v * 2], {"h": v, "steps": (0, 1)}
    for i in lw.range(n):
        layers = [layer / 2 + a[i] for layer in reversed(layers)]
        state = {"h": state["h"] + layers[0], "steps": (state["steps"][1], sum(state["steps"]))}
    return *layers, state["h"], state["steps"][0]


@loop
def a_view_carried(a, v, n):
    previous = a[0]
    for i in lw.range(1, n):
        a[i] += previous
        previous = a[i]
    return previous


@loop
def the_best_so_far(a, v, n):
    best, where = -np.inf, -1
    for i in lw.range(n):
        where = np.where(v[i] > best, i, where)
        best = np.maximum(best, v[i])
    return best, where


@loop
def around_an_unrolled_loop(a, v, n):
    h = v
    for i in lw.range(n):
        for k in range(2):
            for _ in lw.range(k + i % 2):
                h = h * 0.5 + a[k][(h * 3).astype(np.int64) % 9]
    return h


@pytest.mark.parametrize("function", LOOPS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loop_gives_what_python_does(function, dynamic):
    for n in (0, 1, 2, 9):
        assert_same_as_numpy(function, A, V, n, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_first_step_may_differ_in_form(dynamic):
    def settle(a, v, n):
        total, previous, narrow, mode, count = 1, None, v.astype(np.float32), "first", 0.0
        for i in reversed(lw.range(n)):
            count += np.sum(total) + (mode == "first")
            total = total + (a[i] if previous is None else a[i] - previous)
            previous, narrow, mode = a[i] * 2, narrow + v, None
            v[0] = last = total.max()
            v = v[::-1] / 2
        return total, previous, narrow, count, last, i, v

    for n in (1, 2, 9):
        assert_same_as_numpy(settle, A, V, n, dynamic=dynamic)


def test_python_s_min_and_max_keep_the_earlier_of_two_that_do_not_compare():
    def extremes(v, n):
        return min(v[0], v[1]), min(v[1], v[0]), max([v[2], 0.5, v[0]]), max(n, 2), max(v[1:]), v[: min(n, 4)].sum()

    assert_same_as_numpy(extremes, np.array([np.nan, 1, 0.25, 3, 2]), 3)


class Counters:
    __slots__ = ("steps", "unset")


def test_state_is_carried_wherever_it_hides():
    def counted(v, n):
        class Tally:
            steps = 0

            def add(self):
                Tally.steps += 2

        slots, deep, add = Counters(), [[[[[[0]]]]]], Tally().add
        slots.steps = 0
        for _ in lw.range(n):
            slots.steps += 1
            deep[0][0][0][0][0][0] += 3
            add()
        return slots.steps, deep[0][0][0][0][0][0], Tally.steps

    assert_same_as_numpy(counted, V, 7)


def _no_indices(a, index, n):
    a[0, index[::-1][n:n]] = 3
    return a[1, : n - 3][np.zeros(9, int)[: n - 3]].sum(), a[2, n:n].sum()


def _implied_by_an_outer_step(a, index, n):
    for i in lw.range(2):
        for j in reversed(lw.range(i)):
            for k in reversed(lw.range(j, 3)):
                a[0, index[k : k + 3]] = k
    return a.sum(), index[: max(len(index) - 2, 1)].sum()


@pytest.mark.parametrize("function", [_no_indices, _implied_by_an_outer_step])
def test_the_traced_ir_of_a_corner_opens_again(function):
    assert_same_as_numpy(function, A, np.arange(9), 3, dynamic=True)
    text = to_text(stages.traced(lw.kernel(function), A.copy(), np.arange(9), 3))
    np.testing.assert_allclose(lw.from_ir(text)(A.copy(), np.arange(9), 3), function(A.copy(), np.arange(9), 3))


def test_traced_ir_has_no_negative_scratch_for_a_loop_of_no_steps():
    def windows(a):
        for i in lw.range(2, len(a), 2):
            a[i, 0] = np.append(a[:i, 1], 3.0).argmax()

    expected, actual = A.copy(), A.copy()
    windows(expected)
    lw.from_ir(to_text(stages.traced(lw.kernel(windows).options(dynamic=True), A)))(actual)
    np.testing.assert_array_equal(actual, expected)


def test_traced_ir_requires_a_size_to_be_positive_before_it_divides_by_it():
    text = to_text(stages.traced(lw.kernel(lambda x: x * x[11 % len(x)]).options(dynamic=True), V))
    np.testing.assert_array_equal(lw.from_ir(text)(V), V * V[2])


def test_traced_ir_may_require_the_strides_that_made_a_reshape_a_copy():
    def clear(a):
        flat = a.ravel()
        a[0] = 0
        return flat + 0

    text = to_text(stages.traced(lw.kernel(clear).options(dynamic=True), A.copy()[::2, ::2]))
    np.testing.assert_array_equal(lw.from_ir(text)(A.copy()[::2, ::2]), clear(A.copy()[::2, ::2]))


def test_a_python_integer_does_not_wrap_in_the_first_step():
    def previous(x, n):
        y, last = np.zeros(4, np.int64), 200
        for i in lw.range(n):
            y[i] = last + 100
            last = x[i]
        return y

    assert_same_as_numpy(previous, np.arange(4, dtype=np.uint8), 4)


def _stored(x, y, n):
    last = 0.1
    for i in lw.range(n):
        y[i], last = last, x[i]


def _divided(x, y, n):
    level = 1.0
    for i in lw.range(n):
        level = (level / 3 + 0.1) * 7 + x[i]
        y[i] = level


def _narrower_at_first(x, y, n):
    total = 0.3
    for i in lw.range(n):
        total = total * x[i] + y[i]
        y[i] = total


def _weak_for_two_steps(x, y, n):
    older, old = 0.1, 0.7
    for i in lw.range(n):
        y[i] = older / 3
        older, old = old, x[i]


def _an_integer_that_would_wrap(x, y, n):
    count = 1
    for i in lw.range(n):
        y[i] = count * 2**30 * 4
        count = (x[i] * 3).astype(np.int32)


def _in_a_triangle(x, y, n):
    for i in lw.range(n):
        level = 0.1
        for j in lw.range(i):
            y[i] += level / 3
            level = x[j]


@pytest.mark.parametrize(
    "function",
    [_stored, _divided, _narrower_at_first, _weak_for_two_steps, _an_integer_that_would_wrap, _in_a_triangle],
)
def test_the_first_step_computes_with_the_python_number(function):
    kernel = lw.kernel(function)
    for n in (0, 1, 2, 9):
        expected, actual = V.copy(), V.copy()
        with np.errstate(over="ignore"):
            function(V.astype(np.float32), expected, n)
        kernel(V.astype(np.float32), actual, n)
        np.testing.assert_array_equal(actual, expected)


def test_a_later_step_computes_with_the_python_number():
    def reset(x, y):
        level = x[0]
        for i in lw.range(len(y)):
            y[i], level = level / 3, 0.1

    assert_same_as_numpy(reset, V.astype(np.float32), V)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_python_number_that_may_as_well_be_converted_costs_no_code(dtype):
    def totals(x, scale):
        total, mean, top = 0, scale * 1.0, -5
        for i in lw.range(len(x)):
            for j in lw.range(i):
                total += x[i, j]
            mean, top = mean + np.float32(x[i, 0]), np.maximum(top, x[i, i])
        return total, mean, top

    assert to_text(stages.traced(lw.kernel(totals), A.astype(dtype), 0.1)).count("lw.range") == 2
    assert_same_as_numpy(totals, A.astype(dtype), 0.1)


def test_a_loop_sees_its_writes_through_another_argument():
    def shift(x, y):
        for i in lw.range(1, len(x)):
            x[i] = y[i - 1] + y.sum()

    expected, actual = V.copy(), V.copy()
    shift(expected, expected)
    lw.kernel(shift)(actual, actual)
    np.testing.assert_allclose(actual, expected)


def test_an_indexed_value_is_carried_and_an_axis_may_follow_the_loop():
    @lw.kernel
    def running(a):
        j, total = lw.axis("j", 9), 0
        for i in lw.range(9):
            k = lw.axis("k", i)
            total = total + a[i - 1 - k, j].sum(k)
        return lw.array(total, j)

    np.testing.assert_allclose(running(A), A[:-1].cumsum(axis=0).sum(axis=0))


def test_the_code_does_not_grow_with_the_steps():
    @lw.kernel
    def decay(x, *, count):
        for _ in lw.range(count):
            x = x[::-1] / 2
        return x

    few, many = (decay.compile(V, count=count).ir() for count in (5, 5001))
    assert few.replace("to 5 ", "to 5001 ") == many


def test_dear_work_that_no_step_changes_is_done_before_the_loop():
    @lw.kernel
    def scaled(a, v):
        for i in lw.range(9):
            a[i] *= np.exp(v)

    text = scaled.compile(A, V).ir()
    assert text.index("exp") < text.index("lw.range")


def test_an_index_out_of_range_is_an_error_when_it_is_met():
    @lw.kernel
    def fill(y, n):
        for i in lw.range(n):
            y[i] = 1

    y = np.zeros(4)
    with pytest.raises(IndexError, match="index 4 is out of bounds for dimension 0 of `y`"):
        fill(y, 6)
    assert y.all()
    with pytest.raises(lw.Error, match="beyond the limit"):
        fill(y, 2**50)


REFUSED = []


def refused(message):
    return lambda function: REFUSED.append(pytest.param(function, message, id=function.__name__))


@refused("cannot add to or take from `found`")
def a_growing_list(x, n):
    found = []
    for i in lw.range(n):
        found.append(x[i])


@refused(r"cannot carry `y`.*from the shape \(8,\) to \(7,\)")
def a_changing_shape(x, n):
    y = x
    for _ in lw.range(n):
        y = y[1:] + 1


@refused("cannot carry `y`.*from float32 to float64")
def a_changing_type(x, n):
    for i in lw.range(n):
        y = x.astype(np.float32)
        for _ in lw.range(i):
            y = y + x


@refused("`y`.*is None at first.*at least one step")
def none_at_first(x, n):
    y = None
    for i in lw.range(n - 3):
        y = x[i] if y is None else x[0]


@refused("reversed, but not sliced")
def a_slice_of_the_range(x, n):
    for i in lw.range(n)[::2]:
        x[i] = 0


@refused(r'`break`, `return`.*\n  File ".*test_loops.py", line \d+\n    (for i in lw.range\(n\):|x\[i\] = 0)$')
def a_break(x, n):
    for i in lw.range(n):
        x[i] = 0
        break


@refused("`break`, `return`")
def an_inner_break(x, n):
    for _ in lw.range(n):
        for _ in lw.range(n):
            break


@refused("cannot test a traced value")
def a_branch_on_the_step(x, n):
    for i in lw.range(9):
        if i == 0:
            x[i] = 0


@refused("cannot test a traced value")
def a_branch_on_a_flag(x, n):
    first = True
    for i in lw.range(9):
        if first:
            x[i], first = 0, False


@refused("plain `for` statement")
def enumerated(x, n):
    for count, i in enumerate(lw.range(n)):
        x[i] = count


@refused("plain `for` statement")
def a_comprehension(x, n):
    return len([1 for _ in lw.range(9)])


@refused("plain `for` statement")
def a_generator(x, n):
    return sum(x[i] for i in lw.range(9))


@refused("something else each time")
def random_numbers(x, n):
    for i in lw.range(n):
        x[i] = random.random()


@refused("something else each time")
def an_iterator(x, n):
    signs = iter([1, 1, 1, -1])
    for i in lw.range(4):
        x[i] *= next(signs)


@refused("take from `signs`")
def an_iterator_that_a_library_advances(x, n):
    signs = iter([1, 1, 1, -1])
    for i in lw.range(4):
        x[i] *= sum(itertools.islice(signs, 1))


@refused("something else each time")
def random_numbers_that_repeat(x, n):
    generator = np.random.default_rng(0)
    for i in lw.range(n):
        x[i] = generator.random() < 0.99


@refused("an array of its own")
def assigned_through_another_name_afterwards(x, n):
    y = z = x.copy()
    for _ in lw.range(n):
        y = z = y + 1
    z[0] = 0
    return y


@refused("cannot carry `one`")
def none_in_turns(x, n):
    one, other = 1, None
    for i in lw.range(n):
        x[i] = other is None
        other, one = one, other


@refused("`y` has no value")
def unbound_if_empty(x, n):
    for i in lw.range(n - 3):
        y = x[i]
    return y


@refused("an array of its own")
def assigned_through_a_rebound_name(x, n):
    for _ in lw.range(n - 3):
        x[0] = 1
        x = x + 1


@refused("an array of its own")
def assigned_under_a_carried_view(x, n):
    y = x[:2]
    for i in lw.range(n):
        x[i] += 1
        x[8] += y.sum()
        y = x[2:4]


@refused("an array of its own")
def shared_by_an_inner_loop(x, n):
    y, z = x.copy(), x * 2
    for i in lw.range(n):
        y[0] += 1
        x[i] = z[0]
        for _ in lw.range(n):
            y = z


@refused("must be an integer")
def a_float_bound(x, n):
    for _ in lw.range(n / 2):
        pass


@refused("cannot be zero")
def no_step(x, n):
    for _ in lw.range(0, 9, n - 3):
        pass


@refused("loop with lw.range")
def a_long_python_loop(x, n):
    for _ in range(1001):
        x[1:] += 1


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_what_a_loop_cannot_do_is_refused(function, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(function)(V.copy(), 3)
