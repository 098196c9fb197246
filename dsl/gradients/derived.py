"""A function that is made from a kernel, and what it needs to know of that one's parameters."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

from lanewise.dsl import trees
from lanewise.dsl.gradients.leaves import read_only
from lanewise.dsl.trace import inline
from lanewise.ir.errors import InvalidType, InvalidValue


class Derived:
    """Calls `function`, which is a kernel, and has its parameters."""

    __name__: str

    def __init__(self, kernel: Any) -> None:
        self.function = kernel

    @property
    def __wrapped__(self) -> Any:
        return self.function.function

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    # The dispatcher follows changes to these.
    @property
    def __defaults__(self) -> Any:
        return getattr(self.__wrapped__, "__defaults__", None)

    @property
    def __kwdefaults__(self) -> Any:
        return getattr(self.__wrapped__, "__kwdefaults__", None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """One that a module holds travels by name, as a function does. `findable` has then given it that name."""
        name = vars(self).get("__qualname__", "")
        return (
            name if name.endswith(".__wrapped__") and self.__module__ != "__main__" else super().__reduce_ex__(protocol)
        )

    def _run_time_names(self) -> list[str]:
        parameters = inspect.signature(self.__wrapped__).parameters
        return [name for name, each in parameters.items() if each.kind < Parameter.KEYWORD_ONLY]

    def _chosen(self, wrt: Any) -> tuple[str, ...]:
        if not (isinstance(wrt, str) or (isinstance(wrt, tuple | list) and all(type(each) is str for each in wrt))):
            raise InvalidType(f"`wrt` takes the names of parameters, as in 'x w', not {wrt!r}")
        names, known = tuple(wrt.replace(",", " ").split() if isinstance(wrt, str) else wrt), self._run_time_names()
        kernel, choices = self.function.__name__, ", ".join(known) or "it has none before `*`"
        for name in names:
            if name not in known and name in inspect.signature(self.__wrapped__).parameters:
                raise InvalidValue(f"`{name}` is a compile-time value and has no gradient; put it before `*`")
            if name not in known:
                raise InvalidValue(f"{kernel} has no parameter `{name}`; name some of these in `wrt`: {choices}")
            if names.count(name) > 1:
                raise InvalidValue(f"`wrt` names `{name}` twice")
        if not names:
            raise InvalidValue(f"`wrt` must name at least one parameter of {kernel}: {choices}")
        return names

    def _call(self, bound: inspect.BoundArguments) -> Any:
        """Inlines the kernel, which may not assign to its arguments."""
        arrays: list[tuple[str, Any]] = []
        for name in self._run_time_names():
            tree, leaves = trees.flatten(bound.arguments[name], name)
            arrays += zip(tree.names(name), leaves)
        with read_only(arrays, self.function.__name__):
            return inline(self.__wrapped__, bound.args, bound.kwargs)


def bound_with_defaults(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound
