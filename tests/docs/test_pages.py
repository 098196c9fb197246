"""Every code block of the manual runs, and its links, paths and lists match the project."""

import functools
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.numpy import protocols
from lanewise.ir.dialect import ops
from lanewise.passes import pipeline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
HEAVY = {"cli.md", "primitives.md", "pytorch.md", "tools.md", "tutorial.md"}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELLS = ("sh", "bash", "shell")


def blocks(page, *languages):
    """Each with the number of lines that stand before it."""
    text = page.read_text(encoding="utf-8")
    return [(text.count("\n", 0, found.start(2)), found[2]) for found in FENCE.finditer(text) if found[1] in languages]


def commands(page):
    """Installing, testing and benchmarking are CI's own steps."""
    lines = (line for _, block in blocks(page, *SHELLS) for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if re.match(r"(\.venv/bin/)?(python -m )?lanewise ", line)]


def run(command, folder):
    # `true` stands in for the browser.
    environment = os.environ | {"BROWSER": "true", "PYTHON": sys.executable}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def name_of(page):
    return page.name


def needs_pytorch(page):
    return any("import torch" in block for _, block in blocks(page, "python"))


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.heavy] * (page.name in HEAVY)) for page in PAGES if blocks(page, "python")],
    ids=name_of,
)
def test_python_blocks_run_in_order(page, tmp_path):
    if needs_pytorch(page) and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    lines = []
    for start, block in blocks(page, "python"):  # Each keeps its line numbers, so a failure points into the page.
        lines += [""] * (start - len(lines)) + block.splitlines()
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text("\n".join(lines), encoding="utf-8")
    run([sys.executable, "-W", "error::RuntimeWarning", script], tmp_path)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.heavy] * (page.name in HEAVY)) for page in PAGES if commands(page)],
    ids=name_of,
)
def test_commands_run_in_order(page, tmp_path, cache_dir):
    for _, block in blocks(page, "python"):
        if saved := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / saved[1]).write_text(block, encoding="utf-8")
    script = re.sub(r"(\.venv/bin/)?(python -m )?lanewise ", '"$PYTHON" -m lanewise ', "\n".join(commands(page)))
    assert run(["bash", "-e", "-o", "pipefail", "-c", script], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text(encoding="utf-8")), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def quoted(text):
    return set(re.findall(r"`([^`\n]+)`", FENCE.sub("", text)))


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_paths_and_names_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = [word for word in quoted(text) if re.fullmatch(r"[\w.]+/[\w./-]*", word)]
    assert not [path for path in paths if (ROOT / path.split("/")[0]).is_dir() and not (ROOT / path).exists()]
    known = {*lw.__all__, *(op.name.removeprefix("lw.") for op in ops.LW.operations)}
    assert not set(re.findall(r"\blw\.(\w+)", text)) - known


def test_every_pass_and_op_is_described():
    passes = pipeline.by_name().keys() - quoted(text_of("architecture.md") + text_of("gpu.md"))
    operations = {op.name for op in ops.LW.operations} - set(re.findall(r"lw\.\w+", text_of("ir.md")))
    assert not passes
    assert not operations


def test_the_list_of_numpy_functions_is_the_supported_one():
    section = text_of("dsl.md").partition("## Supported NumPy")[2].partition("\n## ")[0]
    found = (
        functools.reduce(lambda at, part: getattr(at, part, None), word.split("."), np) for word in quoted(section)
    )
    listed = {function for function in found if callable(function)}
    names = {function.__name__ for function in listed} | {"generic", "view"}  # Listed as casts and as `.view`.
    assert not {function.__name__ for function in protocols.FUNCTIONS} - names
    assert not {function for function in listed - protocols.FUNCTIONS.keys() if not isinstance(function, np.ufunc)}


def test_the_architecture_quotes_the_real_ir():
    page = ROOT / "docs" / "architecture.md"
    names = {}
    exec(blocks(page, "python")[0][1], names)
    for stage, (_, excerpt) in zip(names["stages"], blocks(page, "mlir"), strict=True):
        assert " ".join(excerpt.split()) in " ".join(names["compiled"].ir(after=stage).split())
