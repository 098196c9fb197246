"""Routes operators, methods and NumPy's protocols to the language, and refuses the rest by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, casts_same_kind, common_type, kind, name_of
from lanewise.dsl.folds import scans, searches  # noqa: F401 - Importing them registers their functions.
from lanewise.dsl.functions import masks
from lanewise.dsl.functions.building import check_cast
from lanewise.dsl.graph.recording import ACTIVE
from lanewise.dsl.numpy import arithmetic, new_arrays, python_numbers, reductions, shapes, ufuncs
from lanewise.dsl.numpy.registry import FUNCTIONS, UFUNC_METHODS
from lanewise.dsl.numpy.subscripts import assignment, indexing, lookups
from lanewise.dsl.tracing import extent_formulas
from lanewise.dsl.tracing.callers import unwatched
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.operands import elementwise, traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.traced import MEANINGS
from lanewise.dsl.tracing.values import Axis, LoneAxis, Value, as_extent, named_axis
from lanewise.ir.errors import InvalidType, InvalidValue

_ACCUMULATING = ("np.sum", "np.prod", "np.mean", "np.add.reduce", "np.multiply.reduce")
_SEQUENCES = (list, tuple, str, bytes, range)
_INERT = frozenset((Tensor, Value, Axis, bool, int, float))  # Arithmetic on these runs none of the user's code.
_SCALAR_METHODS = (shapes.transpose, shapes.squeeze, shapes.reshape)  # These leave a NumPy scalar a scalar.


def _outside(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Calls NumPy itself on the contents of constants."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, list | tuple):
            return type(thing)(map(plain, thing))
        if isinstance(thing, Value | Tensor):
            traced(thing)
        return np.asarray(thing) if isinstance(thing, Capturable) else thing

    return function(*plain(tuple(arguments)), **{name: plain(option) for name, option in options.items()})


def _any_masked(things: Iterable[Any]) -> bool:
    return any(type(thing) is masks.Masked for thing in things)


def _is_python_number(thing: Any) -> bool:
    return isinstance(thing, Value) and thing.term.weak and not thing.free


def operator(ufunc: np.ufunc, *operands: Any) -> Any:
    if ACTIVE.get() is None:
        return _outside(ufunc, operands, {})
    if _any_masked(operands):
        if ufunc is np.matmul:
            return masks.call(np.dot, operands, {})
        return masks.elementwise(partial(operator, ufunc), masks.harmless(ufunc, operands), {})
    if ufunc is np.matmul:
        return reductions.matmul(*operands)
    if any(map(_is_python_number, operands)) and any(
        isinstance(each, _SEQUENCES) and not isinstance(each, LoneAxis) for each in operands
    ):
        return NotImplemented  # Python then repeats the sequence, compares identities or raises, as for a number.
    if ufunc is np.divmod:
        return operator(np.floor_divide, *operands), operator(np.remainder, *operands)
    if ufunc in (np.equal, np.not_equal) and (operands[1] is None or type(operands[1]) in (str, tuple)):
        left = traced(operands[0])
        if isinstance(left, Value) and (left.term.weak or type(operands[1]) is not tuple):
            return NotImplemented
        if type(operands[1]) is not tuple:
            return np.full_like(left, ufunc is np.not_equal, bool)
    if ufunc is np.power and isinstance(operands[0], Tensor) and type(operands[1]) is int and operands[1:] == (2,):
        return np.square(operands[0])  # As in NumPy, where this makes bools int8.
    if len(operands) != ufunc.nin:
        raise InvalidType("pow() with a modulus is not supported in a kernel")

    def dynamic() -> Any:
        result = elementwise(partial(python_numbers.apply, ufunc), *operands)
        if isinstance(result, Value) and not result.free and result.term.weak and result.term.number is not None:
            return bool(result.term.number) if result.term.dtype == "bool" else result.term.number
        return result

    return extent_formulas.follow(python_numbers.in_python(ufunc), dynamic, operands, partial(_is_exact, ufunc))


def _is_exact(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    """Whether a kernel's function of scalars gives the bits that NumPy's does."""
    dtypes = [_typing(thing)[0] for thing in operands]
    if ufunc is np.power:
        return not any(kind(dtype) == "f" for dtype in dtypes)
    return not ufuncs.is_approximate(ufunc) and NARROW_FLOATS.isdisjoint(dtypes)


def to_integer(builtin: Callable[[Any], int], rounding: np.ufunc, scalar: Value) -> Any:
    if not (scalar.term.node.invariant or scalar.term.is_python_scalar):
        raise InvalidType(
            f"{builtin.__name__}() gives a Python integer, which cannot depend on an array's elements or an axis; "
            f"use np.{rounding.__name__}"
        )
    return extent_formulas.follow(builtin, lambda: Value(python_numbers.to_integer(rounding, scalar.term)), [scalar])


def round_scalar(scalar: Value, digits: int | None) -> Any:
    if digits is None or (scalar.term.weak and kind(scalar.term.dtype) != "f" and digits >= 0):
        return to_integer(round, np.rint, scalar)

    def dynamic() -> Value:
        if scalar.term.weak and digits:
            raise InvalidValue("round() of a Python number takes only 0 digits in a kernel; use np.round")
        return Value(FUNCTIONS[np.round](scalar, digits).term._replace(weak=scalar.term.weak))

    return extent_formulas.follow(round, dynamic, [scalar, digits])


def ufunc(function: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if ACTIVE.get() is None:
        return _outside(getattr(function, method), inputs, options)
    name = "np." * (vars(np).get(function.__name__) is function) + function.__name__
    if _any_masked(inputs):
        if method == "reduce":
            return masks.reduce(function, inputs[0], options)
        if method != "__call__" or function.signature:
            raise masks.DataDependentShape
        return masks.elementwise(function, masks.harmless(function, inputs), options)
    if method in UFUNC_METHODS:
        return _call(f"{name}.{method}", partial(UFUNC_METHODS[method], function), inputs, options)
    if method == "__call__" and function in FUNCTIONS:
        return _call(name, FUNCTIONS[function], inputs, options)
    if method != "__call__" or not (ufuncs.rules_of(function) or function in (np.matmul, np.divmod, *ufuncs.SPLITTING)):
        raise _unsupported(name if method == "__call__" else f"{name}.{method}")
    out, dtype, where = options.pop("out", (None,))[0], options.pop("dtype", None), options.pop("where", True)
    casting = options.pop("casting", "same_kind")
    if options or (function.nout > 1 and out is not None):
        raise InvalidType(f"{name} does not support `{next(iter(options), 'out')}=` in a kernel")
    if dtype is not None:
        inputs = _operands_for(function, inputs, name_of(dtype), casting)
    inputs = masks.harmless(function, inputs, where)
    if function is np.divmod:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    if function in ufuncs.SPLITTING:
        return tuple(elementwise(partial(arithmetic.split, function, part), *inputs) for part in range(2))
    if function is np.matmul:
        result = operator(function, *inputs)
        return deliver(
            result if dtype is None or result.dtype == dtype else new_arrays.astype(result, dtype), out, casting
        )
    dynamic = partial(elementwise, partial(arithmetic.call, function), *inputs)
    result = extent_formulas.follow(function, dynamic, inputs, partial(_is_exact, function))
    if dtype is not None and result.dtype != dtype:
        raise InvalidType(f"{name} cannot give {name_of(dtype)}; convert its result with astype")
    if where is not True and out is None:  # NumPy leaves the other elements unset.
        return elementwise(lambda term, _: term, result, where)
    return deliver(result, out, casting, where)


def _operands_for(function: np.ufunc, inputs: Sequence[Any], dtype: str, casting: str) -> Sequence[Any]:
    """A ufunc's `dtype=` is that of its result, so it converts the operands only if they share that type."""
    if function in ufuncs.PREDICATES:
        if dtype != "bool":
            raise InvalidType(f"np.{function.__name__} gives bool, not {dtype}; convert its result with astype")
        return inputs
    if function is np.bitwise_count:
        return inputs
    if function is np.ldexp and inputs[1:]:
        return [*_operands_for(function, inputs[:1], dtype, casting), inputs[1]]
    for thing in inputs:
        own, weak = _typing(thing)
        own = common_type(((own, True), (dtype, False))) if weak else own
        if casting != "same_kind":
            check_cast(own, dtype, casting)
        elif not casts_same_kind(own, dtype):
            raise InvalidType(f"np.{function.__name__} cannot take {own} with dtype={dtype}; convert it with astype")
    return [elementwise(lambda term: arithmetic.converted(term, dtype), thing) for thing in inputs]


def deliver(result: Any, out: Any, casting: str = "same_kind", where: Any = True) -> Any:
    """Writes a result to NumPy's `out=`, if there is one, and gives what the call returns."""
    if out is None:
        return result
    target, value = traced(out), traced(result)
    if not isinstance(target, Tensor):
        raise InvalidType("`out=` must be a whole array; assign to indexed elements with y[i, j] = value")
    dtype, weak = _typing(value)
    dtype = common_type(((dtype, True), (target.storage.dtype, False))) if weak else dtype
    if casting != "same_kind":
        check_cast(dtype, target.storage.dtype, casting)
    elif not casts_same_kind(dtype, target.storage.dtype):
        raise InvalidType(
            f"cannot store a {dtype} result in {target.description}, which is {target.storage.dtype}; "
            "convert it with astype, or assign with y[...] = value"
        )
    if isinstance(value, Tensor) and len(value.extents) > len(target.extents):
        raise InvalidValue(f"cannot broadcast {value.described_shape} to {target.described_shape}")
    if where is True:
        assignment.assign(target, value)
    else:
        masks.assign_where(target, value, where)
    return out


def function(numpy_function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if ACTIVE.get() is None:
        return _outside(numpy_function, arguments, options)
    arguments, options = _with_named_out(numpy_function, arguments, options)
    if _any_masked((*arguments, *options.values())):
        return masks.call(numpy_function, arguments, options)
    module = getattr(numpy_function, "__module__", "numpy.ndarray")
    name = f"{module.replace('numpy', 'np', 1)}.{numpy_function.__name__}"
    if numpy_function not in FUNCTIONS:
        raise _unsupported(name)
    return _call(name, FUNCTIONS[numpy_function], arguments, dict(options))


def _with_named_out(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Passes `out`, and what follows it, by name."""
    names = _positional_names(function) if len(arguments) > 1 and function in FUNCTIONS else ()
    at = names.index("out") if "out" in names else len(arguments)
    if not at < len(arguments) <= len(names) or isinstance(arguments[at], Axis | LoneAxis | int):
        return arguments, options
    named = dict(zip(names[at:], arguments[at:]))
    if repeated := named.keys() & options.keys():
        raise InvalidType(f"np.{function.__name__} got `{min(repeated)}` twice")
    return arguments[:at], named | options


@cache
def _positional_names(function: Any) -> tuple[str, ...]:
    if function in (np.dot, np.concatenate):  # NumPy before 2.4 has no signatures for its functions in C.
        return "", "", "out"
    source = inspect.unwrap(function)
    return source.__code__.co_varnames[: source.__code__.co_argcount] if inspect.isfunction(source) else ()


def _call(name: str, implementation: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    try:
        given = _signature(implementation).bind(*arguments, **options).arguments
    except TypeError as error:
        raise InvalidType(f"{name} in a kernel: {error}") from None
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(out, Tensor) and name in _ACCUMULATING and given.get("dtype") is None:
        # NumPy accumulates in the type of `out`, if that is the wider.
        wanted = common_type((_typing(given["a"]), _typing(out)))
        if kind(wanted) == "f" and wanted == out.storage.dtype and kind(_typing(given["a"])[0]) == "f":
            arguments, options = (), {**given, "dtype": DTYPES[wanted]}
    result = implementation(*arguments, **options)
    if implementation in _SCALAR_METHODS and isinstance(given["a"], Value) and not given["a"].term.weak:
        result = shapes.scalar_if_empty(result)
    if isinstance(out, Tensor) and name != "np.clip":
        extents = whole(result, "`out=`").extents
        if len(extents) != len(out.extents) or not all(map(out.graph.sizes.agree, extents, out.extents)):
            raise InvalidValue(f"{name} gives the shape {out.graph.sizes.hinted(extents)}, not {out.described_shape}")
    return deliver(result, out)


_signature = lru_cache(maxsize=256)(inspect.signature)


def _unsupported(name: str) -> InvalidType:
    advice = _ADVICE.get(name.removeprefix("np."), "docs/dsl.md lists the functions that are")
    return InvalidType(f"{name} is not supported in a kernel; {advice}")


_ADVICE = {
    name: advice
    for names, advice in {
        "nonzero flatnonzero argwhere extract trim_zeros intersect1d union1d setdiff1d setxor1d": masks.KEEP_THE_SHAPE,
        "unique unique_values unique_counts unique_inverse unique_all": (
            "its shape depends on data, so count with np.bincount(x, minlength=n), or call it outside the kernel"
        ),
        "sort argsort lexsort partition argpartition": "use lw.top_k, or NumPy outside the kernel",
        "median nanmedian quantile nanquantile percentile nanpercentile": "it sorts, so call it outside the kernel",
        "apply_along_axis apply_over_axes": "give the function an `axis`, or loop over the rows with lw.range",
        "flat": "read x.ravel(), and assign with np.put",
        "tolist": "index the array, or loop over it with lw.range",
        "place": "assign under the mask, as in y[mask] = x[mask]",
        "polymul": "it drops leading zeros, so its shape depends on data; use np.convolve",
        "histogram2d histogramdd": "find the bins with np.searchsorted, and count with np.add.at",
    }.items()
    for name in names.split()
}


def get_item(thing: Any, key: Any) -> Any:
    if ACTIVE.get() is None:
        return _outside(lambda array: array[key], (thing,), {})
    if masks.has_selection(key):
        return masks.look_up(whole(thing, "indexing"), key)
    return (masks.get_item if masks.has_mask(key) else lookups.get_item)(whole(thing, "indexing"), key)


def set_item(thing: Any, key: Any, value: Any) -> None:
    if isinstance(thing, Capturable):
        raise InvalidValue("cannot assign to a lw.constant")
    if isinstance(thing, Value):
        raise InvalidType("cannot assign into a scalar or an indexed value, only into an array")
    (masks.set_item if masks.has_mask(key) else lookups.scatter)(whole(thing, "assignment"), key, value)


def padded(thing: Any, value: Any) -> indexing.Padded:
    return indexing.Padded(whole(thing, ".padded"), value)


def axes(thing: Any, names: Any) -> Any:
    array = whole(thing, ".axes")
    origins = [f"{array.description} (dimension {d})" for d in range(len(array.extents))]
    if names is None:
        found = tuple(map(Axis, array.names, array.extents, origins))
    else:
        listed = names.replace(",", " ").split() if isinstance(names, str) else shapes.several(names)
        if len(listed) != len(origins):
            raise InvalidValue(f"{array.described_shape} has {len(origins)} axes, but {names!r} names {len(listed)}")
        found = tuple(map(named_axis, listed, array.extents, origins))
    return LoneAxis(found) if len(found) == 1 else found


def copy_method(thing: Any, order: Any) -> Any:
    """Unlike `np.copy`, it leaves a scalar a scalar."""
    if ACTIVE.get() is not None and isinstance(value := traced(thing), Value):
        return Value(value.term._replace(weak=False), value.free)
    return function(np.copy, (thing, order), {})


def _copy_to(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    deliver(src, dst, casting, where)


def _typing(thing: Any) -> tuple[str, bool]:
    """Its type, and whether that is weak."""
    if isinstance(thing, type | str | np.dtype):
        return name_of(thing), False
    value = traced(thing)
    return value.term.typing if isinstance(value, Value) else (value.storage.dtype, False)


def _result_type(*things: Any) -> np.dtype:
    return DTYPES[common_type(tuple(map(_typing, things)))]


def _size(a: Any, axis: int | None = None) -> Any:
    array = whole(a, "np.size")
    return array.size if axis is None else as_extent(array.extents[shapes.dimension_numbers(array, axis)[0]])


_VIEWS = "transpose swapaxes moveaxis expand_dims squeeze flip broadcast_to reshape ravel split"

FUNCTIONS |= {
    **{getattr(np, name): getattr(shapes, name) for name in _VIEWS.split()},
    np.astype: new_arrays.astype,
    np.copy: new_arrays.copy,
    np.copyto: _copy_to,
    np.full_like: new_arrays.full_like,
    np.zeros_like: new_arrays.filled_like(0),
    np.empty_like: new_arrays.filled_like(0),
    np.ones_like: new_arrays.filled_like(1),
    np.result_type: _result_type,
    np.shape: lambda a: traced(a).shape,
    np.ndim: lambda a: traced(a).ndim,
    np.size: _size,
}


def _quick_operator(function: np.ufunc, *operands: Any) -> Any:
    if _INERT.issuperset(map(type, operands)):
        return unwatched(operator, function, *operands)
    return operator(function, *operands)


def _quick_ufunc(function: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if _INERT.issuperset(map(type, inputs)) and not options and ufuncs.rules_of(function):
        return unwatched(ufunc, function, method, inputs, options)
    return ufunc(function, method, inputs, options)


vars(MEANINGS).update(
    advice=_ADVICE,
    axes=axes,
    copy_method=copy_method,
    function=function,
    get_item=get_item,
    operator=_quick_operator,
    padded=padded,
    round_scalar=round_scalar,
    set_item=set_item,
    to_integer=to_integer,
    ufunc=_quick_ufunc,
)
