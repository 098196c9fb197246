"""`Build`: one program for one target, with each stage from its trace to its code. The tools work on this."""

from __future__ import annotations

import difflib
import hashlib
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from lanewise.dsl import trees
from lanewise.dsl.captures.values import frozen
from lanewise.ir.caching import cached_property
from lanewise.ir.errors import Error, InvalidType, InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule, Step
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.cache.variants import Variant, resolve_target
from lanewise.runtime.dispatch.interface import Interface
from lanewise.runtime.dispatch.parameters import Call, Parameters

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


@dataclass(eq=False)
class Build:
    variant: Variant
    parameters: Parameters
    threads: int | None

    @staticmethod
    def of_text(text: str, target: str | None, threads: int | None, schedule: Iterable[Step] | None) -> Build:
        with COMPILING:
            from lanewise.ir.text import from_text
            from lanewise.ir.verify import safety

            module = from_text(text, "<ir>")
            safety.check(module)
        signature = module.body.block.first_op.signature  # type: ignore[union-attr]
        interface = Interface.of_signature(signature, partial(safety.check_sizes, module))
        names = [source.key for source in interface.sources if source.kind == "argument"]
        if len(set(names)) < len(names):
            raise InvalidValue(f"two arguments of {signature.name} have the same name, among {names}")
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        steps = None if schedule is None else Schedule(schedule)
        variant = Variant(interface, digest, partial(from_text, text, "<ir>"), resolve_target(target), steps)
        return Build(variant, Parameters.of_declarations(signature.name, names), threads)

    @property
    def name(self) -> str:
        return self.variant.interface.signature.name

    @property
    def function(self) -> Callable[..., Any] | None:
        """The function that was traced, or None for hand-written IR."""
        return self.variant.request.function if self.variant.request else None

    @property
    def target(self) -> Target:
        return self.variant.executable().target

    @property
    def schedule(self) -> Schedule:
        return self.variant.executable().schedule

    @property
    def stages(self) -> tuple[str, ...]:
        with COMPILING:
            from lanewise.passes import pipeline

            return pipeline.stages(self.target)

    def module(self, after: str | None = None, observe: Callable[[str, ModuleOp], None] | None = None) -> ModuleOp:
        """A fresh module at that stage. `observe` sees it after each pass on the way."""
        if after is not None and after not in self.stages:
            near = difflib.get_close_matches(str(after), self.stages, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else "."
            raise InvalidValue(f"unknown stage {after!r}{hint} The stages are {', '.join(self.stages)}")
        with COMPILING:
            from lanewise.passes import pipeline

            module = self.variant.lower()
            if after is not None:
                pipeline.run(module, self.target, self.variant.schedule, until=after, observe=observe)
            return module

    def text(self, after: str | None = None) -> str:
        with COMPILING:
            from lanewise.ir.text import to_text

            return to_text(self.module(after))

    @cached_property
    def code(self) -> Any:
        """Its `.llvm`, `.assembly` and `.object`."""
        with COMPILING:
            from lanewise.runtime.cache.executable import generate

            return generate(self.module(self.stages[-1]), self.target)

    def match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A None is compile-time too, so the call may leave it out even where other arguments follow by position."""
        if self.variant.request is None:
            passed = [*args, *(value for name, value in kwargs.items() if name != "out")]
            return self._checked(self.forms[any(map(trees.is_container, passed))].match(args, kwargs))
        try:
            return self._checked(self.forms[0].match(args, kwargs))
        except Error as error:
            try:
                return self._checked(self.forms[1].match(args, kwargs))
            except Error:
                raise error from None

    @cached_property
    def forms(self) -> tuple[Parameters, Parameters]:
        """The parameters of a call: all of them, and without those that were compiled as None.

        IR takes each declaration as an argument, or else the containers that their names speak of.
        """
        request, signature = self.variant.request, self.parameters.signature
        if request is None:
            roots = dict.fromkeys(map(trees.root_of, self.parameters.declared.values()))
            return self.parameters, Parameters.of_declarations(self.name, roots)
        absent = {name for name, argument in request.arguments.items() if argument is None}
        full = [
            parameter.replace(default=request.static[name]) if parameter.kind is parameter.KEYWORD_ONLY else parameter
            for name, parameter in signature.parameters.items()
        ]
        short = [parameter for parameter in full if parameter.name not in absent]
        return Parameters(self.name, inspect.Signature(full)), Parameters(self.name, inspect.Signature(short))

    def _checked(self, call: Call) -> Call:
        request = self.variant.request
        if request is None:
            declared = set(self.parameters.declared.values())
            for name, operand in call.operands.items():
                if operand and name not in declared:
                    raise InvalidType(f"{self.name} has no argument {name!r}")
            return call
        for name, tree in call.structure.items():
            if found := trees.difference(tree, request.structure.get(name, trees.LEAF), name):
                path, found_there, wanted = found
                raise InvalidType(
                    f"`{path}` is {found_there.description}, but {self.name} was compiled for {wanted.description}"
                )
        if missing := [name for name, tree in request.structure.items() if name not in call.structure and tree.kind]:
            raise InvalidType(f"{missing[0]!r} is missing, but {self.name} was compiled with it")
        for name, value in call.static.items():
            if name not in request.static or not (
                value is request.static[name] or frozen(value) == self.variant.static_keys[name]
            ):
                compiled = f"{name}={request.static[name]!r}" if name in request.static else f"no {name}"
                raise InvalidType(f"{name!r} is a compile-time parameter, and {self.name} was compiled with {compiled}")
        for name in {**call.operands, **request.arguments}:
            if (call.operands.get(name) is None) != (request.arguments.get(name) is None):
                state = "without it" if request.arguments.get(name) is None else "with it"
                given = "missing or None" if call.operands.get(name) is None else "given"
                raise InvalidType(f"{name!r} is {given}, but {self.name} was compiled {state}")
        return call
