"""Whole arrays. Each is a view of some storage, which is memory or a formula."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise.dsl.arguments import Pairs
from lanewise.dsl.dtypes import DTYPES, computed_as
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active, checked_size
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.tracing.callers import asked_by_user
from lanewise.dsl.tracing.strides import C_ORDER, Decision, Strides
from lanewise.dsl.tracing.terms import Term, half_of
from lanewise.dsl.tracing.traced import MEANINGS, Traced, UnknownAttribute
from lanewise.dsl.tracing.values import Value, as_extent, unwrapped
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.errors import InvalidType
from lanewise.ir.index import ZERO, Index, Var, product

Shape = tuple[Index, ...]
Labels = tuple[str | None, ...]


@dataclass(eq=False)
class Storage:
    """Either a `buffer`, or a `formula` of `axes`. Assigning to part of a formula turns it into a buffer.

    `undecided` holds the choices between a view and a copy that an assignment to it would reveal. `born` counts the
    steps before it. `doubts` refuse a read, once one of its `twins` has been assigned to.
    """

    dtype: str
    axes: tuple[AxisVar, ...]
    buffer: Buffer | None = None
    formula: Node | None = None
    undecided: list[Decision] = field(default_factory=list)
    variable: str | None = field(default_factory=lambda: active().variable(), kw_only=True)
    born: int = field(default_factory=lambda: len(active().steps))
    twins: list[Twins] = field(default_factory=list)
    doubts: dict[Callable[[], None], None] = field(default_factory=dict)
    refusal: str | None = None  # Why it cannot be assigned to for now.
    model: Buffer | None = None  # Whose layout it takes if it is returned.

    @property
    def is_passed(self) -> bool:
        return self.buffer is not None and self.buffer.role in ("argument", "out")

    def originals(self, limit: Container[Storage]) -> list[Storage]:
        """Itself, and each storage that it may be a loop's copy of. The search goes no further than `limit`."""
        found = [self]
        for storage in found:
            if storage not in limit:
                found += {
                    twins.original: None
                    for twins in storage.twins
                    if twins.copy is storage and twins.original not in found
                }
        return found

    def cast_doubt(self) -> None:
        """Notes an assignment, which NumPy would show in the twins too."""
        crossed: set[Twins] = set()
        pending = [(self, twins) for twins in self.twins]
        while pending:
            source, twins = pending.pop()
            other = twins.original if twins.copy is source else twins.copy
            if twins in crossed or other is self or (other.is_passed and self.is_passed):
                continue
            if other.is_passed and not twins.copies_back:
                twins.refuse()
            crossed.add(twins)
            other.doubts[twins.refuse] = None  # Each way to it counts, as one may only need the loop to be empty.
            pending += ((other, each) for each in other.twins)


@dataclass(eq=False)
class Twins:
    """A loop holds in `copy` what, in NumPy, can be the very memory of `original`."""

    copy: Storage
    original: Storage
    refuse: Callable[[], None]
    copies_back: bool = False

    def link(self) -> None:
        self.copy.twins.append(self)
        self.original.twins.append(self)

    def unlink(self) -> None:
        self.copy.twins.remove(self)
        self.original.twins.remove(self)


def _in_place(ufunc: Any) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        indexed = isinstance(value := unwrapped(other), Value) and value.free
        if indexed and not self.extents and self.storage.buffer is None:
            return NotImplemented  # A computed 0-d array acts as a scalar among indexed values.
        return MEANINGS.ufunc(ufunc, "__call__", (self, other), {"out": (self,)})

    return method


class Tensor(Traced):
    """`indices` locate each element in the storage, as a function of `dimensions`.

    `labels` are the names that the user gave the dimensions, if any; loops take them. `strides` are NumPy's.
    """

    __slots__ = ("_strides", "dimensions", "extents", "graph", "indices", "labels", "storage", "writable")
    has_contents = False  # Whether its elements are known while it is traced.

    def __init__(
        self,
        storage: Storage,
        extents: Shape,
        indices: Sequence[Index] | None,
        labels: Labels,
        writable: bool = True,
        strides: Strides = C_ORDER,
    ) -> None:
        self.graph, self.storage, self.extents = active(), storage, extents
        self.dimensions = self.graph.dimensions(extents)
        self.indices = self.places if indices is None else tuple(map(checked_size, indices))
        self.labels, self.writable, self._strides = labels, writable, strides

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, np.ndarray)` true in a kernel."""
        return np.ndarray if asked_by_user() else type(self)

    @property
    def strides(self) -> Strides:
        if asked_by_user():
            raise UnknownAttribute("strides")
        return self._strides

    @strides.setter
    def strides(self, strides: Strides) -> None:
        self._strides = strides

    @staticmethod
    def of_buffer(buffer: Buffer) -> Tensor:
        if buffer.pairs:
            return Tensor._of_pairs(buffer, buffer.pairs)
        shape = buffer.type.shape
        storage = Storage(buffer.dtype, active().dimensions(shape), buffer)
        if buffer.role == "argument":  # Arguments may overlap, so a write to one may show in any other.
            storage.undecided = active().sizes.undecided
            storage.twins = active().argument_twins if active().overlapping else []
        strides = C_ORDER if buffer.type.blocks else Strides(buffer.type.strides, ITEMSIZE[buffer.dtype])
        return Tensor(storage, shape, None, (None,) * len(shape), strides=strides.normalized(shape))

    @staticmethod
    def _of_pairs(buffer: Buffer, pairs: Pairs) -> Tensor:
        shape = tuple(map(Index.of, pairs.shape(buffer.type.shape)))
        axes = active().dimensions(shape)
        byte = active().read(buffer, [axis.place // (1 + (d == pairs.axis)) for d, axis in enumerate(axes)])
        strides = Strides(ArrayType.dense(pairs.dtype, shape, buffer.order).strides, 1).normalized(shape)
        array = Tensor.of_formula(
            half_of(byte, axes[pairs.axis].place, pairs.dtype), axes, (None,) * len(axes), strides
        )
        array.writable = False
        return array

    @staticmethod
    def of_formula(term: Term, axes: Sequence[AxisVar], labels: Labels, strides: Strides = C_ORDER) -> Tensor:
        storage = Storage(term.dtype, tuple(axes), formula=term.node)
        return Tensor(storage, tuple(axis.extent for axis in axes), None, labels, strides=strides)

    @property
    def places(self) -> tuple[Index, ...]:
        return tuple(axis.place for axis in self.dimensions)

    @property
    def is_whole(self) -> bool:
        """Whether the view is all of its storage, in order."""
        return self.indices == self.places and self.extents == tuple(axis.extent for axis in self.storage.axes)

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each dimension's loop."""
        rank = len(self.extents)
        return tuple(label or ("ijklmn"[d] if rank <= 6 else f"d{d}") for d, label in enumerate(self.labels))

    @property
    def description(self) -> str:
        buffer = self.storage.buffer
        if buffer is None or buffer.role == "scratch":
            return "a computed array"
        return f"`{buffer.name}`" if self.is_whole else f"a view of `{buffer.name}`"

    @property
    def described_shape(self) -> str:
        return f"{self.description} of shape {self.graph.sizes.hinted(self.extents)}"

    def locate(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        """Where the element at these indices lies in the storage."""
        replacements: dict[Var, Index] = {
            axis: index for axis, index in zip(self.dimensions, indices) if index.variable is not axis
        }
        return tuple(index.substitute(replacements) for index in self.indices) if replacements else self.indices

    def at(self, indices: Sequence[Index], guards: Sequence[Index] = ()) -> Term:
        """The element at these indices, as the storage is now. It is unspecified where a guard fails."""
        storage, located = self.storage, self.locate(indices)
        for refuse in storage.doubts:
            refuse()
        if storage.buffer is not None:
            return Term(self.graph.read(storage.buffer, located, guards), storage.dtype)
        assert storage.formula is not None
        return Term(self.graph.substitute(storage.formula, storage.axes, located, bool(guards)), storage.dtype)

    def broadcast(self, dimensions: Sequence[AxisVar]) -> Term:
        """The element for each point of a shape that this array's broadcasts to."""
        return self.at([axis.place for axis in dimensions[len(dimensions) - len(self.extents) :]])

    def rearranged(
        self,
        extents: Sequence[Index],
        source: Callable[..., Sequence[Index]],
        labels: Labels,
        strides: Strides | None = None,
    ) -> Tensor:
        """`source` takes the view's indices and gives this array's. Unless it is linear, `strides` must be given."""
        shape, dimensions = tuple(extents), self.graph.dimensions(extents)
        indices = source(*(axis.place for axis in dimensions))
        if strides is None:
            steps = dict.fromkeys(dimensions, ZERO)
            for index, step in zip(indices, self.steps):
                for axis in index.variables.intersection(dimensions):
                    steps[axis] += step * index.terms[axis]  # type: ignore[index]
            strides = self.strides._replace(steps=tuple(steps.values())).normalized(shape)
        return Tensor(self.storage, shape, self.locate(indices), labels, self.writable, strides)

    @property
    def steps(self) -> Shape:
        return self.strides.of(self.extents)

    def copied(self, strides: Strides = C_ORDER) -> Tensor:
        """A new array of the elements as they are now."""
        return Tensor.of_formula(self.at(self.places), self.dimensions, self.labels, strides)

    @property
    def held_as(self) -> str:
        """The type in which an assignment to this array is kept. Only an argument rounds narrow floats."""
        buffer = self.storage.buffer
        return buffer.dtype if buffer else computed_as(self.storage.dtype)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self.storage.dtype]

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        raise UnknownAttribute("an array's dtype cannot be assigned to in a kernel; use x = x.view(dtype), or astype")

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_extent, self.extents))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise UnknownAttribute("an array's shape cannot be assigned to in a kernel; use x = x.reshape(shape)")

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return as_extent(product(self.extents))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.extents:
            raise InvalidType("a 0-d array has no length and cannot be iterated over")
        return self.graph.sizes.value(self.extents[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __repr__(self) -> str:
        return f"<traced {self.storage.dtype} array of shape {self.extents}>"

    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ifloordiv__, __imod__ = _in_place(np.divide), _in_place(np.floor_divide), _in_place(np.remainder)
    __iand__, __ior__, __ixor__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or), _in_place(np.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
