"""What all `lw` ops share: properties that read as Python values, and indices over `index` operands.

An index is not SSA arithmetic. It is an `Index` property whose variables are the op's `symbols` operands, and each
variable knows its range, so expressions simplify as they are built.
"""

from __future__ import annotations

import itertools
import operator
from abc import ABCMeta
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import IndexType, IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import IRDLOperation, VariadicDef, irdl_op_definition, opt_prop_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from lanewise.ir.dialect import types
from lanewise.ir.dialect.attributes import Expressions, IndicesAttr
from lanewise.ir.dialect.shortcuts import initialize, unverified
from lanewise.ir.index import Index, Lane, Var

OpClass = TypeVar("OpClass", bound="type[Op]")

_UNIT = UnitAttr()
_NO_INDICES = IndicesAttr(Expressions((), ()))
_SERIAL, _VALUE = operator.attrgetter("serial"), operator.attrgetter("value")


class _Codec(NamedTuple):
    """Between a property's attribute and its Python value. An absent attribute reads as `default`."""

    encode: Callable[[Any], Attribute | None]
    decode: Callable[[Any], Any]
    default: Any = None


def _field(kind: Any, codec: _Codec | str, optional: bool = False) -> Any:
    field: Any = (opt_prop_def if optional else prop_def)(kind)
    field.codec = codec
    return field


def data_def(kind: Any, *, optional: bool = False) -> Any:
    """A property that reads as the contents of its `Data` attribute."""
    return _field(kind, _Codec(lru_cache(1024)(kind), operator.attrgetter("data")), optional)


def text_def(*, optional: bool = False) -> Any:
    return data_def(StringAttr, optional=optional)


def integer_def(*, optional: bool = False) -> Any:
    codec = _Codec(lru_cache(1024)(lambda number: IntegerAttr(number, i64)), operator.attrgetter("value.data"))
    return _field(IntegerAttr, codec, optional)


def flag_def() -> bool:
    return _field(UnitAttr, _Codec(lambda flag: _UNIT if flag else None, lambda _: True, False), optional=True)


def index_def() -> Index:
    return _field(IndicesAttr, "index")


def indices_def() -> tuple[Index, ...]:
    return _field(IndicesAttr, "indices")


def definition(kind: OpClass) -> OpClass:
    """`irdl_op_definition`, with a read-only accessor that gives each property's Python value."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    codecs = {name: member.codec for name, member in members.items() if hasattr(member, "codec")}
    irdl_op_definition(kind)
    kind.CODECS = codecs
    kind._resolved_for = None
    kind._variables = () if kind.new_variables is Op.new_variables else None  # None until `bind`.
    described = kind.get_irdl_definition()
    for field, declared in (("_operands", described.operands), ("results", described.results)):
        single = itertools.takewhile(lambda each: not isinstance(each[1], VariadicDef), declared)
        for position, (name, _) in enumerate(single):
            setattr(kind, name, property(_value_reader(field, position)))
    kind.INDEX_PROPERTIES = tuple(name for name, codec in codecs.items() if isinstance(codec, str))
    for name, codec in codecs.items():
        setattr(kind, name, property(_reader(name, codec)))
    return kind


def _value_reader(field: str, position: int) -> Callable[[Op], SSAValue]:
    """xDSL's accessor finds the position anew at each read."""
    return lambda op: tuple.__getitem__(getattr(op, field), position)


def _reader(name: str, codec: _Codec | str) -> Callable[[Op], Any]:
    if codec == "indices":
        return lambda op: op._indices(name)
    if isinstance(codec, str):
        return lambda op: op._indices(name)[0]
    _, decode, default = codec
    return lambda op: default if (attribute := op.properties.get(name)) is None else decode(attribute)


class _Nominal(ABCMeta):
    """`isinstance` by inheritance alone. The passes ask it of every op, and `ABCMeta`'s is five times as slow."""

    __instancecheck__ = type.__instancecheck__


class Op(IRDLOperation, metaclass=_Nominal):
    CODECS: ClassVar[dict[str, _Codec | str]]
    INDEX_PROPERTIES: ClassVar[tuple[str, ...]]

    def _build(
        self,
        inputs: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        body: Block | None = None,
        /,
        **values: Any,
    ) -> None:
        """Initializes the op from the Python values of its properties. Its symbols follow from its indices."""
        properties: dict[str, Attribute] = {}
        indices: dict[str, tuple[Index, ...]] = {}
        found: set[Var] = set()
        for name, value in values.items():
            codec = self.CODECS[name]
            if isinstance(codec, str):
                indices[name] = group = (value,) if codec == "index" else tuple(value)
                for index in group:
                    found |= index.variables
            elif value is not None and (attribute := codec.encode(value)) is not None:
                properties[name] = attribute
        symbols = tuple(sorted([each for each in found if type(each) is not Lane], key=_SERIAL)) if found else ()
        for name, group in indices.items():
            properties[name] = unverified(IndicesAttr, Expressions(group, symbols)) if group else _NO_INDICES
        initialize(self, (*inputs, *map(_VALUE, symbols)), result_types, properties, body)
        self._resolved_for: Any = self._operands
        self._resolved: dict[str, Any] = indices

    def remade(
        self, inputs: Sequence[SSAValue], substitute: Callable[[Index], Index], body: Block | None = None
    ) -> Self:
        """A new op with all of this one's properties, these inputs and body, and each index substituted."""
        values = {name: getattr(self, name) for name in self.CODECS}
        for name in self.INDEX_PROPERTIES:
            old = values[name]
            values[name] = substitute(old) if isinstance(old, Index) else tuple(map(substitute, old))
        op = type(self).__new__(type(self))
        op._build(inputs, self.result_types, body, **values)
        op.location = self.location
        return op

    def update(self, **values: Any) -> None:
        """Replaces properties, other than indices, on this op alone."""
        for name, value in values.items():
            codec = self.CODECS[name]
            assert not isinstance(codec, str)
            if value is None or (attribute := codec.encode(value)) is None:
                self.properties.pop(name, None)
            else:
                self.properties[name] = attribute
        self._resolved_for = None

    def _cache(self) -> dict[str, Any]:
        """What is derived from the operands, for as long as they stay the same."""
        if self._resolved_for is not self._operands:
            self._resolved_for, self._resolved = self._operands, {}
        return self._resolved

    def _indices(self, name: str) -> tuple[Index, ...]:
        cache = self._cache()
        if name not in cache:
            attribute: Any = self.properties[name]
            variables = (variable_of(value) for value in self._operands if type(value.type) is IndexType)
            actual = {old: new.index for old, new in zip(attribute.data.symbols, variables) if old is not new}
            cache[name] = tuple(index.substitute(actual) for index in attribute.data.indices)
        return cache[name]

    @property
    def expressions(self) -> Iterator[Index]:
        """Every index that the op holds."""
        return (index for name in self.INDEX_PROPERTIES for index in self._indices(name))

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """The operands that are not symbols."""
        return tuple([value for value in self._operands if type(value.type) is not IndexType])

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def yielded(self) -> tuple[SSAValue, ...]:
        """What the body's `lw.yield` gives, if it ends in one."""
        last = self.body.last_op
        return tuple(last.operands) if last is not None and last.name == "lw.yield" else ()

    def new_variables(self) -> Sequence[Var]:
        """A variable, with its range, for each `index` value that the op defines."""
        return ()

    @property
    def variables(self) -> tuple[Var, ...]:
        if self._variables is None:
            _define_variables(self.get_toplevel_object())
        return self._variables or ()

    def bind(self, variables: Sequence[Var]) -> None:
        """A value keeps its variable when its block moves to another op, since the ops inside mention that one."""
        bound = [vars(each.value).setdefault("lw_variable", each) for each in variables]
        self._variables: tuple[Var, ...] | None = tuple(bound)

    def check(self, condition: object, reason: str) -> None:
        if not condition:
            raise VerifyException(reason)


class IndexedOp(Op):
    symbols = var_operand_def(IndexType)

    def verify_(self) -> None:
        for name in self.INDEX_PROPERTIES:
            attribute: Any = self.properties[name]
            self.check(len(attribute.data.symbols) <= len(self.symbols), f"its {name} mentions a symbol that it lacks")
            self.check(self.CODECS[name] != "index" or len(attribute.data.indices) == 1, f"its {name} is one index")
        lanes = {v.hi + 1 for index in self.expressions for v in index.variables if type(v) is Lane}
        if lanes - {types.lanes(self.lane_type)}:
            raise VerifyException(f"`lane` counts {max(lanes)} lanes here, and the type is {self.lane_type}")

    @property
    def lane_type(self) -> Attribute:
        """The vector whose lanes `lane` counts in the op's indices."""
        return types.INDEX


def _define_variables(root: Any) -> None:
    """In program order, so that a variable's serial is greater than those of the variables around it."""
    for op in root.walk():
        if isinstance(op, Op) and op._variables is None:
            op.bind(op.new_variables())


def variable_of(value: SSAValue) -> Var:
    """The variable that an `index` value stands for."""
    if "lw_variable" not in vars(value):
        definer = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
        if not isinstance(definer, Op) or all(variable.value is not value for variable in definer.variables):
            raise VerifyException("an index is made of sizes and loop variables")
    return vars(value)["lw_variable"]
