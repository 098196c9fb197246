"""The Python functions behind `lw.vjp`, `lw.grad` and `lw.value_and_grad`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any, Literal

from lanewise.dsl import trees
from lanewise.dsl.gradients.adjoints import Adjoint
from lanewise.dsl.gradients.backward import ForwardPass, Seed
from lanewise.dsl.gradients.cotangents import Cotangent, total, value_of
from lanewise.dsl.gradients.derived import Derived, bound_with_defaults
from lanewise.dsl.gradients.leaves import Leaf, matched
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import ACTIVE, active
from lanewise.dsl.graph.steps import Write
from lanewise.dsl.tracing.operands import traced
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.terms import zero
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidType, InvalidValue

Form = Literal["vjp", "grad", "value_and_grad"]


class Gradient(Derived):
    def __init__(self, kernel: Any, wrt: Any, form: Form) -> None:
        super().__init__(kernel)
        self.form, self.wrt = form, self._chosen(self._run_time_names()[:1] if wrt is None else wrt)
        self.__name__ = f"{kernel.__name__}_{form}"
        self.__doc__ = f"lw.{form} of {kernel.__name__}, with respect to {' and '.join(self.wrt)}."

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = inspect.signature(self.__wrapped__).parameters
        name, listed = "cotangent", list(parameters.values())
        while name in parameters:
            name += "_"
        passed_as = Parameter.POSITIONAL_OR_KEYWORD
        first = Parameter(name, min(listed[0].kind, passed_as))
        return inspect.Signature([first, *listed] if self.form == "vjp" else listed)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is None:
            raise InvalidType(f"NumPy cannot run {self.__name__}; call the kernel, or its `.reference`")
        given = dict(bound_with_defaults(self.__signature__, args, kwargs).arguments)
        cotangent = given.pop(next(iter(given))) if self.form == "vjp" else 1.0
        forward = ForwardPass()
        variables: dict[str, tuple[trees.Tree, list[_Variable]]] = {}
        for name in self.wrt:
            tree, leaves = trees.flatten(given[name], name, skip_none=True)
            variables[name] = tree, [_Variable(forward, leaf, path) for path, leaf in zip(tree.names(name), leaves)]
            given[name] = tree.build(each.stand_in for each in variables[name][1])
        with forward.recording():
            result = self._call(inspect.BoundArguments(inspect.signature(self.__wrapped__), given))
        for step in forward.graph.steps[forward.start :]:
            if isinstance(step, Write) and step.buffer.role != "scratch":
                raise InvalidValue(
                    f"{self.function.__name__} assigns to `{step.buffer.name}`, so it has no gradient; "
                    "return the new value, and assign it outside the gradient"
                )
        adjoints = forward.pull(self._seeds(result, cotangent))
        found = [tree.build(each.gradient(adjoints) for each in leaves) for tree, leaves in variables.values()]
        gradients = found[0] if len(found) == 1 else tuple(found)
        return (result, gradients) if self.form == "value_and_grad" else gradients

    def _seeds(self, result: Any, cotangent: Any) -> list[Seed]:
        tree, things = trees.flatten(result, "the result", skip_none=True)
        leaves = list(map(Leaf.of, things))
        if self.form != "vjp" and (tree != trees.LEAF or leaves[0].axes or not leaves[0].is_float):
            shape = active().sizes.hinted(axis.extent for axis in leaves[0].axes) if tree == trees.LEAF else ()
            what = f"has shape {shape}" if shape else f"is {tree.description if tree.kind else leaves[0].term.dtype}"
            raise InvalidValue(
                f"lw.{self.form} needs a result that is one float scalar, but that of {self.function.__name__} {what}; "
                "reduce it, as with .sum(), or use lw.vjp, which takes the result's cotangent"
            )
        if not leaves:
            raise InvalidValue(f"{self.function.__name__} returns nothing, so it has no gradient; return its values")
        seeds: list[Seed] = []
        pairs = matched(tree, cotangent, "the cotangent", "the result")
        for leaf, own_name, (name, thing) in zip(leaves, tree.names("the result"), pairs):
            if thing is not None:
                seeds.append((leaf.term.node, leaf.axes, Cotangent((leaf.cotangent(thing, name, own_name),))))
        return seeds


class _Variable:
    """A leaf of an argument, and the `stand_in` whose uses are those that the gradient counts."""

    def __init__(self, forward: ForwardPass, thing: Any, name: str) -> None:
        value = traced(thing)
        self.leaf = leaf = Leaf.of(value)
        if not leaf.is_float:
            advice = "pass a float, such as 1.0" if leaf.term.weak else "convert it to floats"
            raise InvalidType(
                f"`{name}` is {leaf.term.dtype}, and only floats have gradients; {advice}, or leave it out of `wrt`"
            )
        self.key: Node | Buffer
        self.stand_in: Value | Tensor
        self.model = buffer = value.storage.buffer if isinstance(value, Tensor) and value.is_whole else None
        if buffer and (buffer.type.shape, buffer.dtype) == (value.extents, leaf.term.dtype):
            self.key = forward.alias(buffer)
            storage = Storage(leaf.term.dtype, leaf.axes, self.key)
            self.stand_in = Tensor(storage, value.extents, None, value.labels, strides=leaf.strides)
        else:
            self.key = forward.variable(leaf.term.node, leaf.axes)
            self.stand_in = leaf.holding(self.key).value()

    def gradient(self, adjoints: Mapping[Node | Buffer, Adjoint]) -> Any:
        adjoint, leaf = adjoints[self.key], self.leaf
        cotangents = adjoint.cotangents()
        node = value_of(total(cotangents)) if cotangents else zero(leaf.term.dtype)
        gradient = leaf._replace(term=leaf.term._replace(node=node, weak=False)).value()
        if isinstance(gradient, Tensor):
            gradient.storage.model = self.model
            if isinstance(self.key, Buffer) and adjoint.memory and not adjoint.uses:
                gradient.storage.buffer, gradient.storage.formula = adjoint.memory, None
        return gradient
