"""A module as text, and back."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.ops import kernel_of
from lanewise.ir.parsing import Reader
from lanewise.ir.parsing_tokens import Malformed
from lanewise.ir.printing import Writer
from lanewise.ir.verify import InvalidOp, verify


def to_text(module: ModuleOp, locations: bool = False) -> str:
    """With `locations`, each op ends in the source line that it came from."""
    writer = Writer(locations)
    writer.write(kernel_of(module))
    return "\n".join(writer.lines) + "\n"


def from_text(text: str, name: str = "<ir>") -> ModuleOp:
    """The verified module. `name` stands for the text in errors and in the locations of its ops."""
    if not isinstance(text, str):
        raise InvalidType(f"IR is given as a str, not a {type(text).__name__}")
    reader = Reader(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), name)
    try:
        module = ModuleOp([reader.whole()])
        verify(module)
    except Malformed as error:
        message, position = error.message, error.position
    except InvalidOp as error:
        message, position = error.reason, reader.positions[error.op]
    else:
        return module
    line, column = reader.line_and_column(position)
    raise InvalidValue(f"{name}:{line}:{column}: {message}")
