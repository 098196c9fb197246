"""The benchmarks' own checks. Nothing here depends on a time."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import against, report, suites
from benchmarks.harness import measure, tables
from benchmarks.problem import Call
from benchmarks.problems import fused, streaming
from lanewise import primitives


def test_a_wrong_answer_is_never_timed():
    problem = fused.gelu((4, 50))
    (right,) = problem.calls
    problem.calls = [Call(primitives.gelu_tanh, *right.arguments, **right.keywords)]
    with pytest.raises(measure.WrongAnswer):
        measure.measure(problem, ["none"], rounds=1, quick=False)


def test_a_missing_peer_is_skipped(monkeypatch):
    monkeypatch.setitem(measure.runs.MODULES, "absent", "no_such_peer")
    monkeypatch.setattr(measure, "skipped", {})
    problem = streaming.peephole(100, np.float32)
    problem.peers = {"absent": pytest.fail, "numpy": problem.peers["numpy"]}
    assert list(measure.measure(problem, [], rounds=1, quick=False)["peers"]) == ["numpy"]
    assert "no_such_peer" in measure.skipped["absent"]


@pytest.mark.parametrize(
    "rows, reached",
    [
        ([{"ratio": 1.0}, {"ratio": 1.5}], True),
        ([{"ratio": 1.0}, {"ratio": 1.42}], False),
        ([{"ratio": 0.9}, {"ratio": 9.0}], False),
        ([{"ratio": 9.0}, {"error": "wrong"}], False),
    ],
)
def test_a_goal_needs_the_geometric_mean_the_least_and_no_failure(rows, reached):
    assert tables.reached({"rows": rows, "mean": 1.2, "least": 0.95}) == reached


def test_case_names_are_unique():
    for suite in suites.SUITES:
        assert len({case.name for case in suite.cases}) == len(suite.cases)


def test_the_command_writes_what_the_report_reads(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "copy", "--quick", "--match", "196x250 uint8", "--peers", "numpy"]
    subprocess.run([*command, "--json", tmp_path / "copy.json"], cwd=Path(report.__file__).parents[1], check=True)
    page = report.markdown([json.loads((tmp_path / "copy.json").read_text())], "chart.svg")
    assert "| 196x250 pitch 256 uint8 |" in page
    assert "of a copy | numpy" in page


def test_a_revision_runs_its_own_code_and_its_wrong_answer_is_never_timed(monkeypatch):
    def broken_copy(commit, folder):
        for name in ("api", "backend", "dsl", "examples", "ir", "passes", "primitives", "runtime"):
            shutil.copytree(against.ROOT / name, folder / name)
        shutil.copy(against.ROOT / "pyproject.toml", folder)
        with (folder / "primitives/__init__.py").open("a") as file:
            file.write("gelu = gelu_tanh\n")
        return folder

    monkeypatch.setattr(against, "commit_of", lambda revision: revision)
    monkeypatch.setattr(against, "check_out", broken_copy)
    (result,) = against.run("old", suites.named("fused"), [1], "gelu 4096x77|softmax 4096x77", quick=True)
    rows = {row["case"].split()[0]: row for row in result["rows"]}
    assert rows["gelu"]["error"].startswith("old: WrongAnswer")
    assert list(rows["softmax"]["peers"]) == ["old"]
