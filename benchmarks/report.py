"""Turn the JSON of `python -m benchmarks --json FILE` into the tables and the chart of docs/benchmarks.md."""

from __future__ import annotations

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import suites
from benchmarks.harness import tables
from benchmarks.harness.tables import Row

BEGIN, END = "<!-- results -->", "<!-- end of results -->"
WORST_SHOWN = 10
COLOURS = ("#1f6fb4", "#e07b00")
Results = dict[str, dict[int, Row]]


def merge(records: Sequence[Row]) -> Results:
    """Results by suite and thread count. A later file replaces what it measured again."""
    found: Results = defaultdict(dict)
    for record in records:
        for result in record["results"]:
            found[result["suite"]][result["threads"]] = result
    return {suite.name: dict(sorted(found[suite.name].items())) for suite in suites.SUITES if suite.name in found}


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _first(runs: dict[int, Row]) -> Row:
    return next(iter(runs.values()))


def _summary_cell(result: Row | None) -> str:
    if result is None or not (ratios := tables.ratios(result)):
        return "" if result is None else "not run"
    text = f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"
    return text if tables.reached(result) else f"{text} **short**"


def _ratio_cell(row: Row | None) -> str:
    if row is None or "ratio" not in row:
        return "" if row is None else "failed" if "error" in row else "no peer"
    return f"{row['ratio']:.2f}" + (f" ({row['stalled']})" if "stalled" in row else "")


def _details(name: str, runs: dict[int, Row]) -> Iterator[str]:
    first = _first(runs)
    yield f"### {first['title']}"
    if "skipped" in first:
        yield f"Skipped: {first['skipped']}."
        return
    by_case = {count: {row["case"]: row for row in result["rows"]} for count, result in runs.items()}
    rows, shown = first["rows"], ""
    if suites.named(name)[0].worst_first:
        rows = sorted(
            rows, key=lambda row: min(cases.get(row["case"], {}).get("ratio", 0) for cases in by_case.values())
        )
        rows, shown = rows[:WORST_SHOWN], f" These are the worst {min(WORST_SHOWN, len(rows))} of {len(rows)} cases."
    yield f"`python -m benchmarks {name}`. Times are for {tables.threads(first['threads'])}.{shown}"
    columns: dict[str, Any] = {
        "Ours": lambda row: tables.duration(row["ours"]),
        "Share of the limit": tables.share,
        "Peers": lambda row: ", ".join(tables.peers(row)),
        "Also": lambda row: "; ".join(tables.facts(row)),
    }
    cells = {title: ["" if "error" in row else cell(row) for row in rows] for title, cell in columns.items()}
    ratios = {
        f"Ratio, {tables.threads(count)}": [_ratio_cell(cases.get(row["case"])) for row in rows]
        for count, cases in by_case.items()
    }
    cells = {"Case": [row["case"] for row in rows]} | ratios | {title: c for title, c in cells.items() if any(c)}
    yield _table(list(cells), list(zip(*cells.values())))


def markdown(records: Sequence[Row], chart_link: str) -> str:
    results = merge(records)
    versions = {name: number for record in records for name, number in record["versions"].items()}
    counts = sorted({count for runs in results.values() for count in runs})
    summary = [
        [_first(runs)["title"], *(_summary_cell(runs.get(count)) for count in counts), tables.reach(_first(runs))]
        for runs in results.values()
    ]
    parts = [
        f"Measured on {records[0]['cpu']} with {records[0]['cores']} cores; "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}.",
        f"![The ratio of every case, by suite]({chart_link})",
        "Each cell is the geometric mean of the ratios, with the least in brackets.",
        _table(["Suite", *map(tables.threads, counts), "Goal"], summary),
    ]
    return "\n\n".join(parts + [part for name, runs in results.items() for part in _details(name, runs)])


def chart(results: Results, path: Path) -> None:
    """A dot for each case and a bar for each mean, on a log scale."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lanewise", "font.size": 9})
    figure = Figure(figsize=(8.5, 1.1 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    counts = sorted({count for runs in results.values() for count in runs})
    for number, (count, colour) in enumerate(zip(dict.fromkeys([counts[0], counts[-1]]), COLOURS)):
        offset = (number - 0.5) * 0.36 if len(counts) > 1 else 0
        found = [(y + offset, tables.ratios(runs[count])) for y, runs in enumerate(results.values()) if count in runs]
        dots = [(ratio, y) for y, ratios in found for ratio in ratios]
        means = [(statistics.geometric_mean(ratios), y) for y, ratios in found if ratios]
        if dots:
            axes.scatter(*zip(*dots), s=12, color=colour, alpha=0.5, linewidths=0, label=tables.threads(count))
            axes.scatter(*zip(*means), s=90, color=colour, marker="|", linewidths=2.2)
    axes.axvline(1, color="#333333", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("The fastest peer's time over ours. Dots are cases, bars are means; right of 1× is a win.")
    axes.set_yticks(range(len(results)), [_first(runs)["title"] for runs in results.values()])
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", markerscale=2)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="later files replace the suites that they ran again")
    parser.add_argument("--page", type=Path, default=Path("docs/benchmarks.md"), help=f"gets the tables after {BEGIN}")
    options = parser.parse_args()
    try:
        records = [json.loads(path.read_text()) for path in options.files]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    picture = options.page.with_suffix(".svg")
    chart(merge(records), picture)
    text = options.page.read_text() if options.page.exists() else "# Benchmarks\n\n"
    before, _, rest = text.partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    options.page.write_text(f"{before}{BEGIN}\n\n{markdown(records, picture.name)}\n\n{END}{after}")
    print(f"Wrote {options.page} and {picture}.")


if __name__ == "__main__":
    main()
