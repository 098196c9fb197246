"""Arrays that a kernel makes from plain numbers, such as `np.arange(3)` or `np.zeros(2)`.

Each is a traced array that also has its contents. NumPy itself computes with such arrays, so Python can loop over
them and test their elements. Traced arithmetic reads a formula or a table of the contents, and the first traced
assignment ends their being known.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.captures.reads import MAX_GUARDED_BYTES
from lanewise.dsl.dtypes import name_of
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import ACTIVE, active
from lanewise.dsl.numpy.tables import formula_of
from lanewise.dsl.tracing.callers import asked_by_user
from lanewise.dsl.tracing.strides import Strides
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.traced import Operand
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.errors import Error, InvalidType
from lanewise.ir.index import ZERO, Index, combine

_INDEX_KINDS = ("constant", "index", "test")
_UNSET = (np.empty, np.empty_like, np.ndarray)
_STORAGES: weakref.WeakValueDictionary[int, KnownStorage] = weakref.WeakValueDictionary()  # By `id(owner)`.


def _is_of_indices(node: Node, depth: int = 4) -> bool:
    """Whether it is an expression or a test of indices, or a small mask made of such, as a band is."""
    if node.kind != "apply":
        return node.kind in _INDEX_KINDS
    is_cheap = depth > 0 and (node.dtype == "bool" or node.detail == "absi")
    return is_cheap and all(_is_of_indices(operand, depth - 1) for operand in node.operands)


class KnownStorage(Storage):
    """The memory of the real array `owner`. Its formula follows the contents until it is assigned."""

    def __init__(self, owner: np.ndarray) -> None:
        self.graph, self.owner = active(), owner
        self._formula: Node | None = None
        super().__init__(name_of(owner.dtype), self.graph.dimensions([Index.of(n) for n in owner.shape]))
        self.is_known = True
        self._described: bytes | None = None  # The contents that `_formula` gives.
        _STORAGES[id(owner)] = self

    @property
    def formula(self) -> Node | None:
        if self.is_known and not self._is_described:
            self.describe(formula_of(self.owner, self.axes))
        return self._formula

    @formula.setter
    def formula(self, node: Node | None) -> None:
        self._formula, self.is_known = node, False

    def describe(self, node: Node) -> None:
        self._formula, self._described = node, self.owner.tobytes()

    @property
    def _is_described(self) -> bool:
        return self._described == self.owner.tobytes()

    @property
    def is_outside_loop(self) -> bool:
        """Whether it is older than the body of a `lw.range` that is being traced."""
        return self.graph.body is not None and self.born <= self.graph.body.start

    @property
    def is_index(self) -> bool:
        """Whether it is known to be an expression or a test of its indices."""
        return self._formula is not None and _is_of_indices(self._formula) and self._is_described


class KnownArray(Tensor):
    """`array` is the real view. lanewise's own code sees only the traced array."""

    __slots__ = ("_strides", "array")
    storage: KnownStorage

    def __init__(self, storage: KnownStorage, array: np.ndarray) -> None:
        shape = tuple(map(Index.of, array.shape))
        indices = _located(array, storage.owner, [axis.place for axis in active().dimensions(shape)])
        super().__init__(storage, shape, indices, (None,) * array.ndim, array.flags.writeable, _strides_of(array))
        self.array = array

    @property
    def has_contents(self) -> bool:  # type: ignore[override]
        return self.storage.is_known

    @property
    def strides(self) -> Any:
        return self.array.strides if asked_by_user() else self._strides

    @strides.setter
    def strides(self, strides: Strides) -> None:
        self._strides = strides

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.array, dtype, copy=copy) if self.storage.is_known else super().__array__()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        trace = partial(super().__array_ufunc__, ufunc, method, *inputs, **options)
        if not asked_by_user() or _any_traced(inputs, options):
            return trace()
        return (_elementwise if method == "__call__" else evaluate)(getattr(ufunc, method), inputs, options, trace)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        trace = partial(super().__array_function__, function, types, arguments, options)
        if not asked_by_user() or _any_traced(arguments, options):
            return trace()
        return evaluate(function, arguments, options, trace)

    def __iter__(self) -> Iterator[Any]:
        return (
            evaluate(np.ndarray.__getitem__, (self, position), {}) if self.storage.is_known else self[position]
            for position in range(len(self))
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__array__().__reduce_ex__(protocol)


def _strides_of(array: np.ndarray) -> Strides:
    return Strides(tuple(map(Index.of, array.strides)), array.itemsize).normalized(tuple(map(Index.of, array.shape)))


def _located(view: np.ndarray, owner: np.ndarray, places: Sequence[Index]) -> Sequence[Index]:
    """The indices in the dense `owner` of an element of its view."""
    if view is owner:
        return places
    if not view.size:
        return [ZERO] * owner.ndim
    offset = combine(zip(places, view.strides), view.ctypes.data - owner.ctypes.data)
    return [offset // stride % extent if extent > 1 else ZERO for extent, stride in zip(owner.shape, owner.strides)]


def _owner(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def _storage_of(array: np.ndarray) -> KnownStorage | None:
    storage = _STORAGES.get(id(_owner(array)))
    return storage if storage and storage.graph is ACTIVE.get() and storage.owner.dtype == array.dtype else None


def _is_supported(array: np.ndarray) -> bool:
    return array.dtype.name in ITEMSIZE and array.dtype.isnative and array.ndim <= limits.RANK


def leaves(things: Any) -> Iterator[Any]:
    pending, seen = [things], set()
    while pending:
        thing = pending.pop()
        kind = type(thing)
        if not issubclass(kind, list | tuple | slice) or issubclass(kind, Operand):
            yield thing
        elif id(thing) not in seen:
            seen.add(id(thing))
            pending += (thing.start, thing.stop, thing.step) if kind is slice else thing


def traced_in(things: Any) -> Iterator[Operand]:
    """The operands, in nested lists and slices, that NumPy cannot compute with."""
    for thing in leaves(things):
        if issubclass(type(thing), Operand) and not (isinstance(thing, Tensor) and thing.has_contents):
            yield thing


def is_concrete(things: Any) -> bool:
    return next(traced_in(things), None) is None


def _any_traced(arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    return not is_concrete((arguments, tuple(options.values())))


def contents(things: Any) -> Any:
    """With the real array for each known one. A container that holds none stays the same object."""
    if type(things) is dict and any(isinstance(thing, KnownArray) for thing in leaves(list(things.values()))):
        return {key: contents(thing) for key, thing in things.items()}
    if isinstance(things, KnownArray):
        return things.array
    if type(things) in (list, tuple) and any(isinstance(thing, KnownArray) for thing in leaves(things)):
        return type(things)(map(contents, things))
    return things


def as_table(array: np.ndarray) -> Tensor:
    """A real array as a traced one, which can be assigned to only if the kernel made it."""
    if storage := _storage_of(array):
        return KnownArray(storage, array)
    if (storage := _STORAGES.get(id(_owner(array)))) and not storage.is_known:
        raise InvalidType("this view of another type was made before its array was assigned to; make it afterwards")
    if type(array) is not np.ndarray:
        raise InvalidType(f"a kernel cannot use this {type(array).__name__}; convert it with np.asarray")
    if array.nbytes > MAX_GUARDED_BYTES:
        raise InvalidType(
            f"a kernel reads a NumPy array from outside as a table of at most {MAX_GUARDED_BYTES:,} bytes, but this "
            f"one has {array.nbytes:,}; pass it as an argument, or capture it as a lw.constant"
        )
    axes = active().dimensions([Index.of(extent) for extent in array.shape])
    table = Storage(name_of(array.dtype), axes, formula=formula_of(array, axes))
    return Tensor(table, tuple(axis.extent for axis in axes), None, (None,) * array.ndim, False, _strides_of(array))


def evaluate(function: Any, arguments: Sequence[Any], options: dict[str, Any], trace: Any = None) -> Any:
    """Has NumPy compute it.

    `trace` takes its place if the result is too large to keep, or if a loop's body assigns to an older array.
    """
    if ACTIVE.get() is None:
        return function(*contents(tuple(arguments)), **contents(options))
    given = list(leaves((arguments, tuple(options.values()))))
    outer = {each.storage for each in given if isinstance(each, KnownArray) and each.storage.is_outside_loop}
    before = [(storage.owner, storage.owner.copy()) for storage in outer]
    result = function(*contents(tuple(arguments)), **contents(options))
    if trace and any(owner.tobytes() != old.tobytes() for owner, old in before):
        for owner, old in before:
            owner[...] = old
        return trace()
    if any(
        hasattr(type(each), "__array__") and not isinstance(each, np.ndarray | np.generic | Tensor) for each in given
    ):
        return result  # It may be that object's own memory.
    same = {id(each.array): each for each in given if isinstance(each, KnownArray)}
    owners = {id(_owner(each)) for each in map(contents, given) if isinstance(each, np.ndarray)}

    def is_new(thing: Any) -> bool:
        owner = _owner(thing) if type(thing) is np.ndarray else None
        return (
            type(owner) is np.ndarray
            and id(owner) not in owners
            and owner.dtype == thing.dtype
            and _is_supported(owner)
        )

    def wrapped(thing: Any) -> Any:
        if type(thing) in (list, tuple) and any(type(each) is np.ndarray for each in thing):
            return type(thing)(map(wrapped, thing))
        if type(thing) is not np.ndarray or id(thing) in same or thing.ndim > limits.RANK:
            return same.get(id(thing), thing)
        storage = _storage_of(thing)
        if storage is None and is_new(thing) and _owner(thing).nbytes <= limits.KNOWN_BYTES:
            storage = KnownStorage(_owner(thing))
        return KnownArray(storage, thing) if storage else thing

    if trace and any(is_new(each) and each.nbytes > limits.KNOWN_BYTES for each in leaves(result)):
        with suppress(Error):
            return trace()
    if function in _UNSET and is_new(result):
        result.fill(0)
    return wrapped(result)


def make(function: Any, arguments: Sequence[Any], options: dict[str, Any], trace: Callable[[], Any]) -> Any:
    """A new array that has a formula. A large one has only that."""
    try:
        model = trace()
    except Error as error:
        try:
            return evaluate(function, arguments, options)
        except (TypeError, ValueError, ArithmeticError):
            raise error from None
    if isinstance(model, Tensor) and model.size * model.itemsize > limits.KNOWN_BYTES:
        return model
    return _described(evaluate(function, arguments, options), model)


def _described(result: Any, model: Any) -> Any:
    """Gives a new known array the formula of its traced twin."""
    if not (isinstance(result, KnownArray) and isinstance(model, Tensor) and result.is_whole):
        return result
    if model.storage.buffer is None and (result.extents, result.dtype) == (model.extents, model.dtype):
        result.storage.describe(model.at(model.places).node)
    return result


def _elementwise(function: Any, inputs: Sequence[Any], options: dict[str, Any], trace: Callable[[], Any]) -> Any:
    """Arithmetic on `np.arange` stays an expression of the indices, which costs no memory and can narrow a loop."""
    arrays = [thing for thing in inputs if isinstance(thing, KnownArray | np.ndarray | list | tuple)]
    if ACTIVE.get() is None or options:
        return evaluate(function, inputs, options, trace)
    with suppress(Error, ValueError):
        if math.prod(np.broadcast_shapes(*(np.shape(contents(array)) for array in arrays))) > limits.KNOWN_BYTES:
            return trace()
    result = evaluate(function, inputs, options, trace)
    if not isinstance(result, KnownArray) or result.dtype.kind not in "biu":
        return result
    if all(isinstance(array, KnownArray) and array.storage.is_index for array in arrays):
        with suppress(Error):
            model = trace()
            if isinstance(model, Tensor) and _is_of_indices(model.at(model.places).node):
                return _described(result, model)
    return result


def _method(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: KnownArray, *arguments: Any, **options: Any) -> Any:
        def trace() -> Any:
            return _traced_attribute(self, name)(*arguments, **options)

        if not asked_by_user() or _any_traced((self, *arguments), options):
            return trace()
        return compute(getattr(np.ndarray, name), (self, *arguments), options, trace)

    return method


def _attribute(name: str) -> property:
    def get(self: KnownArray) -> Any:
        if asked_by_user() and self.storage.is_known and not (name == "flat" and self.storage.is_outside_loop):
            return evaluate(lambda array: getattr(array, name), (self,), {})
        return _traced_attribute(self, name)

    return property(get)


def _traced_attribute(array: KnownArray, name: str) -> Any:
    return getattr(super(KnownArray, array), name) if hasattr(Tensor, name) else array.__getattr__(name)


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
_ELEMENTWISE = (
    *_BINARY,
    *(f"r{name}" for name in _BINARY),
    *["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"],
)
_OTHERS = (
    *(f"i{name}" for name in _BINARY),
    *["matmul", "rmatmul", "imatmul", "divmod", "rdivmod", "getitem", "setitem", "contains", "copy", "deepcopy"],
    *["bool", "int", "float", "complex", "index", "repr", "str", "format"],
)
for _name in _ELEMENTWISE:
    setattr(KnownArray, f"__{_name}__", _method(f"__{_name}__", _elementwise))
for _name in _OTHERS:
    setattr(KnownArray, f"__{_name}__", _method(f"__{_name}__", evaluate))
for _name, _member in vars(np.ndarray).items():
    if not _name.startswith("_") and _name not in ("shape", "ndim", "size", "dtype", "itemsize", "strides"):
        setattr(KnownArray, _name, _method(_name, evaluate) if callable(_member) else _attribute(_name))
