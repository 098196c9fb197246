"""The operators and methods that indexed values, whole arrays and captured constants share."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from lanewise.ir.errors import InvalidType, InvalidValue


class UnknownAttribute(InvalidType, AttributeError):
    pass


# What the methods below mean. `numpy/protocols.py`, which builds on these classes, fills it in.
MEANINGS = SimpleNamespace()


def _operator(ufunc: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return MEANINGS.operator(ufunc, *(operands[::-1] if reflected else operands))

    return method


def _both_ways(ufunc: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        return MEANINGS.function(function, arguments, options)

    method.__doc__ = f"As `np.{function.__name__}`."
    return method


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class Operand:
    """Anything that takes part in a kernel's arithmetic."""

    __slots__ = ()

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __divmod__, __rdivmod__ = _both_ways(np.divmod)
    __pow__, __rpow__ = _both_ways(np.power)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __lt__, __gt__ = _operator(np.less), _operator(np.greater)
    __le__, __ge__ = _operator(np.less_equal), _operator(np.greater_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)

    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min = _method(np.max), _method(np.min)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    any, all = _method(np.any), _method(np.all)
    var, std = _method(np.var), _method(np.std)
    clip, round, dot = _method(np.clip), _method(np.round), _method(np.dot)
    swapaxes, squeeze, ravel = _method(np.swapaxes), _method(np.squeeze), _method(np.ravel)
    repeat, diagonal, trace, view = (
        _method(np.repeat),
        _method(np.diagonal),
        _method(np.trace),
        _method(np.ndarray.view),
    )
    take, put, choose = _method(np.take), _method(np.put), _method(np.choose)
    searchsorted = _method(np.searchsorted)

    def copy(self, order: Any = "C") -> Any:
        return MEANINGS.copy_method(self, order)

    def astype(self, dtype: Any, **options: Any) -> Any:
        """Converts. A float becomes an integer by truncating and saturating, and NaN gives 0."""
        return MEANINGS.function(np.astype, (self, dtype), options)

    def transpose(self, *axes: Any) -> Any:
        return MEANINGS.function(np.transpose, (self, _one_or_many(axes) if axes else None), {})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return MEANINGS.function(np.reshape, (self, _one_or_many(shape)), options)

    def flatten(self, order: Any = "C") -> Any:
        return self.ravel(order).copy()

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def axes(self, names: Any = None) -> Any:
        """One axis for each dimension, named by `names`, as in `"n c h w"`. Without names they are fresh."""
        return MEANINGS.axes(self, names)

    def padded(self, value: Any = 0) -> Any:
        """The array with `value` all around it, to be indexed with axes."""
        return MEANINGS.padded(self, value)

    def __getitem__(self, key: Any) -> Any:
        return MEANINGS.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        MEANINGS.set_item(self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return MEANINGS.ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return MEANINGS.function(function, arguments, options)


class Traced(Operand):
    """A value that exists only while a kernel is traced."""

    __slots__ = ()

    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise InvalidType(
            "`if`, `while`, `and`, `or` and `not` cannot test a traced value, which is known only at run time; "
            "use np.where, &, |, ~, np.minimum and np.maximum, or lw.require for a check. "
            "To iterate until done, take the most steps with lw.range and keep a finished value with np.where. "
            "A parameter after `*` is a plain Python value"
        )

    def __index__(self) -> int:
        raise InvalidType(
            "a traced value is known only at run time, so it cannot be a Python number, size an array or index a list; "
            "use NumPy's functions for those of `math`, lw.range for range, and an array for a list. "
            "A parameter after `*` is a plain Python value"
        )

    def __int__(self) -> int:
        return self.__index__()

    def __float__(self) -> float:
        return float(self.__index__())

    def __round__(self, digits: int | None = None) -> Any:
        return self.round(digits or 0)

    def __format__(self, spec: str) -> str:
        return format(self.__index__(), spec) if spec else repr(self)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def item(self) -> Any:
        return self.__index__()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise InvalidType(
            "a traced value cannot become a NumPy array, so it cannot go to a function that a kernel does not support. "
            "Make a list of traced values into an array with np.array"
        )

    def _not_an_array(self) -> Exception:
        """Why it is no operand, if it is neither a whole array nor an indexed value."""
        return InvalidType("a padded array has no end, so index it first, as in x.padded(0)[i - 1]")

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def real(self) -> Any:
        return self

    @property
    def imag(self) -> Any:
        return MEANINGS.function(np.imag, (self,), {})

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        if device != "cpu":
            raise InvalidValue(f"a kernel cannot move an array to {device!r}; choose its device with `target=`")
        return self

    def compress(self, condition: Any, *arguments: Any, **options: Any) -> Any:
        return MEANINGS.function(np.compress, (condition, self, *arguments), options)

    def conjugate(self) -> Any:
        return self

    conj = conjugate

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            advice = MEANINGS.advice.get(name)
            raise UnknownAttribute(f"`.{name}` is not supported in a kernel{f'; {advice}' if advice else ''}")
        raise UnknownAttribute(f"a traced value has no attribute `{name}`")


class Unusable(Traced):
    """Takes the place of a variable that a loop cannot carry. Any use raises the reason."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InvalidType(self.reason)

    __bool__ = __index__ = __array__ = __len__ = __iter__ = __call__ = __str__ = __format__ = refuse
    __eq__ = __ne__ = __hash__ = refuse

    def __getattr__(self, name: str) -> Any:
        raise UnknownAttribute(self.reason)
