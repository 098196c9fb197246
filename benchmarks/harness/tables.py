"""Results as text."""

from __future__ import annotations

import statistics
from collections import Counter
from typing import Any

Row = dict[str, Any]
OURS = "lanewise"
LIMITS = {"copy": "a copy", "float32": "FMA peak", "bfloat16": "bf16 peak", "int8": "int8 peak"}


def row(times: dict[str, list[float]], notes: dict[str, str]) -> Row:
    """From each contestant's seconds, round by round."""
    seconds = {name: statistics.median(rounds) for name, rounds in times.items()}
    found = {"ours": seconds.pop(OURS), "peers": seconds, "notes": notes}
    if seconds:
        fastest = min(seconds, key=seconds.__getitem__)
        by_round = [theirs / ours for theirs, ours in zip(times[fastest], times[OURS])]
        found |= {"fastest": fastest, "ratio": statistics.median(by_round)}
    return found


def duration(seconds: float) -> str:
    unit, scale = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= pair[1])
    value = seconds / (scale or 1e-9)
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def share(row: Row) -> str:
    return f"{row['share']:.0%} of {LIMITS[row['limit']]}" if "share" in row else ""


def peers(row: Row) -> list[str]:
    """Each peer's time and remarks, the fastest first."""
    notes = {name: f" ({note})" for name, note in row["notes"].items()}
    ranked = sorted(row["peers"].items(), key=lambda item: item[1])
    timed = [f"{name} {duration(seconds)}{notes.pop(name, '')}" for name, seconds in ranked]
    return timed + [name + note for name, note in notes.items()]


def facts(row: Row) -> list[str]:
    return [f"{name}: {value}" for name, value in row["facts"].items()]


def line(row: Row, width: int) -> str:
    if "error" in row:
        return f"  {row['case']:<{width}}  FAILED  {row['error']}"
    ratio = f"{row['ratio']:.2f}" if "ratio" in row else "-"
    details = "; ".join([", ".join(peers(row)) or "no peer", *facts(row)])
    return f"  {row['case']:<{width}}  {ratio:>6}  {duration(row['ours']):>8}  {share(row):>17}  {details}"


def ratios(result: Row) -> list[float]:
    return [row["ratio"] for row in result["rows"] if "ratio" in row]


def reach(result: Row) -> str:
    wanted = {"mean": result["mean"], "none under": result["least"]}
    return ", ".join(f"{name} {round(value, 2):g}" for name, value in wanted.items() if value) or "none set"


def reached(result: Row) -> bool:
    found = ratios(result)
    complete = (
        bool(found) and len(found) == len(result["rows"]) and not any(row.get("missed") for row in result["rows"])
    )
    return (
        complete and statistics.geometric_mean(found) >= (result["mean"] or 0) and min(found) >= (result["least"] or 0)
    )


def verdict(result: Row) -> str:
    if "skipped" in result:
        return f"skipped: {result['skipped']}"
    found, failures = ratios(result), sum("error" in row for row in result["rows"])
    parts = [f"mean {statistics.geometric_mean(found):.2f}", f"least {min(found):.2f}"] if found else ["no ratio"]
    if under := sum(ratio < (result["least"] or 0) for ratio in found):
        parts.append(f"{under} of {len(found)} under")
    missed = Counter(row["missed"] for row in result["rows"] if row.get("missed"))
    parts += (f"{count} over in {what}" for what, count in missed.items())
    if failures:
        parts.append(f"{failures} FAILED")
    outcome = "reached" if reached(result) else "not reached" if found or failures else "no peer"
    return f"{', '.join(parts)}; reach: {reach(result)}; {outcome}"
