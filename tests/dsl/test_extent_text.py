"""Formatting a dynamic extent."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.trace import trace


def checked(condition, message):
    lw.require(condition, message)


def described(x):
    return f"the shape is {x.shape}"


def through_a_variable(x, n):
    message = f"{n} is too few"
    lw.require(n > 1, message)
    if x.ndim > 1:
        raise ValueError(message + "!")


def also_measured(x, n):
    message = f"{n}"
    lw.require(n > 1, message)
    return len(message)


def caught(x, n):
    try:
        raise ValueError(f"{n}")
    except ValueError as error:
        return len(str(error))


MESSAGES = [
    lambda x, n: lw.require(n > 1, f"{n} or {n + 1!r} or {n:4d} in {x.shape}"),
    lambda x, n: lw.require(n > 1, message="only " + str(n)),
    lambda x, n: lw.require(n > 1, "only {}".format(n)),  # noqa: UP032
    lambda x, n: lw.require(n > 1, "only %s" % (n,)),  # noqa: UP031
    lambda x, n: lw.require(n > 1, described(x)),
    lambda x, n: checked(n > 1, f"only {n}"),
    through_a_variable,
]
OTHER_USES = [
    lambda x, n: len(f"{n}"),
    lambda x, n: len(described(x)),
    lambda x, n: int(f"{n}" == "100"),
    lambda x, n: lw.require(f"{n}".isdigit(), f"{n}"),
    lambda x, n: lw.require(f"{n}" < "a", "a name"),
    lambda x, n: len((max if x.ndim else lw.require)("", f"{n}")),
    also_measured,
    caught,
]


def scaled(use):
    return lambda x: x * (use(x, x.shape[0]) or 1)


@pytest.mark.parametrize("use", MESSAGES)
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_message_leaves_an_extent_dynamic(use, dynamic):
    array = ArrayArgument("float32", (100,), (4,), varying_extents=frozenset(() if dynamic else (0,)))
    assert trace(scaled(use), {"x": array}, dynamic=dynamic).buffers[-1].type.shape[0].terms


@pytest.mark.parametrize("use", OTHER_USES)
def test_other_text_is_pythons(use):
    kernel = lw.kernel(scaled(use))
    for n in (8, 9, 10, 100):
        np.testing.assert_array_equal(kernel(np.ones(n)), lw.kernel(scaled(use)).reference(np.ones(n)))


def test_an_extent_that_was_asked_for_shows_its_name():
    @lw.kernel
    def first_two(x):
        lw.require(x.shape[0] >= 2, f"{x.shape[0]} is less than 2")
        return x[:2]

    with pytest.raises(ValueError, match=r"x.shape\[0\] is less than 2"):
        first_two.options(dynamic=True).compile(np.ones(5))(np.ones(1))
