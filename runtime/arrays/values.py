"""`Constant` and `Spec`, and what a call makes of each kind of argument."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.dsl.arguments import Argument, ArrayArgument, ScalarArgument
from lanewise.dsl.dtypes import DTYPES, name_of
from lanewise.dsl.tracing.captured import Capturable
from lanewise.ir.arrays import NIBBLES
from lanewise.ir.errors import Error, IntegerOverflow, InvalidType, InvalidValue
from lanewise.runtime.arrays import dlpack, memory, nibbles
from lanewise.runtime.arrays.blocked import Blocked, Layout
from lanewise.runtime.arrays.foreign import as_ndarray
from lanewise.runtime.arrays.pages import Pages
from lanewise.runtime.arrays.subclasses import check_arithmetic
from lanewise.runtime.cache import disk
from lanewise.runtime.gpu import devices
from lanewise.runtime.native.cpython_layout import address_of

# Two products of a uint8 and a weight within this bound cannot overflow 16 bits.
SMALL_WEIGHT = 64
# A smaller constant stays in memory beside its packed form.
LEAST_PAGED_BYTES = 2**17
_serials = itertools.count()


class Constant(Capturable):
    """A private, read-only copy of an array, which kernels may pack once."""

    __slots__ = ("__weakref__", "_description", "_pages", "_serial", "_value")

    def __init__(self, value: Any) -> None:
        if isinstance(value, Blocked) and value.dtype.name in NIBBLES:
            raise InvalidType(f"a lw.constant of {value.dtype} has a layout of its own; pass np.asarray(value)")
        source = value.data if isinstance(value, Blocked) else value
        array = np.asarray(source) if isinstance(source, np.generic) else as_ndarray(source, "value")
        pairs = nibbles.pairs_for(name_of(array.dtype), array.shape, array.strides)
        self._pages = Pages() if array.nbytes >= LEAST_PAGED_BYTES * (2 if pairs else 1) else None
        empty = self._pages.empty if self._pages else memory.empty
        data: Any = nibbles.paired(array, pairs, empty) if pairs else memory.copy_of(array, empty)
        data = self._pages.sealed(data) if self._pages else data
        data.flags.writeable = data.base.flags.writeable = False
        self._hold(Blocked(data, value.layout, value.shape) if isinstance(value, Blocked) else data, pairs)

    @classmethod
    def _borrowing(cls, array: np.ndarray) -> Constant:
        """Makes no copy. The caller sees to it that the array stays as it is while the constant is in use."""
        constant, view = cls.__new__(cls), array.view()
        constant._pages, view.flags.writeable = None, False
        constant._hold(view, None)
        return constant

    def _hold(self, value: Any, pairs: Any) -> None:
        self._value = value
        contents = operand_of(self._value, "value")
        small = False
        if contents.data.dtype == np.int8:  # Padding lanes count too, as a kernel may read them.
            small = contents.data.min(initial=0) >= -SMALL_WEIGHT and contents.data.max(initial=0) <= SMALL_WEIGHT
        self._description = replace(contents.array, constant=True, bound=SMALL_WEIGHT if small else None, pairs=pairs)
        self._serial = next(_serials)

    @property
    def shape(self) -> tuple[int, ...]:
        return Spec(self._description).shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def dtype(self) -> np.dtype:
        return Spec(self._description).dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._description.pairs and copy is False:
            raise InvalidValue(f"a lw.constant of {self.dtype} has two elements in a byte, so its array is a copy")
        return np.array(self._elements(), dtype, copy=copy).view()

    def _elements(self) -> Any:
        pairs = self._description.pairs
        return nibbles.unpaired(np.asarray(self._value), pairs) if pairs else self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self._elements(),)

    def __repr__(self) -> str:
        return f"<lanewise.Constant {self.dtype}{list(self.shape)}>"

    def _argument(self) -> ArrayArgument:
        return self._description

    def _page_out(self) -> None:
        """Hears that a packed form now serves in place of its elements."""
        if self._pages and disk.limit():
            self._pages.page_out(disk.directory())


@dataclass(frozen=True, repr=False)
class Spec:
    """Stands in for an array in `Kernel.compile`."""

    _description: ArrayArgument

    @property
    def shape(self) -> tuple[int, ...]:
        array = self._description
        return array.pairs.shape(array.shape) if array.pairs else array.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[(self._description.pairs or self._description).dtype]

    def __repr__(self) -> str:
        return f"<lanewise.Spec {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, eq=False)
class CallOperand:
    """`given` is what the caller passed. `data` is a scalar, the physical NumPy array, a device's array or None."""

    name: str
    argument: Argument
    given: Any
    data: Any
    address: int = 0
    layout: Layout | None = None

    @property
    def array(self) -> ArrayArgument:
        assert isinstance(self.argument, ArrayArgument)
        return self.argument

    @property
    def on_host(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def on_device(self) -> bool:
        return isinstance(self.argument, ArrayArgument) and self.data is not None and not self.on_host


def operand_of(value: Any, name: str) -> CallOperand:
    if isinstance(value, np.generic):
        check_arithmetic(value, name, value.dtype.type, "{}.item()")
        return CallOperand(name, ScalarArgument(_dtype_name(value, name)), value, value)
    if isinstance(value, int | float):
        base = bool if isinstance(value, bool) else int if isinstance(value, int) else float
        check_arithmetic(value, name, base, base.__name__ + "({})")
        return CallOperand(name, ScalarArgument(_weak_dtype(value, name), weak=True), value, value)
    if isinstance(value, Constant):
        return replace(operand_of(value._value, name), argument=value._description, given=value)
    if isinstance(value, Blocked):
        data = as_ndarray(value._memory, name)
        return CallOperand(name, value._argument(), value, data, address_of(data), value._layout)
    if isinstance(value, Spec):
        return CallOperand(name, value._description, value, None)
    if not isinstance(value, np.ndarray) and (found := devices.describe(value, name)):
        return CallOperand(name, found[0], value, value, found[1])
    data = as_ndarray(value, name)
    return CallOperand(
        name, ArrayArgument(_dtype_name(data, name), data.shape, data.strides), value, data, address_of(data)
    )


def scalar_as(operand: CallOperand, dtype: str) -> np.generic:
    """The scalar as the kernel stores it. A Python number takes any type that can hold its kind of value."""
    value, stored = operand.data, DTYPES[dtype]
    if not isinstance(operand.argument, ScalarArgument):
        raise InvalidType(f"{operand.name!r} is an array, but the code was compiled for a scalar of type {dtype}")
    if operand.argument.dtype == dtype:
        return stored.type(value)
    if not operand.argument.weak or stored.kind == "b" or (isinstance(value, float) and stored.kind in "iu"):
        raise InvalidType(f"{operand.name!r} is of type {type(value).__name__}, but the code was compiled for {dtype}")
    if stored.kind not in "iu":
        with np.errstate(over="ignore"):
            return stored.type(float(value))
    if not np.iinfo(stored).min <= value <= np.iinfo(stored).max:
        raise IntegerOverflow(f"{operand.name!r} is {value}, which does not fit {dtype}")
    return stored.type(value)


def check_writable(operand: CallOperand) -> None:
    if isinstance(operand.given, Constant) or operand.array.constant:
        raise InvalidValue(f"{operand.name!r} is a lw.constant, but the kernel writes to it")
    if isinstance(operand.data, dlpack.Copy):
        raise InvalidValue(f"{operand.name!r} exports only a copy of its memory, so the kernel's write would be lost")
    if (operand.on_host and not operand.data.flags.writeable) or (
        operand.on_device and not devices.is_writable(operand.data)
    ):
        raise InvalidValue(f"{operand.name!r} is read-only, but the kernel writes to it")


def _dtype_name(value: np.ndarray | np.generic, name: str) -> str:
    try:
        return name_of(value.dtype)
    except Error as error:
        raise InvalidType(f"{name!r}: {error}") from None


def _weak_dtype(value: int | float, name: str) -> str:
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "float64"
    if not -(2**63) <= value < 2**64:
        raise IntegerOverflow(f"{name!r} is an integer that does not fit 64 bits; pass float({name})")
    return "int64" if value < 2**63 else "uint64"
