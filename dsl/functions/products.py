"""Products. Each is a contraction over labelled dimensions, which is traced as `@` is."""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lanewise.dsl.dtypes import common_type, kind, name_of
from lanewise.dsl.functions.building import check_cast, generated, promoted, static, with_rank
from lanewise.dsl.graph.nodes import AxisVar
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import arithmetic, reductions, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.tracing.operands import whole
from lanewise.dsl.tracing.strides import order_letter
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index

Subscripts = Sequence[Hashable]  # A letter for each dimension, or a number for one that has no name.


class Factor(NamedTuple):
    array: Tensor
    subscripts: Subscripts


def contraction(factors: Sequence[Factor], output: Subscripts, dtype: str | None = None) -> Any:
    """The sum over every subscript that is not in `output`, a pair of factors at a time."""
    dtype = dtype or common_type(tuple((factor.array.storage.dtype, False) for factor in factors))
    sizes, extents, pending = active().sizes, _extents(factors), list(factors)

    def kept(*chosen: int) -> list[Hashable]:
        others = {label for n, factor in enumerate(pending) if n not in chosen for label in factor.subscripts}
        own = dict.fromkeys(label for n in chosen for label in pending[n].subscripts)
        return [label for label in own if label in others or label in output]

    def cost(pair: tuple[int, ...]) -> tuple[int, int]:
        """Greedy: the least growth in elements, and then the least work."""
        left, right = (pending[n].subscripts for n in pair)
        count = [math.prod(sizes.hint(extents[label]) for label in set(each)) for each in (kept(*pair), left, right)]
        return count[0] - count[1] - count[2], math.prod(sizes.hint(extents[label]) for label in {*left, *right})

    for n, factor in enumerate(factors if factors[1:] else ()):
        if set(kept(n)) != set(factor.subscripts):
            pending[n] = _summed([factor], kept(n), extents, dtype)
    while len(pending) > 2:
        pair = min(itertools.combinations(range(len(pending)), 2), key=cost)
        merged = _summed([pending[n] for n in pair], kept(*pair), extents, dtype)
        pending = [merged if n == pair[0] else factor for n, factor in enumerate(pending) if n != pair[1]]
    return shapes.scalar_if_empty(_summed(pending, output, extents, dtype).array)


def _extents(factors: Sequence[Factor]) -> dict[Hashable, Index]:
    """A dimension of extent 1 broadcasts against those of other factors."""
    sizes, extents = active().sizes, dict[Hashable, Index]()
    for array, subscripts in factors:
        own: dict[Hashable, Index] = {}
        for label, extent in zip(subscripts, array.extents):
            if not sizes.agree(own.setdefault(label, extent), extent):
                raise InvalidValue(f"the dimensions `{label}` of {array.described_shape} differ in extent")
            known = extents.setdefault(label, extent)
            if extent == 1 or (known != 1 and sizes.agree(known, extent)):
                extents[label] = known if extent.terms or extent == 1 else extent
            elif sizes.hint(known) == 1:
                sizes.fix(known)
                extents[label] = extent
            elif sizes.hint(extent) == 1:
                sizes.fix(extent)
            else:
                before, here = sizes.hinted((known, extent))
                raise InvalidValue(f"`{label}` has extent {before}, but {here} in {array.described_shape}")
    return extents


def _summed(factors: Sequence[Factor], output: Subscripts, extents: dict[Hashable, Index], dtype: str) -> Factor:
    inner = [label for label in extents if label not in output and any(label in each.subscripts for each in factors)]
    axes = [AxisVar(label if isinstance(label, str) else "k", extents[label]) for label in inner]

    def element(*at: Index) -> Term:
        places = dict(zip((*output, *inner), (*at, *(axis.place for axis in axes))))
        terms = [
            array.at([ZERO if extent == 1 else places[label] for label, extent in zip(subscripts, array.extents)])
            for array, subscripts in factors
        ]
        product = reduce(
            lambda a, b: arithmetic.call(np.multiply, a, b), (Term(operand(term, dtype), dtype) for term in terms)
        )
        name = "any" if kind(dtype) == "b" else "sum"
        return arithmetic.reduce(name, product, axes, [axis.name for axis in axes], dtype)

    result = generated([extents[label] for label in output], element)
    result.labels = tuple(label if isinstance(label, str) else None for label in output)
    return Factor(result, output)


@implements(np.einsum)
def einsum(*operands: Any, dtype: Any = None, order: Any = "K", casting: str = "safe", optimize: Any = False) -> Any:
    formula, things = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_lists(operands)
    arrays = [whole(thing, "np.einsum") for thing in things]
    inputs, arrow, wanted = formula.replace(" ", "").partition("->")
    if len(inputs.split(",")) != len(arrays):
        raise InvalidValue(f"np.einsum has {len(arrays)} operands for the subscripts {formula!r}")
    factors = [Factor(array, _subscripts(text, array.ndim)) for text, array in zip(inputs.split(","), arrays)]
    counts = Counter(label for factor in factors for label in factor.subscripts)
    letters = [label for label in counts if isinstance(label, str)]
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in letters if counts[label] == 1))
    output = _subscripts(wanted, len(wanted.replace("...", "")) + len(counts) - len(letters))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise InvalidValue(f"each output subscript of {formula!r} must appear once there, and in some operand")
    if len(arrays) == 1 and len(output) == len(counts) and dtype is None:
        array, subscripts = factors[0]
        extents = list(map(_extents(factors).__getitem__, output))
        view = array.rearranged(extents, lambda *at: [at[output.index(s)] for s in subscripts], (None,) * len(output))
        return shapes.scalar_if_empty(view)
    for array in arrays if dtype is not None else ():
        check_cast(array.storage.dtype, name_of(dtype), casting)
    result = contraction(factors, output, None if dtype is None else name_of(dtype))
    return result.copy("F") if order_letter(order, "CFAK", "K") == "F" else result


def _subscripts(text: str, rank: int) -> Subscripts:
    """The dimensions of `...` are numbered from the right, so that they broadcast."""
    head, dots, tail = text.partition("...")
    unnamed = rank - len(head + tail)
    if not set(head + tail) <= set(string.ascii_letters):
        raise InvalidValue(f"the subscripts of np.einsum are letters and one `...`, not {text!r}")
    if unnamed < 0 or (unnamed and not dots):
        raise InvalidValue(f"the subscripts {text!r} of np.einsum do not fit an array of {rank} dimensions")
    return [*head, *range(-unnamed, 0), *tail]


def _from_lists(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    letters = dict[Any, str](enumerate(string.ascii_uppercase + string.ascii_lowercase)) | {...: "..."}
    lists = [*operands[1::2], *operands[len(operands) // 2 * 2 :]]
    if not all(isinstance(each, list | tuple) and all(label in letters for label in each) for each in lists):
        raise InvalidValue("np.einsum takes a string of subscripts, or a list of numbers below 52 after each operand")
    texts, count = ["".join(map(letters.__getitem__, each)) for each in lists], len(operands) // 2
    return "->".join((",".join(texts[:count]), *texts[count:])), operands[: 2 * count : 2]


def _over(a: Tensor, b: Tensor, left: Sequence[int], right: Sequence[int], dtype: str | None = None) -> Any:
    """Sums over pairs of dimensions. The others of `a` come first in the result."""
    if len(left) != len(right) or not all(a.graph.sizes.agree(a.extents[d], b.extents[e]) for d, e in zip(left, right)):
        raise InvalidValue(
            f"cannot sum over the dimensions {tuple(left)} of {a.described_shape} "
            f"and {tuple(right)} of {b.described_shape}"
        )
    second = [left[right.index(e)] if e in right else a.ndim + e for e in range(b.ndim)]
    output = [label for label in (*range(a.ndim), *second) if label not in left]
    return contraction([Factor(a, range(a.ndim)), Factor(b, second)], output, dtype)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    first, second = whole(a, "np.tensordot"), whole(b, "np.tensordot")
    if len(sides := shapes.several(axes)) == 1 and not isinstance(axes, list | tuple):
        count = static(axes, "`axes`")
        sides = range(-count, 0), range(count)
    if len(sides) != 2:
        raise InvalidValue("the axes of np.tensordot are a number, or one sequence for each array")
    result = _over(first, second, shapes.dimension_numbers(first, sides[0]), shapes.dimension_numbers(second, sides[1]))
    return whole(result, "np.tensordot")


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    left, right = whole(a, "np.dot"), whole(b, "np.dot")
    if not left.ndim or not right.ndim:
        return left * right
    if right.ndim > 2 and left.ndim > 1:
        return _over(left, right, [left.ndim - 1], [right.ndim - 2], reductions.product_type(left, right))
    result = reductions.matmul(left, right)
    return result.copied() if isinstance(result, Tensor) else result


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = whole(a, "np.inner"), whole(b, "np.inner")
    return _over(left, right, [left.ndim - 1], [right.ndim - 1]) if left.ndim and right.ndim else left * right


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    left, right = whole(a, "np.vdot"), whole(b, "np.vdot")
    if left.ndim != right.ndim or not all(map(left.graph.sizes.agree, left.extents, right.extents)):
        left, right = left.ravel(), right.ravel()
    return _over(left, right, range(left.ndim), range(left.ndim))


def _batched(name: str, formula: str, a: Tensor, b: Tensor, depths: tuple[int, int], dtype: Any) -> Any:
    """Unlike in `einsum`, the summed dimension does not broadcast."""
    if a.ndim < -depths[0] or b.ndim < -depths[1]:
        raise InvalidValue(f"{name} needs more dimensions than {a.described_shape} and {b.described_shape} have")
    if not a.graph.sizes.agree(a.extents[depths[0]], b.extents[depths[1]]):
        raise InvalidValue(f"{name} cannot multiply {a.described_shape} by {b.described_shape}")
    return einsum(formula, a, b, dtype=dtype, casting="same_kind")


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1, keepdims: bool = False, dtype: Any = None) -> Any:
    a, b = (shapes.moveaxis(x, axis, -1) for x in (x1, x2))
    result = _batched("np.vecdot", "...k,...k->...", a, b, (-1, -1), dtype)
    return shapes.expand_dims(result, axis) if keepdims else result


@implements(np.matvec)
def matvec(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    return _batched("np.matvec", "...ik,...k->...i", whole(x1, "np.matvec"), whole(x2, "np.matvec"), (-1, -1), dtype)


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    return _batched("np.vecmat", "...k,...kj->...j", whole(x1, "np.vecmat"), whole(x2, "np.vecmat"), (-1, -2), dtype)


implements(np.linalg.matmul)(reductions.matmul)


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Any:
    return whole(a, "np.outer").ravel()[:, None] * whole(b, "np.outer").ravel()


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = whole(a, "np.kron"), whole(b, "np.kron")
    if not left.ndim or not right.ndim:
        return left * right
    left, right = with_rank(left, right.ndim), with_rank(right, left.ndim)
    blocks = [Index.of(left.graph.sizes.fix(extent)) for extent in right.extents]

    def element(*at: Index) -> Term:
        outside, inside = [i // n for i, n in zip(at, blocks)], [i % n for i, n in zip(at, blocks)]
        return arithmetic.call(np.multiply, left.at(outside), right.at(inside))

    return generated([extent * block for extent, block in zip(left.extents, blocks)], element)


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = promoted(shapes.moveaxis(a, axisa, 0), shapes.moveaxis(b, axisb, 0))
    if not all(u.graph.sizes.agree(array.extents[0], Index.of(3)) for array in (u, v)):
        raise InvalidValue("np.cross takes vectors of three elements in a kernel")
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return shapes.moveaxis(np.stack(parts, -1), -1, axisc if np.ndim(parts[0]) else 0)


@implements(np.linalg.cross)
def last_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    chain = [whole(array, "np.linalg.multi_dot") for array in arrays]
    if len(chain) < 2 or any(array.ndim != 2 for array in chain[1:-1]):
        raise InvalidValue("np.linalg.multi_dot takes two or more matrices, of which the outer two may be vectors")
    if len(chain) == 2:
        return dot(*chain)
    for a, b in itertools.pairwise(chain):
        if not {a.ndim, b.ndim} <= {1, 2} or not a.graph.sizes.agree(a.extents[-1], b.extents[0]):
            raise InvalidValue(f"cannot multiply {a.described_shape} by {b.described_shape}")
    factors = [Factor(array, (n, n + 1) if array.ndim == 2 else (max(n, 1),)) for n, array in enumerate(chain)]
    return contraction(factors, [end for end, array in ((0, chain[0]), (len(chain), chain[-1])) if array.ndim == 2])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    array, exponent = whole(a, "np.linalg.matrix_power"), static(n, "the exponent")
    if array.ndim < 2 or not array.graph.sizes.agree(array.extents[-2], array.extents[-1]):
        raise InvalidValue(f"np.linalg.matrix_power needs square matrices, not {array.described_shape}")
    if exponent < 0:
        raise InvalidType("a negative power of a matrix needs its inverse, which is not supported in a kernel")
    result = array if exponent else np.full_like(array, np.eye(array.shape[-1], like=array))
    for bit in f"{exponent:b}"[1:]:
        result = einsum("...ik,...kj->...ij", result, result)
        result = einsum("...ik,...kj->...ij", result, array) if bit == "1" else result
    return result
