"""Follows one frame of the user's code, an instruction at a time.

CPython does not show a frame's stack, so each instruction is repeated on a shadow of it. That holds the real object
where a chain of loads leads to it, and an `Unknown` for whatever was computed.
"""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Sequence
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, UnionType
from typing import Any

import numpy as np

from lanewise.dsl.captures import libraries, stand_ins
from lanewise.dsl.captures.bytecode import Step, steps_of
from lanewise.dsl.captures.guards import MISSING, is_value
from lanewise.dsl.captures.reads import UNKNOWN, Reads, Unknown, wrapped_kernel
from lanewise.dsl.tracing.tensors import Tensor

_NULL = Unknown(())  # The empty slot beside a callable. These two are told by identity.
_NEW_FUNCTION = Unknown(())
_REARRANGE = frozenset(map(id, (list, tuple, zip, enumerate, reversed)))
_PLAIN_INSTANCE_CHECKS = (vars(type)["__instancecheck__"], vars(ABCMeta)["__instancecheck__"])


def prepare_call(reads: Reads, callee: Any, arguments: Sequence[Any]) -> bool:
    """Guards what a call may read unwatched. Returns whether a watched frame will give its result."""
    kind = type(callee)
    if kind is MethodType:
        return prepare_call(reads, callee.__func__, [callee.__self__, *arguments])
    if kind is partial:
        return prepare_call(reads, callee.func, [*callee.args, reads.contents(callee.keywords), *arguments])
    if callee is _NEW_FUNCTION or (kind is FunctionType and not libraries.is_library(libraries.module_of(callee))):
        return True
    if (function := wrapped_kernel(callee)) is not None:
        prepare_call(reads, function, arguments)
        return False
    if kind is not Unknown and not issubclass(kind, type) and not libraries.is_library(kind.__module__):
        method = reads.special(callee, "__call__")
        if type(method) is FunctionType:
            return prepare_call(reads, method, [callee, *arguments])
    if not libraries.only_writes(callee):
        reads.escape(*arguments, callee)
    return False


class Shadow:
    """Each action of `bytecode` is a method that takes the step and its operands, and returns its results."""

    def __init__(self, reads: Reads, frame: FrameType) -> None:
        self.frame = frame
        self.awaits_result = False
        self._reads, self._steps = reads, steps_of(frame.f_code)
        self._stack: list[Any] = []

    def step(self) -> Step | None:
        """Repeats the instruction that is about to run, and returns it."""
        step, stack = self._steps.get(self.frame.f_lasti), self._stack
        if step is None:
            return None
        # Jumps, exceptions and the instructions that are not reported leave the stack at another depth.
        del stack[step.depth :]
        stack += [UNKNOWN] * (step.depth - len(stack))
        operands = stack[step.depth - step.operands :]
        del stack[step.depth - step.operands :]
        self.awaits_result, self._reads.tallying = False, step.tally
        results = getattr(self, f"_{step.action}")(step, *operands)
        self._reads.tallying = False
        stack += [UNKNOWN if result is MISSING else result for result in results or ()]
        return step

    def receive(self, result: Any) -> None:
        self._stack[-1], self.awaits_result = result, False

    def unwind(self) -> None:
        """An exception cuts the stack back by an amount that is not reported."""
        self.awaits_result = False
        self._stack[:] = [self._reads.escape(each) for each in self._stack]

    def _ignore(self, step: Step) -> None:
        pass

    def _unknown(self, step: Step) -> None:
        self._reads.give_up(f"uses the bytecode {step.argument}, which is not followed")
        self._stack.clear()

    def _null(self, step: Step) -> list[Any]:
        return [_NULL]

    def _constant(self, step: Step) -> list[Any]:
        return [step.argument]

    def _local(self, step: Step) -> list[Any]:
        variables = self.frame.f_locals
        return [variables.get(name, UNKNOWN) for name in step.argument]

    def _store_and_load(self, step: Step, value: Any) -> list[Any]:
        stored, loaded = step.argument
        return [value if stored == loaded else self.frame.f_locals.get(loaded, UNKNOWN)]

    def _cell(self, step: Step) -> list[Any]:
        value = self.frame.f_locals.get(step.argument, MISSING)
        if step.argument in self.frame.f_code.co_freevars:
            self._reads.free_variable(step.argument, value)
        return [value]

    def _variable(self, step: Step) -> list[Any]:
        value = self._reads.variable(step.argument, self.frame.f_globals, self.frame.f_builtins)
        if step.results == 1:
            return [value]
        return [value, _NULL] if sys.version_info >= (3, 13) else [_NULL, value]

    def _attribute(self, step: Step, owner: Any) -> list[Any]:
        if step.argument == "__class__" and stand_ins.is_scalar(owner):
            stand_ins.check_type(owner)
        if step.argument in ("shape", "size") and issubclass(type(owner), Tensor):  # These may be run-time scalars.
            return [getattr(owner, step.argument), _NULL][: step.results]
        return [self._reads.attribute(owner, step.argument), _NULL][: step.results]

    def _inherited(self, step: Step, function: Any, kind: Any, instance: Any) -> list[Any]:
        return [self._super(instance), _NULL][: step.results]

    def _super(self, instance: Any) -> Unknown:
        whole = type(instance) is Unknown or issubclass(type(instance), type | dict | list | set)
        return self._reads.escape(instance if whole else self._reads.class_of(instance))

    def _item(self, step: Step, owner: Any, key: Any) -> list[Any]:
        return [self._reads.item(owner, key)]

    def _store_attribute(self, step: Step, value: Any, owner: Any) -> None:
        if type(owner) is Unknown:
            self._reads.escape(owner, value)
        else:  # A setter is then known when it runs.
            self._reads.special(owner, "__setattr__")
            self._reads.special(owner, step.argument)

    def _store_item(self, step: Step, value: Any, owner: Any, key: Any) -> None:
        in_c = issubclass(type(owner), dict | list) and libraries.is_library(type(owner).__module__)
        self._reads.escape(key, *(() if in_c else (owner, value)))
        if type(key) in (slice, Unknown):  # A slice takes the value's items.
            self._reads.contents(value)

    def _module(self, step: Step, level: Any, names: Any) -> list[Any]:
        module = sys.modules.get(step.argument if names else step.argument.partition(".")[0])
        if level != 0 and type(level) is int:
            package = str(self.frame.f_globals.get("__package__")).rsplit(".", level - 1)[0]
            module = sys.modules.get(f"{package}.{step.argument}".rstrip("."))
        return [self._reads.reach(module) if module else self._reads.give_up(f"imports `{step.argument}`")]

    def _from_module(self, step: Step, module: Any) -> list[Any]:
        found = self._reads.attribute(module, step.argument)
        return [module, self._reads.give_up(f"imports `{step.argument}`") if found is MISSING else found]

    def _copy(self, step: Step) -> list[Any]:
        return [self._stack[-step.argument]]

    def _swap(self, step: Step) -> None:
        stack = self._stack
        stack[-1], stack[-step.argument] = stack[-step.argument], stack[-1]

    def _function(self, step: Step, *parts: Any) -> list[Any]:
        return [_NEW_FUNCTION]

    def _tuple(self, step: Step, *items: Any) -> list[Any]:
        return self._collect(step, *items) if any(type(item) is Unknown for item in items) else [items]

    def _collect(self, step: Step, *items: Any) -> list[Any]:
        return [self._reads.contents(*items)]

    def _add_to(self, step: Step, *items: Any) -> None:
        container, added = self._stack[-step.argument], self._reads.contents(*items)
        self._stack[-step.argument] = Unknown(container.objects + added.objects) if added.objects else container

    def _iterate(self, step: Step, *operands: Any) -> list[Any]:
        return [self._items_of(operands[0], *operands[1:])] * step.results

    def _advance(self, step: Step, iterator: Any) -> list[Any]:
        return [self._items_of(iterator)] * step.results

    def _items_of(self, iterable: Any, *bounds: Any) -> Unknown:
        self._reads.escape(*bounds)
        return iterable if type(iterable) is Unknown else self._reads.contents(iterable)

    def _truth(self, step: Step, value: Any) -> None:
        self._reads.length(value)

    def _peek_truth(self, step: Step) -> None:
        self._reads.length(self._stack[-1])

    def _identity(self, step: Step, a: Any, b: Any) -> None:
        stand_ins.check_identity(a, b)

    def _contains(self, step: Step, key: Any, container: Any) -> None:
        if type(container) is dict and is_value(key):
            self._reads.lookup(container, key)
        else:
            self._reads.escape(key, container)

    def _match_class(self, step: Step, subject: Any, kind: Any, names: Any) -> None:
        stand_ins.check_instance(subject, kind)
        self._reads.escape(subject)

    def _operator(self, step: Step, *operands: Any) -> list[Any]:
        stand_ins.check_array_type(operands[0], operands[-1])
        if all(type(each) in (type, UnionType) for each in operands) and step.argument not in ("==", "!="):
            return [operands[0] | operands[-1]]
        self._reads.escape(*operands)
        plain = all(type(each) in (bool, int, float) or stand_ins.is_python_number(each) for each in operands)
        return [stand_ins.COMPUTED if plain and any(map(stand_ins.is_scalar, operands)) else UNKNOWN]

    def _escape(self, step: Step, *operands: Any) -> None:
        self._reads.escape(*operands)

    def _call_unpacked(self, step: Step, *operands: Any) -> list[Any]:
        callee, *packs = (each for each in operands if each is not _NULL)
        arguments = self._reads.contents(*packs)
        self.awaits_result = prepare_call(self._reads, callee, [arguments])
        return [UNKNOWN]

    def _call(self, step: Step, *operands: Any) -> list[Any]:
        callee, *arguments = (each for each in operands if each is not _NULL)
        result = self._builtin(callee, arguments)
        if result is _NULL:
            self.awaits_result = prepare_call(self._reads, callee, arguments)
            return [UNKNOWN]
        return [result]

    def _builtin(self, callee: Any, arguments: list[Any]) -> Any:
        """The result of a built-in function that reads only part of its arguments, or else `_NULL`."""
        reads, count = self._reads, len(arguments)
        first = arguments[0] if arguments else UNKNOWN
        if id(callee) in _REARRANGE:
            return reads.contents(*arguments)
        if callee is super:
            names = self.frame.f_code.co_varnames
            return self._super(arguments[-1] if arguments else self.frame.f_locals.get(names[0]) if names else None)
        if callee is len and type(first) is np.ndarray:
            return reads.attribute(first, "shape")
        if (callee is len or callee is bool) and count == 1:
            return reads.length(first)
        if callee is type and count == 1:
            stand_ins.check_type(first)
            return reads.escape(first) if type(first) is Unknown else reads.class_of(first)
        if callee is isinstance and count == 2 and type(first) is not Unknown:
            stand_ins.check_instance(*arguments)
            reads.class_of(first)
            return UNKNOWN if self._asks_only_the_class(arguments[1]) else reads.escape(first)
        if callee is vars and not count:
            return reads.give_up("calls `vars`")
        if (callee is getattr or callee is hasattr) and count >= 2 and type(arguments[1]) is str:
            if callee is hasattr or count > 2:
                stand_ins.check_has(first, arguments[1])
            found = reads.attribute(first, arguments[1])
            if callee is hasattr:
                return UNKNOWN
            return arguments[-1] if found is MISSING else self._or_default(found, arguments[2:])
        return (
            self._method(callee.__self__, callee.__name__, arguments) if type(callee) is BuiltinFunctionType else _NULL
        )

    def _asks_only_the_class(self, classes: Any) -> bool:
        """A protocol, for one, looks at the instance's attributes."""
        if type(classes) is tuple:
            return all(map(self._asks_only_the_class, classes))
        if type(classes) in (Unknown, UnionType):
            return type(classes) is Unknown or self._asks_only_the_class(classes.__args__)
        return self._reads.special(classes, "__instancecheck__") in _PLAIN_INSTANCE_CHECKS

    def _or_default(self, found: Any, default: list[Any]) -> Any:
        return self._reads.contents(found, *default) if type(found) is Unknown else found

    def _method(self, owner: Any, name: str, arguments: list[Any]) -> Any:
        kind = type(owner)
        if (kind, name) in ((list, "append"), (list, "extend"), (set, "add")):
            self._reads.append_to(owner)
            self._reads.contents(*arguments)
            return None
        if kind is dict and name in ("items", "keys", "values"):
            return self._reads.contents(owner)
        if kind is dict and name == "get" and arguments and is_value(arguments[0]):
            found = self._reads.lookup(owner, arguments[0])
            return [*arguments, None][1] if found is MISSING else found
        return _NULL
