"""Refuses subclasses and wrappers whose own arithmetic a kernel would ignore."""

from __future__ import annotations

from functools import lru_cache

from lanewise.ir.errors import InvalidType

_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHER = "neg pos abs invert lt le gt ge eq ne array_ufunc array_function torch_function torch_dispatch"
_METHODS = "sum prod mean var std min max argmin argmax any all cumsum cumprod dot clip round"
_ARITHMETIC = (
    *(f"__{form}{name}__" for name in _BINARY.split() for form in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER.split()),
    *_METHODS.split(),
)


def check_arithmetic(value: object, name: str, base: type, conversion: str, ignored: tuple[str, ...] = ()) -> None:
    """`value` must compute as `base` does. `conversion` is the call that makes it one, with {} for the name."""
    kind: type = type(value)
    if kind is not base and (method := _overridden(kind, base, ignored)):
        raise InvalidType(
            f"{name!r} is a {kind.__name__}, whose own arithmetic ({method}) would be ignored; "
            f"pass {conversion.format(name)}"
        )


@lru_cache(256)
def _overridden(kind: type, base: type, ignored: tuple[str, ...]) -> str | None:
    for method in _ARITHMETIC:
        owner = next((parent for parent in kind.__mro__ if method in vars(parent)), base)
        if owner not in base.__mro__ and method not in ignored:
            return method
    return None
