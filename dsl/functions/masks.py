"""Boolean masks as indices.

`x[mask]` has a length that depends on data, so it is never built. It stands for all of `x` together with the mask, and
can be computed with, reduced, and assigned back under the same mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.dsl.captures.reads import MAX_GUARDED_BYTES
from lanewise.dsl.dtypes import kind
from lanewise.dsl.functions.building import dimension, require
from lanewise.dsl.numpy import known, new_arrays, reductions, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts import lookups
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.numpy.subscripts.indexing import entries_of, sliced
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.traced import Traced
from lanewise.dsl.tracing.values import Value, check_current
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue

KEEP_THE_SHAPE = "its shape depends on data, so keep the shape with np.where(mask, x, 0), or reduce x[mask]"


class DataDependentShape(InvalidIndex, InvalidType):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "the length of x[mask] depends on data, so it can only be reduced, as in x[mask].sum(), or assigned "
            "under the same mask, as in y[mask] = x[mask] * 2; otherwise keep the shape with np.where(mask, x, 0)"
        )


class Masked(Traced):
    """In `values`, the dimensions of the mask stand in place of dimension `position` of what NumPy would give."""

    def __init__(self, values: Tensor, mask: Tensor, position: int) -> None:
        self.values, self.mask, self.position = values, mask, position

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def trailing(self) -> int:
        return self.ndim - 1 - self.position

    @property
    def where(self) -> Tensor:
        """The mask, aligned with `values`."""
        return self.mask[(..., *[None] * self.trailing)]

    def like(self, values: Tensor) -> Masked:
        return Masked(values, self.mask, values.ndim - self.mask.ndim - self.trailing)

    def aligned(self, thing: Any) -> Any:
        """An operand in the shape of `values`."""
        if isinstance(thing, Masked):
            check_current(thing.mask.graph)
            same = thing.mask.at(thing.mask.places).node is self.mask.at(self.mask.places).node
            if not same or thing.mask.ndim != self.mask.ndim or thing.trailing != self.trailing:
                raise DataDependentShape("arrays that were selected by masks can meet only if it is the very same mask")
            return thing.values
        if _rank(thing) <= self.trailing:
            return thing
        array = whole(thing, "a mask")
        d = array.ndim - 1 - self.trailing
        if array.graph.sizes.hint(array.extents[d]) != 1:
            raise DataDependentShape
        array.graph.sizes.fix(array.extents[d])
        return array[(*[slice(None)] * d, *[None] * (self.mask.ndim - 1))]

    def _not_an_array(self) -> Exception:
        return DataDependentShape()

    def _refuse(self, *_: Any) -> Any:
        raise DataDependentShape

    __len__ = __iter__ = __getitem__ = __setitem__ = __array__ = copy = _refuse  # type: ignore[assignment]
    shape = property(_refuse)

    @property
    def size(self) -> Value:
        count = shapes.broadcast_to(self.where, self.values.shape).sum()
        return Value(count.term._replace(weak=True))

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array, selected by a mask>"


for _name, _method in vars(Tensor).items():
    if _name.startswith("__i") and _name not in ("__init__", "__iter__"):
        setattr(Masked, _name, lambda self, other, method=_method: self.like(method(self.values, self.aligned(other))))


class _Key(NamedTuple):
    """One boolean array between basic indices."""

    before: tuple[Any, ...]
    mask: Any
    after: tuple[Any, ...]


def _is_mask(entry: Any) -> bool:
    return _rank(entry) > 0 and (traced(entry) if isinstance(entry, list) else entry).dtype == bool


def _rank(thing: Any) -> int:
    """Zero for anything but a whole array."""
    if isinstance(thing, list):
        return traced(thing).ndim if thing else 0
    return thing.ndim if isinstance(thing, Tensor | Capturable | np.ndarray) else 0  # type: ignore[union-attr]


def _key(key: Any) -> _Key | None:
    entries = key if type(key) is tuple else (key,)
    found = [position for position, entry in enumerate(entries) if _is_mask(entry)]
    return _Key(entries[: found[0]], entries[found[0]], entries[found[0] + 1 :]) if found else None


def has_mask(key: Any) -> bool:
    return _key(key) is not None


def _selection(array: Tensor, key: _Key) -> Masked:
    """With a view of the array as its values."""
    mask, basic = whole(key.mask, "a mask"), (*key.before, *key.after)
    if any(isinstance(each, list | tuple) or _rank(each) for each in basic):
        raise DataDependentShape("a mask can stand only beside integers and slices in an index; use np.where")
    view = sliced(array, (*key.before, *[slice(None)] * mask.ndim, *key.after))

    def kept(entries: Sequence[Any]) -> int:
        return sum(entry is None or isinstance(entry, slice) for entry in entries)

    position = view.ndim - mask.ndim - kept(key.after) if any(each is ... for each in key.before) else kept(key.before)
    own = range(position, position + mask.ndim)
    if not all(array.graph.sizes.agree(view.extents[d], extent) for d, extent in zip(own, mask.extents)):
        raise InvalidIndex(f"the mask, {mask.described_shape}, does not match {array.described_shape}")
    # As in NumPy, an integer that a slice parts from the mask sends the mask's dimension to the front.
    pattern = "".join(":" if kept([each]) or each is ... else "i" for each in (*key.before, 0, *key.after))
    if ":" in pattern.strip(":"):
        view, position = shapes.moveaxis(view, own, range(mask.ndim)), 0
    return Masked(view, mask.copied(), position)


def _as_integers(array: Tensor, key: _Key) -> tuple[Any, ...] | None:
    """A mask whose contents are known selects a known number of elements."""
    if not known.is_concrete(key.mask):
        return None
    mask = np.asarray(known.contents(key.mask))
    if 8 * np.count_nonzero(mask) > MAX_GUARDED_BYTES:
        return None
    _selection(array, key)
    return *key.before, *map(known.as_table, mask.nonzero()), *key.after


def get_item(array: Tensor, key: Any) -> Any:
    parts = _key(key)
    assert parts is not None
    if integers := _as_integers(array, parts):
        return array[integers]
    selection = _selection(array, parts)
    return selection.like(selection.values.copied())


def has_selection(key: Any) -> bool:
    return any(type(entry) is Masked for entry in (key if type(key) is tuple else (key,)))


def look_up(array: Tensor, key: Any) -> Masked:
    """`table[indices[mask]]` is `table[indices][mask]`, but the indices that the mask leaves out may be any."""
    entries = key if type(key) is tuple else (key,)
    model = next(entry for entry in entries if type(entry) is Masked)
    if has_mask(key) or any(type(entry) is Masked and entry.dtype == bool for entry in entries):
        raise DataDependentShape("a selection cannot index beside or as a mask; join the masks with &")
    aligned = [model.aligned(entry) for entry in entries]
    safe = entries_of(tuple(np.where(model.where, a, 0) if type(e) is Masked else a for e, a in zip(entries, aligned)))
    rank = max(entry.ndim for entry in safe if isinstance(entry, Tensor))
    position = lookups.first_chosen_dimension(array, safe) + rank - model.mask.ndim - model.trailing
    return Masked(whole(lookups.get_item(array, tuple(safe)), "indexing"), model.mask, position)


def set_item(array: Tensor, key: Any, value: Any) -> None:
    parts = _key(key)
    assert parts is not None
    if (isinstance(value, tuple) or _rank(value)) and (integers := _as_integers(array, parts)):
        array[integers] = value
    else:
        selection = _selection(array, parts)
        assign_where(selection.values, selection.aligned(value), selection.where)


def assign_where(target: Tensor, value: Any, where: Any) -> None:
    """Assigns the elements that `where` selects."""
    chosen = reductions.checked_mask(where, target)
    new = new_arrays.full_like(target, 0)
    assign(new, value)
    assign(target, reductions.chosen(chosen, new, target))


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    array, source = whole(a, "np.putmask"), traced(values)
    if source.ndim and (source.ndim != array.ndim or source.shape != array.shape):
        raise InvalidValue("np.putmask takes a scalar, or values in the shape of the array, in a kernel")
    assign_where(array, source, whole(mask, "np.putmask").astype(bool))


def elementwise(function: Callable[..., Any], operands: Sequence[Any], options: dict[str, Any]) -> Any:
    model = next(thing for thing in (*operands, *options.values()) if isinstance(thing, Masked))
    if options.get("out") is not None:
        raise DataDependentShape
    result = function(*map(model.aligned, operands), **{name: model.aligned(each) for name, each in options.items()})
    return tuple(map(model.like, result)) if isinstance(result, tuple) else model.like(result)


def harmless(ufunc: np.ufunc, operands: Sequence[Any], where: Any = True) -> Sequence[Any]:
    """The elements that a mask leaves out are computed too, so they must not raise."""
    if ufunc is not np.power or len(operands) != 2:
        return operands
    base, exponent = operands
    if isinstance(exponent, Masked) and exponent.values.dtype.kind == "i":
        return base, exponent.like(exponent.values * exponent.where)
    is_data = isinstance(exponent, Tensor) or (isinstance(exponent, Value) and not exponent.term.weak)
    if where is not True and is_data and exponent.dtype.kind == "i":
        return base, np.where(where, exponent, 0)
    return operands


_ELEMENTWISE = "astype around clip isclose isneginf isposinf nan_to_num ones_like round sinc where zeros_like"
_REDUCTIONS = "all amax amin any max mean min nanmax nanmean nanmin nanprod nanstd nansum nanvar prod std sum var"


def call(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """One of NumPy's functions, of which some argument is `Masked`."""
    name, first = function.__name__, arguments[0] if arguments else None
    if name in _ELEMENTWISE.split():
        return elementwise(function, arguments, options)
    if name in ("dot", "vdot", "inner") and all(isinstance(each, Masked) and each.ndim == 1 for each in arguments):
        wide = reductions.product_type(*(each.values for each in arguments)) if name == "dot" else None
        product = np.multiply(*arguments, dtype=wide)
        return product.sum(dtype=product.dtype)
    if name == "take" and not isinstance(first, Masked) and len(arguments) <= 3 and set(options) <= {"axis"}:
        array, axis = whole(first, "np.take"), arguments[2] if arguments[2:] else options.get("axis")
        array, d = (array.ravel(), 0) if axis is None else (array, dimension(array, axis))
        return array[(*[slice(None)] * d, arguments[1])]
    if not isinstance(first, Masked):
        raise DataDependentShape
    if name in ("argmax", "argmin", "cumsum", "cumprod"):
        raise DataDependentShape(
            f"the positions in x[mask] depend on data; write np.where(mask, x, fill).{name}(), which counts those of x"
        )
    if name == "ndim":
        return first.ndim
    if name == "count_nonzero":
        return np.sum(first.astype(bool), *arguments[1:], **options)
    if name == "ptp":
        return np.max(*arguments, **options) - np.min(*arguments, **options)
    if name == "norm" and len(arguments) == 1 and not options:
        return np.sqrt(np.square(first * 1.0).sum())
    if name not in _REDUCTIONS.split() or "where" in options or options.get("out") is not None:
        raise DataDependentShape
    options = dict(options)
    return _reduced(
        function, first, arguments[1] if arguments[1:] else options.pop("axis", None), arguments[2:], options
    )


def reduce(ufunc: np.ufunc, selection: Masked, options: dict[str, Any]) -> Any:
    if "where" in options or "out" in options:
        raise DataDependentShape
    function, axis = _AS_FUNCTION.get(ufunc, ufunc.reduce), options.pop("axis", 0)
    if options.get("dtype") is None:
        options.pop("dtype", None)
    return _reduced(function, selection, axis, (), options)


# These have no identity, so `_reduced` must know them by name.
_AS_FUNCTION: dict[Any, Any] = {np.maximum: np.max, np.minimum: np.min, np.fmax: np.nanmax, np.fmin: np.nanmin}


def _reduced(function: Any, selection: Masked, axis: Any, more: Sequence[Any], options: dict[str, Any]) -> Any:
    values, position, width = selection.values, selection.position, selection.mask.ndim
    chosen = shapes.dimension_numbers(values, range(selection.ndim) if axis is None else axis, selection.ndim)
    axes = [d if d < position else d + width - 1 for d in chosen if d != position]
    if position not in chosen:
        before = 0 if options.get("keepdims") else sum(d < position for d in chosen)
        return Masked(function(values, tuple(axes), *more, **options), selection.mask, position - before)
    axes += range(position, position + width)
    name = function.__name__
    if name.endswith(("max", "min")) and options.get("initial") is None:
        require(selection.mask.any(), f"cannot take the {name} of an empty selection", InvalidValue)
        if name.startswith("nan") and kind(values.storage.dtype) == "f":
            values = whole(reductions.chosen(selection.where, values, np.nan), name)
        else:
            options |= {"initial": reductions.IDENTITY, "where": selection.where}
    else:
        options["where"] = selection.where
    result = function(values, tuple(axes), *more, **options)
    return result[(*[slice(None)] * position, *[0] * (width - 1))] if options.get("keepdims") else result
