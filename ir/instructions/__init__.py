"""Single machine instructions as data. Passes ask for an `Effect`, and `find` gives the target's instruction."""

from lanewise.ir.instructions.dots import DOTS, WIDE
from lanewise.ir.instructions.table import CROSSING, INSTRUCTIONS, Effect, Instruction, find, has_instruction, names_of

__all__ = ["CROSSING", "DOTS", "INSTRUCTIONS", "WIDE", "Effect", "Instruction", "find", "has_instruction", "names_of"]
