"""Views other libraries' arrays as NumPy arrays, with no copy."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any

import numpy as np

from lanewise.dsl import trees
from lanewise.ir.errors import Error, InvalidType
from lanewise.runtime.arrays import dlpack, pytorch
from lanewise.runtime.arrays.subclasses import check_arithmetic
from lanewise.runtime.gpu import devices

_NEVER_FOREIGN = frozenset((np.ndarray, int, float, bool, type(None)))
# For each kernel and each place in its calls, whether a tensor there was written: {True}, {False} or both.
_WRITES: weakref.WeakKeyDictionary[Any, defaultdict[Hashable, set[bool]]] = weakref.WeakKeyDictionary()


class TensorView(np.ndarray):
    """The memory of a PyTorch tensor, whose version must rise with each write.

    The native dispatcher does not report what it wrote, but it matches exact types. So it runs a call with this type
    only after Python has run one like it, and has added to `writes` whether that call wrote the tensor.
    """

    __slots__ = ("tensor", "writes")
    tensor: Any
    writes: set[bool]

    @staticmethod
    def of(array: np.ndarray, tensor: Any) -> TensorView:
        view = array.view(TensorView)
        view.tensor, view.writes = tensor, set()
        return view


class Views:
    """A call with NumPy's view in place of each other library's array, so that the native dispatcher can check it."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], array_keywords: Container[str]) -> None:
        self.originals: dict[int, Any] = {}
        self._tensors: list[tuple[Hashable, TensorView]] = []
        self._args = [self._view(value, place) for place, value in enumerate(args)]
        self._kwargs = {
            name: self._view(value, name) if name in array_keywords else value for name, value in kwargs.items()
        }

    def call(self, kernel: Any) -> Any:
        function: Callable[..., Any] = kernel
        if self._tensors:
            writes = _WRITES.get(kernel) or _WRITES.setdefault(kernel, defaultdict(set))
            for place, view in self._tensors:
                view.writes = writes[place]
                if len(view.writes) > 1:  # It depends on the variant, which only Python can tell.
                    function = kernel._call_in_python
        try:
            result = function(*self._args, **self._kwargs)
        finally:
            for _, view in self._tensors:
                if True in view.writes and False not in view.writes:
                    pytorch.mark_written(view.tensor)
        if type(result) is np.ndarray or result is None:
            return self.originals.get(id(result), result)
        return trees.map_leaves(lambda leaf: self.originals.get(id(leaf), leaf), result, "result")

    def _view(self, value: Any, place: Hashable) -> Any:
        if type(value) in _NEVER_FOREIGN:
            return value
        if trees.is_container(value):
            try:
                tree, leaves = trees.flatten(value, "")
            except Error:  # It is refused again once its parameter's name is known.
                return value
            return tree.build(self._view(leaf, (place, number)) for number, leaf in enumerate(leaves))
        if hasattr(type(value), "_lent") and (lent := value._lent()):  # A lw.Blocked.
            self.originals[id(lent[0])] = value
            self._tensors.append((place, lent[1]))
            return lent[0]
        if not _is_foreign(value) or pytorch.describer(value):
            return value
        try:
            if devices.describe(value, ""):
                return value
            view = _from_foreign(value, "")
        except InvalidType:  # It is refused again once its parameter's name is known.
            return value
        self.originals[id(view)] = value
        if type(view) is TensorView:
            self._tensors.append((place, view))
        return view


def note_use(array: Any, written: bool) -> None:
    """Hears of each array of a call that Python is about to run."""
    if type(array) is TensorView:
        array.writes.add(written)
        array = array.tensor
    if written and pytorch.is_tensor(array):
        pytorch.mark_written(array)


def as_ndarray(value: Any, name: str) -> np.ndarray:
    """The same memory, or an error where reading it as plain numbers would be wrong."""
    if type(value) not in (np.ndarray, TensorView, dlpack.Copy):
        value = _from_subclass(value, name) if isinstance(value, np.ndarray) else _from_foreign(value, name)
    if not value.dtype.isnative:
        raise InvalidType(
            f"{name!r} is byte-swapped ({value.dtype.str}); convert it with .astype({name}.dtype.newbyteorder('='))"
        )
    return value


def _is_foreign(value: object) -> bool:
    """Whether `value` is another library's array that lends its memory."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    return isinstance(value, memoryview) or hasattr(type(value), "__dlpack__") or hasattr(value, "__array_interface__")


def _from_subclass(value: np.ndarray, name: str) -> np.ndarray:
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise InvalidType(f"{name!r} is a masked array, whose mask would be ignored; pass {name}.filled(value)")
    check_arithmetic(value, name, np.ndarray, "np.asarray({})")
    return np.asarray(value)


def _from_foreign(value: Any, name: str) -> np.ndarray:
    kind = type(value).__name__
    if not _is_foreign(value):
        hint = f"convert it with np.asarray({name})"
        if isinstance(value, tuple | list | Mapping):
            hint = "a container is a plain tuple, list or dict, a named tuple or an OrderedDict"
        elif isinstance(value, str | type | np.dtype) or callable(value):
            hint = "a compile-time parameter goes after * in the kernel's signature"
        raise InvalidType(f"{name!r} is a {kind}, not an array or a real scalar; {hint}")
    if is_tensor := pytorch.is_tensor(value):
        pytorch.check_plain(value, name)
    elif not isinstance(value, memoryview) and not _is_array_library(type(value)):
        check_arithmetic(value, name, object, "np.asarray({})", ignored=("__eq__", "__ne__"))
    try:
        if not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        array = dlpack.imported(value.detach() if is_tensor else value, may_copy=not is_tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidType(f"{name!r} is a {kind} that cannot be read from the CPU in place: {error}") from None
    return TensorView.of(array, value) if is_tensor else array


def _is_array_library(kind: type) -> bool:
    """Whether a type's operators are taken to be the usual ones: it follows the array API, or is a DLPack tensor."""
    if hasattr(kind, "__array_namespace__"):
        return True
    return hasattr(kind, "__dlpack__") and getattr(kind, "__array_ufunc__", None) is None
