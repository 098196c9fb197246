"""Writes LLVM's text: values, functions with structured control flow, and the module around them."""

from __future__ import annotations

import itertools
import os
import re
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

Source = tuple[str, int]  # A file and a line in it.
_ADDRESS_SCALES = ("2", "4", "8")
_MANGLED = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


class LlvmValue(NamedTuple):
    """A register or a constant. `depth` counts the regions around its definition."""

    element: str
    lanes: int
    name: str
    depth: int = 0

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def __str__(self) -> str:
        element, lanes, name, _ = self
        return f"<{lanes} x {element}> {name}" if lanes else f"{element} {name}"


def type_text(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


@cache
def bits_of(element: str) -> int:
    return 64 if element.startswith("ptr") else int(_MANGLED.get(element, element)[1:])


def mangled(element: str, lanes: int) -> str:
    """The type as the name of an overloaded intrinsic spells it."""
    return f"v{lanes}" * bool(lanes) + _MANGLED.get(element, element)


def constant(element: str, number: int | float, lanes: int = 0) -> LlvmValue:
    text = _literal(element, number)
    return LlvmValue(element, lanes, f"splat ({element} {text})" if lanes else text)


def table(element: str, numbers: Sequence[int | float]) -> LlvmValue:
    return LlvmValue(element, len(numbers), f"<{', '.join(f'{element} {_literal(element, n)}' for n in numbers)}>")


def _literal(element: str, number: int | float) -> str:
    if element in ("float", "double"):
        exact = struct.unpack("f", struct.pack("f", number))[0] if element == "float" else number
        return f"0x{struct.pack('>d', exact).hex()}"
    half = 1 << bits_of(element) - 1
    return str((int(number) + half) % (2 * half) - half)


def symbol_for(name: str) -> str:
    """A symbol that shows a user's name, yet is plain text and cannot clash with the C library."""
    return "lw_" + re.sub(r"\W", "_", name, flags=re.ASCII)[:64]


def _quoted(text: str) -> str:
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in os.fsencode(text))
    return f'"{"".join(escaped)}"'


class Module:
    """Collects functions, declarations and, if `lines`, the metadata that maps instructions to source lines."""

    def __init__(self, triple: str, lines: bool = False) -> None:
        self.triple, self.lines = triple, lines
        self.globals: dict[str, str] = {}
        self.functions: list[str] = []
        self._metadata: dict[str, str] = {}
        self._unit = ""

    def metadata(self, text: str) -> str:
        return self._metadata.setdefault(text, f"!{len(self._metadata)}")

    def file(self, path: str) -> str:
        return self.metadata(f'!DIFile(filename: {_quoted(path)}, directory: "")')

    def subprogram(self, symbol: str) -> str:
        file, kind = self.file("<kernel>"), self.metadata("!DISubroutineType(types: !{})")
        self._unit = self.metadata(
            f"distinct !DICompileUnit(language: DW_LANG_Python, file: {file}, emissionKind: DebugDirectivesOnly)"
        )
        return self.metadata(
            f'distinct !DISubprogram(name: "{symbol}", file: {file}, type: {kind}, unit: {self._unit}, '
            "spFlags: DISPFlagDefinition)"
        )

    def text(self) -> str:
        named = []
        if self._unit:
            version = self.metadata('!{i32 2, !"Debug Info Version", i32 3}')
            named = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]
        numbered = (f"{number} = {text}" for text, number in self._metadata.items())
        header = f'target triple = "{self.triple}"\n'
        return "\n".join((header, *self.functions, *self.globals.values(), *named, *numbered, ""))


@dataclass
class _Region:
    """`label` names its last block, `floor` is the least depth to hoist to, and `keys` are shared while it is open."""

    label: str
    floor: int
    lines: list[str] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)
    inductions: dict[LlvmValue, tuple[LlvmValue, LlvmValue]] = field(default_factory=dict)  # Each one's start and step.


class Function:
    """A function being written. A region joins its parent's text only when it closes, so code can go before it."""

    def __init__(self, module: Module, symbol: str) -> None:
        self.module, self.symbol = module, symbol
        self._regions = [_Region("entry", 0)]
        self._allocas: list[str] = []
        self._known: dict[Hashable, LlvmValue] = {}
        self._numbers = itertools.count()
        self._subprogram = module.subprogram(symbol) if module.lines else ""
        self._debug = ""
        self.locate(None)

    @property
    def label(self) -> str:
        """The block being written."""
        return self._regions[-1].label

    def locate(self, source: Source | None) -> None:
        """Attributes the next instructions to a source line."""
        if self._subprogram:
            module, scope = self.module, self._subprogram
            if source:
                file = module.file(source[0])
                scope = module.metadata(f"!DILexicalBlockFile(scope: {scope}, file: {file}, discriminator: 0)")
            line = source[1] if source and 0 < source[1] < 2**31 else 0
            self._debug = ", !dbg " + module.metadata(f"!DILocation(line: {line}, scope: {scope})")

    def do(self, text: str) -> None:
        self._regions[-1].lines.append(f"  {text}{self._debug}")

    def emit(self, element: str, lanes: int, text: str, depth: int | None = None) -> LlvmValue:
        depth = len(self._regions) - 1 if depth is None else depth
        name = f"%v{next(self._numbers)}"
        self._regions[depth].lines.append(f"  {name} = {text}{self._debug}")
        return LlvmValue(element, lanes, name, depth)

    def hoisted(self, element: str, lanes: int, text: str, *operands: LlvmValue) -> LlvmValue:
        """An instruction that cannot trap, written once and outside every loop that its operands allow."""

        def make() -> LlvmValue:
            return self.emit(element, lanes, text, max([self._regions[-1].floor, *[each.depth for each in operands]]))

        return self.shared(text, make)

    def shared(self, key: Hashable, make: Callable[[], LlvmValue]) -> LlvmValue:
        """`make()`, or what it gave for `key` before, if that is still in scope."""
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = make()
            self._regions[value.depth].keys.append(key)
        return value

    def product(self, left: LlvmValue, right: LlvmValue) -> LlvmValue:
        """In an innermost loop, a multiple of the counter is a counter of its own: an add replaces the multiply."""
        inner, outer = (left, right) if left.depth >= right.depth else (right, left)
        inductions = self._regions[inner.depth].inductions
        if inner not in inductions or outer.depth == inner.depth or outer.name in _ADDRESS_SCALES:
            return self.hoisted(left.element, left.lanes, f"mul {left}, {right.name}", left, right)

        def induction() -> LlvmValue:
            value = inner._replace(name=f"%v{next(self._numbers)}")
            start, step = (self._product_before(inner.depth, part, outer) for part in inductions[inner])
            inductions[value] = start, step
            return value

        return self.shared((inner, outer), induction)

    def _product_before(self, depth: int, left: LlvmValue, right: LlvmValue) -> LlvmValue:
        if left.is_constant and right.is_constant:
            return constant(left.element, int(left.name) * int(right.name))
        return self.emit(left.element, 0, f"mul {left}, {right.name}", depth - 1)

    def call_text(self, result: str, callee: str, arguments: Sequence[LlvmValue]) -> str:
        """The text of a call, whose callee this declares."""
        if callee not in self.module.globals:
            self.module.globals[callee] = f"declare {result} @{callee}({', '.join(a.type for a in arguments)})"
        return f"call {result} @{callee}({', '.join(map(str, arguments))})"

    def alloca(self, size: int) -> LlvmValue:
        name = f"%stack{len(self._allocas)}"
        self._allocas.append(f"  {name} = alloca [{size} x i8], align 64")
        return LlvmValue("ptr", 0, name)

    def new_label(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def start_block(self, label: str) -> None:
        self._regions[-1].lines.append(f"{label}:")
        self._regions[-1].label = label

    @contextmanager
    def when(self, condition: LlvmValue, rare: bool = False) -> Iterator[None]:
        """What is written inside runs only if `condition` holds, and nothing is hoisted out of it."""
        then, after = self.new_label("then"), self.new_label("after")
        self._regions.append(_Region(then, len(self._regions), [f"{then}:"]))
        yield
        self.do(f"br label %{after}")
        lines = self._close().lines
        weights = ", !prof " + self.module.metadata('!{!"branch_weights", i32 1, i32 2000}') if rare else ""
        self.do(f"br {condition}, label %{then}, label %{after}{weights}")
        self._regions[-1].lines += lines
        self.start_block(after)

    def loop(
        self,
        start: LlvmValue,
        stop: LlvmValue,
        initial: Sequence[LlvmValue],
        body: Callable[[LlvmValue, list[LlvmValue]], Sequence[LlvmValue]],
        never_empty: bool = False,
        innermost: bool = False,
    ) -> list[LlvmValue]:
        """Counts from `start` up to `stop`. `body` maps the counter and the carried values to the next ones."""
        head, after, before, debug = self.new_label("loop"), self.new_label("done"), self.label, self._debug
        depth = len(self._regions)
        counter, *carried = (v._replace(name=f"%v{next(self._numbers)}", depth=depth) for v in (start, *initial))
        self._regions.append(region := _Region(head, self._regions[-1].floor))
        unit = {counter: (start, constant(counter.element, 1))}
        region.inductions.update(unit if innermost else {})
        final = body(counter, carried)
        self._debug = debug
        # A counter that only its multiples use need not be kept. A large step could wrap round to its end too soon.
        counters, text = unit | region.inductions, "\n".join((*region.lines, *map(str, final), ""))
        used = [value for value in counters if any(value.name + end in text for end in ", )\n")]
        small = (
            value for value in used if counters[value][1].is_constant and abs(int(counters[value][1].name)) < 2**16
        )
        tested = next(small, counter)
        following = {
            v: self.emit(v.element, 0, f"add {v}, {counters[v][1].name}") for v in dict.fromkeys((*used, tested))
        }
        end = stop if tested is counter else self._product_before(depth, stop, counters[tested][1])
        again = self.emit("i1", 0, f"icmp ne {following[tested]}, {end.name}")
        self.do(f"br {again}, label %{head}, label %{after}")
        self._close()

        def phi(first: LlvmValue, last: LlvmValue) -> str:
            return f"phi {first.type} [{first.name}, %{before}], [{last.name}, %{region.label}]"

        if never_empty:
            self.do(f"br label %{head}")
        else:
            self.do(f"br {self.emit('i1', 0, f'icmp slt {start}, {stop.name}')}, label %{head}, label %{after}")
        edges = [(value, counters[value][0], last) for value, last in following.items()]
        edges += zip(carried, initial, final, strict=True)
        phis = [f"  {value.name} = {phi(first, last)}" for value, first, last in edges]
        self._regions[-1].lines += [f"{head}:", *phis, *region.lines]
        self.start_block(after)
        if never_empty:
            return [value._replace(depth=depth - 1) for value in final]
        return [self.emit(first.element, first.lanes, phi(first, last)) for first, last in zip(initial, final)]

    def finish(self, header: str) -> None:
        """Adds the function to its module. `header` is what stands between `define` and the body."""
        debug = f" !dbg {self._subprogram}" if self._subprogram else ""
        lines = (f"define {header}{debug} {{", "entry:", *self._allocas, *self._regions[0].lines, "}\n")
        self.module.functions.append("\n".join(lines))

    def _close(self) -> _Region:
        region = self._regions.pop()
        for key in region.keys:
            self._known.pop(key, None)
        return region
