"""Reads the assembly that `Compiled.asm()` gives: x86 in Intel syntax, or Arm."""

import re


def instructions(assembly):
    """Each instruction, with single spaces and no comment."""
    return [line for line in _lines(assembly) if not line.endswith(":")]


def innermost_loops(assembly):
    """The instructions of each loop that holds no other, from a label to the last jump back to it."""
    lines = _lines(assembly)
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    ends = {}
    for number, line in enumerate(lines):
        destination = line.rpartition(" ")[2]
        if re.match(r"j|b\b|[ct]bn?z", line) and labels.get(destination, number) < number:
            ends[labels[destination]] = number
    return [
        [line for line in lines[start : end + 1] if not line.endswith(":")]
        for start, end in ends.items()
        if "ret" not in lines[start:end] and not any(start < inner and stop <= end for inner, stop in ends.items())
    ]


def hot_loop(assembly, pattern=r"[xyz]mm"):
    """The innermost loop with the most instructions that match `pattern`."""
    loops = innermost_loops(assembly)
    assert loops, "the assembly has no loop"
    return max(loops, key=lambda loop: count(loop, pattern))


def count(lines, pattern):
    """How many of these instructions, or of this assembly's, match `pattern`."""
    return sum(bool(re.search(pattern, line)) for line in (instructions(lines) if isinstance(lines, str) else lines))


def spills(lines):
    """The instructions that move vectors to or from the stack. rbp is left out, as it may hold an array."""
    return [line for line in lines if re.search(r"[xyz]mmword ptr \[rsp\b", line)]


def _lines(assembly):
    lines = (" ".join(re.split(r"#(?![-\d])|//|;", line)[0].split()) for line in assembly.splitlines())
    return [line for line in lines if line and (line.endswith(":") or not line.startswith("."))]
