"""LLVM text to SPIR-V, in a process of its own.

LLVM's SPIR-V generator remembers block labels from one module to the next, so the second module of a process
can define an id twice. It also aborts on what it cannot select. A fresh process is safe from both.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import llvmlite

from lanewise.ir.errors import InvalidValue, Unavailable

# Level 0, as the device's compiler optimizes, and higher levels form instructions that some drivers lack.
_PROGRAM = """
import sys
sys.path.append(sys.argv[1])
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
module = llvm.parse_assembly(sys.stdin.read())
machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=0)
module.data_layout = str(machine.target_data)
module.verify()
code = machine.emit_assembly(module).encode() if sys.argv[2] == "text" else machine.emit_object(module)
sys.stdout.buffer.write(code)
"""


def spirv_of(text: str, *, as_text: bool) -> bytes:
    libraries = str(Path(llvmlite.__file__).parent.parent)
    command = [sys.executable, "-P", "-c", _PROGRAM, libraries, "text" if as_text else "binary"]
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    except (OSError, TypeError) as error:
        raise Unavailable(f"generating SPIR-V needs to start Python, and {sys.executable!r} failed: {error}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200] or f"status {done.returncode}"
        raise InvalidValue(f"LLVM cannot write this kernel as SPIR-V ({reason}); use another target")
    return done.stdout
