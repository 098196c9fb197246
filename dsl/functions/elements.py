"""Functions of single elements that are not ufuncs, and questions about types."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, kind, name_of
from lanewise.dsl.functions.building import generated, replaced, static
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import arithmetic, new_arrays, reductions, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.tracing.operands import elementwise, traced, whole
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.terms import Term, literal, stored, strong
from lanewise.dsl.tracing.values import Value
from lanewise.ir.arrays import ITEMSIZE, NIBBLES
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Index

# In older versions of NumPy, np.round gives an array of integers back as it is.
_ROUND_COPIES_INTEGERS = np.round(_INTEGERS := np.arange(2)) is not _INTEGERS


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise InvalidType(
            "np.where needs a condition and two values in a kernel, since the length of its indices depends on data; "
            "index with the mask itself, as in x[mask].sum() or x[mask] = 0"
        )
    return new_arrays.as_array(reductions.chosen(condition, x, y))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidValue("np.select needs one choice for each condition, and at least one")
    conditions, choices = list(map(traced, condlist)), list(map(traced, (*choicelist, default)))
    if any(condition.dtype != bool for condition in conditions):
        raise InvalidType("the conditions of np.select must be boolean")
    dtype = name_of(np.result_type(*choices))
    *choices, result = (elementwise(lambda term: arithmetic.converted(term, dtype), choice) for choice in choices)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = where(condition, choice, result)
    return result


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    limits = (min if a_min is None else a_min, max if a_max is None else a_max)

    def formula(x: Term, *terms: Term) -> Term:
        given = iter(terms)
        return arithmetic.clip(x, *(None if limit is None else next(given) for limit in limits))

    return elementwise(formula, a, *(limit for limit in limits if limit is not None))


@implements(np.round, np.around)
def round(a: Any, decimals: Any = 0) -> Any:
    value, places = traced(a), static(decimals, "`decimals`")
    dtype = name_of(value.dtype)
    if kind(dtype) in "iu" and places >= 0 and dtype not in NIBBLES:
        if isinstance(value, Value) or not value.extents:
            return elementwise(lambda term: term._replace(weak=False), value)
        return new_arrays.copy(value) if _ROUND_COPIES_INTEGERS else value
    if not places:
        return elementwise(partial(arithmetic.call, np.rint), value)
    if dtype == "bool":
        raise InvalidType("np.round cannot round bools to decimals")
    scale = 10.0 ** abs(places) if abs(places) < 309 else np.inf
    if places > 0:
        return np.divide(np.rint(np.multiply(value, scale)), scale)
    return np.multiply(np.rint(np.divide(value, scale)), scale).astype(dtype)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = traced(a), traced(b)
    y = y * 1.0 if kind(name_of(y.dtype)) != "f" else y
    close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(traced(y)) | np.equal(x, y)
    return close | np.isnan(x) & np.isnan(traced(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = whole(a1, "np.array_equal"), whole(a2, "np.array_equal")
    sizes = x.graph.sizes
    gaps = (first - second for first, second in zip(x.extents, y.extents))
    if x.ndim != y.ndim or not all(sizes.holds(gap) and sizes.holds(-gap) for gap in gaps):
        return False
    return np.all((x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    array, tests = whole(element, "np.isin"), whole(test_elements, "np.isin")
    found = np.any(array[(..., *[None] * tests.ndim)] == tests, tuple(range(-tests.ndim, 0)))
    return new_arrays.as_array(~found if invert else found)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = value = traced(x)
    if value.dtype.kind == "f":
        largest = float(np.finfo(value.dtype).max)
        for test, fill, default in ((np.isnan, nan, 0.0), (isposinf, posinf, largest), (isneginf, neginf, -largest)):
            own = traced(default if fill is None else fill).astype(value.dtype)
            result = reductions.chosen(test(value), own, result)
    if copy or isinstance(value, Value):
        return elementwise(strong, result)
    assign(value, result)
    return shapes.scalar_if_empty(value)


@implements(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & np.greater(x, 0)


@implements(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.less(x, 0)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.multiply(np.pi, x)
    return reductions.chosen(angle == 0, 1, np.sin(angle) / angle)


implements(np.real)(lambda val: traced(val))
implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(traced(from_).dtype, to, casting))


@implements(np.imag)
def imag(val: Any) -> Any:
    if isinstance(value := traced(val), Value):
        return Value(literal(0, value.term.dtype)._replace(weak=value.term.weak), value.free)
    return shapes.broadcast_to(value.dtype.type(0), value.shape)


class _Reinterpreted(Storage):
    """The bytes of an array as another type. Like any view, it follows assignments to that array."""

    def __init__(self, source: Tensor, dtype: str) -> None:
        self.source = source
        refusal = "cannot assign through a view of another type; write x[...] = value.view(x.dtype)"
        super().__init__(dtype, _reinterpreted(source, dtype).dimensions, refusal=refusal)

    @property
    def formula(self) -> Node | None:
        return None if self.buffer else _reinterpreted(self.source, self.dtype).storage.formula

    @formula.setter
    def formula(self, node: Node | None) -> None:
        """It has none of its own."""


def view(a: Any, dtype: Any = None) -> Any:
    """The method of that name. A view of another type cannot be assigned to."""
    value = traced(a)
    target = name_of(value.dtype if dtype is None else dtype)
    if target != value.dtype.name and {target, value.dtype.name} & {*NIBBLES}:
        raise InvalidType(f"a kernel cannot view {value.dtype} as {target}; convert it with astype")
    if isinstance(value, Value):
        if DTYPES[target].itemsize != value.dtype.itemsize:
            raise InvalidValue(f"a scalar of {value.dtype} can be viewed only as a type of its size, not as {target}")
        return Value(_bits_as(strong(value.term), target), value.free)
    if target == value.storage.dtype:
        return value[...]
    storage = _Reinterpreted(value, target)
    return Tensor(storage, tuple(axis.extent for axis in storage.axes), None, value.labels, writable=False)


def _bits_as(term: Term, dtype: str) -> Term:
    """Between types of one size."""
    if kind(term.dtype) != "f" and kind(dtype) != "f":
        return arithmetic.astype(term, dtype)
    if "bool" in (term.dtype, dtype):
        return _bits_as(_bits_as(term, "uint8"), dtype)
    return term if term.dtype == dtype else Term(active().apply("bitcast", dtype, stored(term, term.dtype)), dtype)


def _reinterpreted(array: Tensor, dtype: str) -> Tensor:
    """Every target is little-endian."""
    old, new, sizes = array.itemsize, ITEMSIZE[dtype], array.graph.sizes
    if old == new:
        return generated(array.extents, lambda *at: _bits_as(array.at(at), dtype))
    if not array.ndim or not sizes.agree(array.extents[-1] * old // new * new, array.extents[-1] * old):
        raise InvalidValue(f"the last dimension of {array.described_shape} does not divide into elements of {dtype}")
    word, call = f"uint{8 * max(old, new)}", arithmetic.call

    def bits(at: Any, index: Index) -> Term:
        return arithmetic.astype(_bits_as(array.at(replaced(at, len(at) - 1, index)), f"uint{8 * old}"), word)

    def element(*at: Index) -> Term:
        if old > new:
            shift = Term(array.graph.index(at[-1] % (old // new) * (8 * new), word), word)
            value = call(np.right_shift, bits(at, at[-1] // (old // new)), shift)
        else:
            count = new // old
            parts = (call(np.left_shift, bits(at, at[-1] * count + n), literal(8 * old * n)) for n in range(count))
            value = reduce(partial(call, np.bitwise_or), parts)
        return _bits_as(arithmetic.astype(value, f"uint{8 * new}"), dtype)

    return generated((*array.extents[:-1], array.extents[-1] * old // new), element)


implements(np.ndarray.view)(view)


@implements(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(traced(x))


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(traced(x)) == 0


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.imag(traced(x)) != 0


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(0, traced(z))
    return radians * (180 / np.pi) if deg else radians


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    left, right = whole(a1, "np.array_equiv"), whole(a2, "np.array_equiv")
    try:
        return np.all(left == right)
    except InvalidValue:  # The shapes do not broadcast, so the answer holds only for these.
        for extent in (*left.extents, *right.extents):
            left.graph.sizes.fix(extent)
        return False


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    array = whole(x, "np.piecewise")
    listed = isinstance(condlist, list | tuple) and (not array.ndim or any(np.ndim(each) for each in condlist))
    is_stacked = not listed and np.ndim(condlist) > array.ndim
    conditions = [
        whole(each, "np.piecewise").astype(bool) for each in (condlist if listed or is_stacked else [condlist])
    ]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(np.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise InvalidValue(f"np.piecewise has {len(funclist)} functions for {len(conditions)} conditions")
    result = np.zeros_like(array)
    for condition, piece in zip(conditions, funclist):
        if array.ndim:
            result[condition] = piece(array[condition], *args, **kw) if callable(piece) else piece
        else:
            result[...] = np.where(condition, piece(array, *args, **kw) if callable(piece) else piece, result)
    return result
