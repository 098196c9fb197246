"""Every error is a `lanewise.Error` and also the built-in that NumPy would raise."""


class Error(Exception):
    """The base of every error that lanewise raises."""


class InvalidValue(Error, ValueError):
    pass


class InvalidType(Error, TypeError):
    pass


class InvalidIndex(Error, IndexError):
    pass


class IntegerOverflow(InvalidValue, OverflowError):
    pass


class DivisionByZero(InvalidValue, ZeroDivisionError):
    pass


class OutOfMemory(Error, MemoryError):
    pass


class Unavailable(InvalidValue, RuntimeError):
    """This machine lacks a target, a device or an optional package."""


# What `lw.check` can raise, by the name of the built-in.
CHECKED: dict[str, type[Error]] = {
    "IndexError": InvalidIndex,
    "ValueError": InvalidValue,
    "OverflowError": IntegerOverflow,
    "ZeroDivisionError": DivisionByZero,
}
