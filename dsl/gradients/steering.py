"""`lw.stop_gradient` and `Kernel.with_vjp`. Outside a gradient, neither leaves anything in the graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.dsl import trees
from lanewise.dsl.gradients.derived import Derived, bound_with_defaults
from lanewise.dsl.gradients.leaves import Leaf, matched
from lanewise.dsl.gradients.marks import CustomRule, marked
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import ACTIVE, active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.trace import inline
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import zero
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidValue


def _is_differentiating() -> bool:
    graph = ACTIVE.get()
    return graph is not None and graph.is_differentiating


def stop_gradient(value: Any) -> Any:
    """A copy of the value, which every gradient takes for a constant. It may be a container."""

    def stopped(thing: Any) -> Any:
        if _is_differentiating() and isinstance(thing, Value | Tensor) and (leaf := Leaf.of(thing)).is_float:
            node = leaf.term.node
            return leaf.holding(node if node.kind == "constant" else active().stop_gradient(node)).value()
        return thing.copy("K") if isinstance(thing, np.ndarray | Tensor) else thing

    return trees.map_leaves(stopped, value, "the value")


class WithVjp(Derived):
    """The kernel's own values. Under a gradient, the kernel `backward` gives the cotangents of those in `wrt`."""

    def __init__(self, kernel: Any, backward: Any, wrt: Any) -> None:
        super().__init__(kernel)
        self.backward, self.wrt = backward, None if wrt is None else self._chosen(wrt)
        self.__module__, self.__name__, self.__doc__ = kernel.__module__, kernel.__name__, kernel.__doc__
        self.__qualname__ = getattr(kernel, "__qualname__", kernel.__name__).replace(".__wrapped__", "")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_differentiating():
            return self.__wrapped__(*args, **kwargs)
        bound = bound_with_defaults(self.__signature__, args, kwargs)
        call = _Call(self, bound.arguments, self._run_time_names(), self._call(bound))
        if not call.inputs:
            return call.results.build(iter(call.returned))
        rule = CustomRule([leaf.axes for leaf in call.inputs.values()], call.pull)
        joint = marked(rule, (), *(leaf.term.node for leaf in call.inputs.values()))
        joint.body = active().body
        return call.results.build(
            leaf.holding(marked(at, leaf.axes, leaf.term.node, joint)).value() if leaf.is_float else call.returned[at]
            for at, leaf in enumerate(call.outputs)
        )


class _Call:
    """One call of a kernel with its own backward function. `inputs` are the traced leaves of its arguments."""

    def __init__(self, kernel: WithVjp, arguments: Mapping[str, Any], names: Sequence[str], result: Any) -> None:
        self.kernel, self.arguments = kernel, dict(arguments)
        self.tree, self.leaves = trees.flatten({name: arguments[name] for name in names}, "arguments")
        self.inputs = {at: Leaf.of(leaf) for at, leaf in enumerate(self.leaves) if isinstance(leaf, Value | Tensor)}
        self.results, self.returned = trees.flatten(result, "the result", skip_none=True)
        self.outputs = list(map(Leaf.of, self.returned))
        self.subject = f"the backward function of {kernel.__name__}"

    def pull(
        self,
        axes: Callable[[Iterable[AxisVar]], tuple[AxisVar, ...]],
        nodes: Sequence[Node],
        needed: Sequence[bool],
        cotangents: Mapping[int, Node],
    ) -> list[Node | None]:
        inputs = {at: leaf.over(axes).holding(node) for (at, leaf), node in zip(self.inputs.items(), nodes)}
        leaves = (inputs[at].value() if at in inputs else leaf for at, leaf in enumerate(self.leaves))
        cotangent = self.results.build(
            leaf.over(axes).holding(cotangents.get(at) or zero(leaf.term.dtype)).value() if leaf.is_float else None
            for at, leaf in enumerate(self.outputs)
        )
        given = self._by_parameter(self._run_backward(cotangent, self.arguments | self.tree.build(leaves)))
        found: list[tuple[str, str, Any]] = []
        for name, child in zip(self.tree.keys, self.tree.children):
            pairs = matched(child, given.get(name), f"the gradient of {name}", name)
            found += ((name, path, thing) for path, (_, thing) in zip(child.names(name), pairs))
        gradients = []
        for (at, leaf), is_needed in zip(inputs.items(), needed):
            name, path, thing = found[at]
            if is_needed and name not in given:
                raise InvalidValue(
                    f"{self.subject} gives no gradient for `{name}`; return a tuple with one for each parameter, "
                    "and None for one that has none"
                )
            described = f"the gradient of `{path}` from {self.subject}"
            gradients.append(leaf.cotangent(thing, described, f"`{path}`") if is_needed and thing is not None else None)
        return gradients

    def _run_backward(self, cotangent: Any, arguments: dict[str, Any]) -> Any:
        """It gets as many of the arguments before `*` as it takes, and those after it that it names."""
        function, bound = self.kernel.backward.function, inspect.BoundArguments(self.kernel.__signature__, arguments)
        taken = inspect.signature(function).parameters
        kinds = [each.kind for each in taken.values()]
        takes_all = inspect.Parameter.VAR_KEYWORD in kinds
        kwargs = {name: value for name, value in bound.kwargs.items() if takes_all or name in taken}
        count = sum(each.kind < each.VAR_POSITIONAL and name not in kwargs for name, each in taken.items())
        args = (cotangent, *bound.args)
        return inline(function, args if inspect.Parameter.VAR_POSITIONAL in kinds else args[: max(count, 1)], kwargs)

    def _by_parameter(self, returned: Any) -> dict[str, Any]:
        names = self.kernel.wrt or self.tree.keys
        is_container = self.tree.children[self.tree.keys.index(names[0])].kind is not None
        parts = returned if isinstance(returned, tuple | list) and (names[1:] or not is_container) else [returned]
        if len(parts) > len(names):
            raise InvalidValue(f"{self.subject} returns {len(parts)} gradients, for the parameters {', '.join(names)}")
        return dict(zip(names, parts))
