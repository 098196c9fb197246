import subprocess
import sys
from pathlib import Path

import pytest
from xdsl.context import Context

from lanewise.backend import targets
from lanewise.ir.dialect import ops
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify
from lanewise.passes.memory.lower_accesses import LowerAccesses
from lanewise.passes.memory.partial_accesses import PartialAccesses


@pytest.mark.parametrize(
    ("lowering", "target", "prefixes"),
    [
        (LowerAccesses, "avx512", "CHECK,AVX512"),
        (LowerAccesses, "sse4.1", "CHECK,SSE"),
        (PartialAccesses, "avx2", "CHECK,AVX2"),
        (PartialAccesses, "sse4.1", "CHECK,SSE"),
        (PartialAccesses, "avx512", "AVX512"),
    ],
)
def test_filecheck(lowering, target, prefixes):
    path = Path(__file__).parent / "filecheck" / f"{lowering.name.replace('-', '_')}.mlir"
    module = from_text(path.read_text(), path.name)
    ops.kernel_of(module).update(target=targets.resolve(target))
    lowering().apply(Context(), module)
    verify(module)
    text = to_text(module)
    assert to_text(from_text(text, "printed")) == text
    command = [sys.executable, "-m", "filecheck", f"--check-prefixes={prefixes}", path]
    checked = subprocess.run(command, input=text, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr + text
