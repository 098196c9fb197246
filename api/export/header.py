"""The C99 header, which also serves C++. Its comment is the function's manual."""

from __future__ import annotations

import inspect
import re
import reprlib
import textwrap
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from lanewise.build import Build
from lanewise.dsl.dtypes import NARROW_FLOATS
from lanewise.explain.words import counted, listed
from lanewise.export.constants import Data
from lanewise.export.platforms import platform_of
from lanewise.export.prototype import Parameter, Prototype
from lanewise.export.status import MEANINGS, Status, failures
from lanewise.ir.arrays import ITEMSIZE, NIBBLES
from lanewise.ir.index import Index
from lanewise.ir.signature import Array, Scalar, Size
from lanewise.ir.verify.safety import is_dense

_WIDTH = 110
_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}

_TEMPLATE = """\
{comment}

#ifndef LANEWISE_EXPORT_{name}_H
#define LANEWISE_EXPORT_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifndef LANEWISE_OK
{macros}

static inline const char *lanewise_message(int status) {{
    switch (status) {{
{cases}
    default: return "unknown status";
    }}
}}
#endif

#ifdef __cplusplus
extern "C"
#endif
{declaration}

#endif
"""


def header_of(prototype: Prototype, build: Build, data: Data) -> str:
    sections = [
        _wrapped(f"Exported from `{build.name}` by lanewise {version('lanewise')}."),
        ((build.function and inspect.getdoc(build.function)) or "").splitlines(),
        _requirements(prototype, build, data),
        _parameters(prototype),
        _overlap(prototype),
        _results(prototype, build),
    ]
    parameters = [f"{_declared(each)}{each.name}" for each in prototype.parameters] or ["void"]
    declaration = f"int {prototype.name}({', '.join(parameters)});"
    if len(declaration) > _WIDTH:
        declaration = f"int {prototype.name}(\n    " + ",\n    ".join(parameters) + ");"
    return _TEMPLATE.format(
        comment=_comment([line for section in sections if section for line in (*section, "")][:-1]),
        name=prototype.name,
        macros="\n".join(f"#define {status.macro} {status.value}" for status in Status),
        cases="\n".join(f'    case {status.macro}: return "{MEANINGS[status]}";' for status in Status),
        declaration=declaration,
    )


def _comment(lines: Iterable[str]) -> str:
    """No text can end it or draw a warning: not a delimiter, a trigraph, a control character or a line's end."""
    printable = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line.expandtabs()) for line in lines)
    apart = (re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in printable)
    return "\n".join(("/*", *(f" * {line}".rstrip() for line in apart), " */"))


def _wrapped(text: str, first: str = "", indent: int | None = None) -> list[str]:
    rest = " " * (len(first) if indent is None else indent)
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _requirements(prototype: Prototype, build: Build, data: Data) -> list[str]:
    target, request = build.target, build.variant.request
    features = f", with {listed(sorted(target.features))}" if target.features else ", with any processor"
    most = f"up to {build.threads}" if build.threads else "all of the process's CPUs, or LANEWISE_NUM_THREADS"
    rows = {
        "Link": f"{prototype.name}.o, with -pthread.",
        "CPU": f"{platform_of(target).description}{features} (the target {target.name}).",
        "Threads": f"Any number may call at once. A large call uses {most}.",
    }
    if request and request.static:
        rows["Fixed"] = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in request.static.items()) + "."
    if names := [slot.name for _, slot in prototype.interface.arrays() if slot.constant]:
        again = " What depends on a dynamic extent is packed in each call." * data.repacked
        rows["Inside"] = f"{listed(names)}, in {counted(len(data.block), 'byte')}.{again}"
    return [line for title, text in rows.items() for line in _wrapped(text, f"{title + ':':9}")]


def _declared(parameter: Parameter) -> str:
    slot = parameter.slot
    if isinstance(slot, Array):
        return f"{'const ' * (not slot.written)}{_c_type(slot.type.dtype)} *"
    return f"{_c_type(slot.dtype if isinstance(slot, Scalar) else 'int64')} "


def _c_type(dtype: str) -> str:
    """A type that C lacks is an unsigned integer that holds its bits."""
    holds_bits = dtype in NARROW_FLOATS or dtype in NIBBLES
    return _C_TYPES.get(dtype, f"uint{8 * ITEMSIZE[dtype]}_t" if holds_bits else f"{dtype}_t")


def _element(dtype: str) -> str:
    if dtype in NIBBLES:
        return f"{dtype} (the low bits of a byte)"
    return f"{dtype} (its bits)" if dtype in NARROW_FLOATS else dtype


def _parameters(prototype: Prototype) -> list[str]:
    width = min(max((len(each.name) for each in prototype.parameters), default=0), 24)
    lines = ["Strides are in bytes, and a pointer is that of the element whose indices are all zero."]
    for each in prototype.parameters:
        first, *rest = _description(each, prototype.interface.sources[each.number].kind != "argument")
        lines += _wrapped(first, f"  {each.name:{width}}  ", width + 4)
        lines += (line for text in rest for line in _wrapped(text, " " * (width + 4)))
    return lines if prototype.parameters else []


def _description(parameter: Parameter, is_result: bool) -> Iterator[str]:
    slot, alias = parameter.slot, f" ({parameter.label})" * (parameter.label != parameter.name)
    if isinstance(slot, Size):
        yield f"{'a stride' if slot.signed else 'an extent'}{alias}"
    elif isinstance(slot, Scalar):
        yield f"a scalar{alias}: {_element(slot.dtype)}"
    else:
        layout, role = slot.type, "a result" if is_result else "written in place" if slot.written else "an input"
        yield f"{role}{alias}: {_element(layout.dtype)} of shape {_tuple(layout.shape)}"
        yield f"strides {_tuple(layout.strides)}" + f", {layout.nbytes} bytes in all" * is_dense(layout)
        for block in layout.blocks:
            yield (
                f"axis {block.axis} is padded to whole blocks of {block.size}: its stride steps between blocks, "
                f"and the stride inside one is {block.stride}"
            )


def _tuple(indices: Iterable[Index]) -> str:
    return f"({', '.join(map(repr, indices))})"


def _overlap(prototype: Prototype) -> list[str]:
    interface = prototype.interface
    arrays = prototype.arrays()
    apart = [each.name for each, slot in arrays if slot.result or each.number in interface.written]
    free = [each.name for each, slot in arrays if slot.written and each.name not in apart]
    sentences = [f"No other array may share memory with {listed(apart)}."] if apart and len(arrays) > 1 else []
    sentences += (f"But {read.name} may be the very same elements as {to.name}." for to, read in prototype.in_place())
    sentences += [f"{listed(free)} may overlap the arguments in any way."] if free else []
    return _wrapped(" ".join(sentences))


def _results(prototype: Prototype, build: Build) -> list[str]:
    possible = {
        Status.UNSUPPORTED_CPU: bool(build.target.features),
        Status.BAD_THREAD_COUNT: not build.threads,
        Status.OUT_OF_MEMORY: True,
        Status.NULL_POINTER: bool(prototype.arrays()),
        Status.BAD_SIZE: any(isinstance(each.slot, Size) for each in prototype.parameters),
        Status.OVERLAP: any(slot.written for _, slot in prototype.arrays()),
    }
    causes: dict[Status, dict[str, None]] = {status: {} for status, can in possible.items() if can}
    for status, message in failures(prototype.interface).values():
        causes.setdefault(status, {})[message] = None
    lines = ["It returns LANEWISE_OK, which is 0, or one of these. lanewise_message(status) puts a status in words."]
    for status, messages in sorted(causes.items()):
        lines += _wrapped(MEANINGS[status], f"  {status.macro:30}")
        lines += (line for message in messages for line in _wrapped(message, " " * 32 + "- "))
    late = "a failed allocation, or a check of something that the kernel computes"
    return [*lines, "", *_wrapped(f"A call that fails has written nothing, unless the cause is {late}.")]
