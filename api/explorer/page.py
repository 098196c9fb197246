"""Puts the page together. Whatever a user wrote is escaped here, or reaches the page's script as JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from html import escape
from importlib import resources
from pathlib import PurePath
from string import Template
from typing import Any

from lanewise.build import Build
from lanewise.explain.facts import CodeFacts
from lanewise.explain.report import Section, gpu_sections, sections
from lanewise.explorer.panes import Panes
from lanewise.explorer.source import Piece, pieces
from lanewise.explorer.tiling import figure

_MOST_FIGURES, _MOST_MNEMONICS = 3, 12
_LEGEND = (
    '<p class="legend"><span><i class="whole"></i>whole tile</span><span><i class="tail"></i>tail</span>'
    '<span><i class="masked"></i>lanes masked off</span></p>'
)


def page(build: Build) -> str:
    ir_text = None
    if build.function is None:  # The printed IR stands for the source, so the lines must be counted in it.
        ir_text = build.text()
        build = Build.of_text(ir_text, build.target.name, build.threads, build.variant.schedule)
    facts = None if build.target.is_gpu else CodeFacts(build)
    panes = Panes(build, facts)
    heading, *report = sections(facts) if facts else gpu_sections(build)
    source = [_source(piece, panes, facts) for piece in pieces(build.function, panes.lines, ir_text)]
    source[1:] = sorted(source[1:], key=lambda piece: -piece["share"])
    data = {"source": source, "stages": panes.stages, "llvm": panes.llvm, "assembly": panes.assembly}
    files = resources.files(__package__)
    text = Template((files / "page.html").read_text(encoding="utf-8")).substitute(
        title=escape(heading.title),
        verdict=_prose(" ".join(heading.sentences)),
        overview=_overview(report, facts),
        style=(files / "page.css").read_text(encoding="utf-8"),
        script=(files / "page.js").read_text(encoding="utf-8"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return text.encode(errors="backslashreplace").decode()


def framed(build: Build, title: str) -> str:
    """For a notebook, whose own styles and scripts must neither reach the page nor be reached by it."""
    style = "width: 100%; height: 680px; border: 1px solid #8884; border-radius: 6px"
    title, document = escape(title), escape(page(build))
    return f'<iframe sandbox="allow-scripts" title="{title}" style="{style}" srcdoc="{document}"></iframe>'


def _source(piece: Piece, panes: Panes, facts: CodeFacts | None) -> dict[str, Any]:
    """A row is [line number, text, its number in the panes or -1, its share of the instructions that run]."""
    rows: list[list[Any]] = []
    for number, text in zip(piece.numbers, piece.texts):
        line = piece.file, number
        share = facts.work_by_line[line] / max(facts.work, 1) if facts else 0
        rows.append([number, text, panes.lines.get(line, -1), round(share, 3)])
    return {"name": piece.name, "file": PurePath(piece.file).name, "rows": rows, "share": sum(row[3] for row in rows)}


def _overview(report: list[Section], facts: CodeFacts | None) -> str:
    """The advice comes first, and the lines' shares stand beside the source instead."""
    extras = {"Loops": _figures(facts), "Hot loop": _mnemonics(facts)} if facts else {}
    parts = []
    for section in sorted(report, key=lambda each: (each.title != "Try next") + (each.title == "Arguments")):
        if section.title == "Busiest lines":
            continue
        rows = "".join(f"<tr><th>{escape(code)}</th><td>{_prose(note)}</td></tr>" for code, note in section.table)
        if section.title == "Try next":
            words = "<ul>" + "".join(f"<li>{_prose(sentence)}</li>" for sentence in section.sentences) + "</ul>"
        else:
            words = "".join(f"<p>{_prose(sentence)}</p>" for sentence in section.sentences)
        table = f"<table>{rows}</table>" if rows else ""
        parts.append(
            f"<section><h2>{escape(section.title)}</h2>{table}{words}{extras.get(section.title, '')}</section>"
        )
    return "\n".join(parts)


def _figures(facts: CodeFacts) -> str:
    """That of the hot loop first."""
    hot = facts.hot_nest.vector if facts.hot_nest else None
    owners = [nest for nest in facts.nests if nest.iterations and any(axis is nest.vector for axis in nest.axes)]
    owners.sort(key=lambda nest: (nest.vector is not hot, -max(each.iterations for each in nest.walk())))
    return "".join(map(figure, owners[:_MOST_FIGURES])) + _LEGEND * bool(owners)


def _mnemonics(facts: CodeFacts) -> str:
    by_meaning: dict[str, Counter[str]] = {}
    for row in facts.hot.instructions:
        by_meaning.setdefault(row.meaning, Counter())[row.text.removeprefix("{vex} ").partition(" ")[0]] += 1
    rows = (
        f'<tr><td class="count">{counts.total()} ×</td><td>{escape(meaning)}</td>'
        f"<th>{escape(' '.join(name for name, _ in counts.most_common(3)))}</th></tr>"
        for meaning, counts in sorted(by_meaning.items(), key=lambda each: -each[1].total())[:_MOST_MNEMONICS]
    )
    return f"<table>{''.join(rows)}</table>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)).replace("the hot loop", "<mark>the hot loop</mark>")
