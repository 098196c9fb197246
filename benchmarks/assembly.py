"""Saves the assembly of the suites' kernels for each target, so that `diff -r` shows what a change did to them."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from benchmarks import suites

SUITES = "peephole copy reduce fused lrn-other lrn-forward lrn-training int8-vnni int8-avx2-63 matmul conv"
TARGETS = "znver3 skylake-avx512 icelake-server znver5 nehalem aarch64 cuda"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.assembly", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES.split(), metavar="suite")
    parser.add_argument("--targets", nargs="+", default=TARGETS.split(), metavar="TARGET")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with these words")
    options = parser.parse_args()

    for suite in (suite for name in options.suites for suite in suites.named(name)):
        for case in suites.matching(suite, options.match):
            calls = case.build().calls
            for target in options.targets:
                texts = []
                for call in calls:
                    compiled = call.kernel.options(target=target).compile(*call.arguments, **call.keywords)
                    texts += [repr(compiled.schedule), compiled.asm()]
                path = options.folder / target / (re.sub(r"\W+", "-", f"{suite.name} {case.name}") + ".s")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("\n".join(texts))


if __name__ == "__main__":
    main()
