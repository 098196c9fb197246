"""`lanewise show` and `lanewise explore`."""

from __future__ import annotations

import argparse
import re
import webbrowser
from pathlib import Path

from lanewise.cli.loading import load
from lanewise.cli.terminal import CODE, columns, print_text
from lanewise.explain.report import hot_loop_text
from lanewise.explain.words import summary_of_pass


def show(options: argparse.Namespace) -> None:
    compiled = load(options).compiled
    if options.after is not None:
        print_text(compiled.ir(None if options.after == "traced" else options.after), CODE)
    elif options.view is None:
        print_text(compiled.explain())
    elif options.view == "stages":
        print_text(columns(((name, summary_of_pass(name)) for name in compiled.stages), ""), {r"(?m:^\S+)": "bold"})
    elif options.view == "schedule":
        print_text(repr(compiled.schedule), CODE)
    elif options.view == "hot-loop":
        print_text(hot_loop_text(compiled.build), CODE)
    else:
        print_text(getattr(compiled, options.view)(), CODE)


def explore(options: argparse.Namespace) -> None:
    compiled = load(options).compiled
    # Hand-written IR may be named anything, such as a path.
    path = Path(options.output or re.sub(r"\W", "_", compiled.name)[:64] + ".html")
    compiled.save_html(path)
    print_text(f"Wrote {path}", {})
    if options.open:
        webbrowser.open(path.resolve().as_uri())
