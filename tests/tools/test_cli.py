import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.arguments import parse_arguments
from lanewise.primitives import softmax

KERNELS = """\
import numpy as np
import lanewise as lw
from lanewise.primitives import relu

print("importing")

@lw.kernel
def doubled(x):
    return relu(x) * 2
"""
ROWS = lw.spec((4, 100), np.float32)
COMMAND = [sys.executable, "-m", "lanewise"]


def assert_refused(done, *parts, status=1):
    assert (done.status, done.out) == (status, "")
    assert done.err.count("lanewise: ") == 1 and "Traceback" not in done.err
    for part in parts:
        assert part in done.err


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("", lambda c: c.explain()),
        ("--ir", lambda c: c.ir()),
        ("--after mask-tails", lambda c: c.ir("mask-tails")),
        ("--schedule", lambda c: repr(c.schedule)),
        ("--llvm", lambda c: c.llvm()),
        ("--asm", lambda c: c.asm()),
    ],
)
def test_show_prints_what_the_api_gives(cli, option, expected):
    done = cli(f"show softmax {option} -t avx2 f32[4,100]")
    assert done == (0, expected(softmax.options(target="avx2").compile(ROWS)).rstrip("\n") + "\n", "")


@pytest.mark.parametrize(
    ("target", "mark"),
    [("avx512", "zmm"), ("sse4.1", "xmm"), ("aarch64", ".4s"), ("opencl", "OpFAdd"), ("cuda", ".entry")],
)
def test_show_reads_any_target(cli, target, mark):
    assert mark in cli(f"show reduce f32[64,100] axis=0 --target {target} --asm").out
    assert cli(f"show reduce f32[64,100] axis=0 --target {target}").out.startswith(f"reduce for {target}\n")


def test_stages_and_the_hot_loop(cli):
    stages = cli("show softmax f32[4,100] --stages").out.splitlines()
    assert tuple(line.split()[0] for line in stages) == softmax.compile(ROWS).stages
    assert all(len(line.split()) > 3 for line in stages)
    loop = cli("show peephole f32[1000] f32[1000] f32[1000] -t avx512 --hot-loop").out
    assert re.search(r"vfmadd\w+ zmm.*# multiply and add", loop) and "{k" not in loop and "ret" not in loop


def test_dynamic_and_threads(cli):
    text = cli("show softmax f32[4,100] --dynamic all --threads 3").out
    assert "masked tail" in text and "Up to 3" in text


@pytest.mark.parametrize("real", [False, True])
def test_the_short_form(real):
    words = (
        "f32[2,3,4,5]:nhwc bf16[1,20,2,2]:nChw16c:const uint8[] -1e-4 None f16(2) axis=0,2 op=max dtype=u8 flag=true"
    )
    (image, blocked, point, number, absent, half), named = parse_arguments(words.split(), real)
    assert image.shape == (2, 3, 4, 5) and (image if real else image._description).strides == (240, 4, 60, 12)
    assert blocked.dtype == ml_dtypes.bfloat16 and blocked._description.constant and blocked._description.blocks
    assert (point.shape, point.dtype, number, absent, type(half)) == ((), np.uint8, -1e-4, None, np.float16)
    assert named == {"axis": (0, 2), "op": "max", "dtype": np.uint8, "flag": True}


def test_negative_numbers_and_several_outputs(cli):
    done = cli("show lrn_training f32[1,8,2,2] -1e-4 --ir 2.0 out=bf16[1,8,2,2] out=f32[1,8,2,2]")
    assert done.status == 0 and "bfloat16[1, 8, 2, 2]" in done.out


@pytest.mark.parametrize(
    ("word", "column", "problem"),
    [
        ("f32[64,x]", 8, "expected a whole number"),
        ("f32[64,1000", 12, "expected ',' or ']'"),
        ("f32[-1]", 5, "expected a whole number"),
        ("f32[2.5]", 6, "expected ',' or ']'"),
        ("flaot32[3]", 1, "did you mean 'float32'"),
        ("x=f32[3]z", 9, "only :const"),
        ("f32[3,4]:nhwc", 10, "layout of 2 axes"),
        ("f32[1,2,3,4]:nChw0c", 14, "unknown layout"),
        ("f32(64,1000)", 5, "square brackets"),
        ("u8(300)", 4, "fits uint8"),
        ("64x1000", 1, "expected an array"),
        ("[64,1000]", 1, "expected an array"),
        ("axis=", 6, "expected an array"),
        (f"f32[{2**40},{2**40}]", 1, "too large"),
    ],
)
def test_a_malformed_argument_is_pointed_at(cli, word, column, problem):
    done = cli(f"show softmax '{word}'")
    assert_refused(done, f"argument 1, column {column}: ", problem)
    assert done.err.splitlines()[-2:] == [f"  {word}", " " * (column + 1) + "^"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("show sofmax f32[4]", 1, "did you mean 'softmax'"),
        ("show missing.py:f f32[4]", 1, "missing.py: No such file"),
        ("show missing.mlir", 1, "missing.mlir: No such file"),
        ("show . f32[4]", 1, "Is a directory"),
        ("show softmax", 1, "missing a required argument: 'x'"),
        ("show softmax f32[4] axis=0 axis=1", 1, "axis is given twice"),
        ("show softmax f32[4] --after vectorise", 1, "did you mean 'vectorize'"),
        ("show softmax f32[4] -t avx-512", 1, "did you mean 'avx512'"),
        ("show softmax f32[4] -t cuda --hot-loop", 1, "only for CPU targets"),
        ("show softmax f32[4] --threads 0", 1, "threads must be"),
        ("show softmax f32[4] --use-schedule missing.py", 1, "missing.py: No such file"),
        ("show matmul f32[4,5] f32[6,7]", 1, "_contractions.py"),
        ("explore softmax f32[4] -o nowhere/page.html", 1, "nowhere/page.html: No such file"),
        ("bench softmax f32[4] --tune -1", 1, "seconds must be"),
        (f"bench relu f32[{2**55}]", 1, "cannot allocate"),
        ("shwo softmax", 2, "did you mean 'show'"),
        ("show softmax f32[4] --lvm", 2, "did you mean '--llvm'"),
        ("show softmax f32[4] --ir --asm", 2, "not allowed with"),
        ("show", 2, "KERNEL"),
        ("info more", 2, "unexpected 'more'"),
        ("cache empty", 2, "'clear'"),
    ],
)
def test_bad_input_gets_one_message(cli, line, status, message):
    assert_refused(cli(line), message, status=status)


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_files_read_the_same_however_they_were_saved(cli, newline, encoding):
    name = f"kernels_{len(newline)}_{encoding}.py"
    Path(name).write_text(KERNELS, encoding, newline=newline)
    expected = lw.kernel(lambda x: lw.primitives.relu(x) * 2).compile(ROWS).ir().replace('"kernel"', '"doubled"')
    assert (
        cli(f"show {name} f32[4,100] --ir")
        == cli(f"show {name}:doubled f32[4,100] --ir")
        == (0, expected, "importing\n")
    )
    assert cli(f"explore {name} f32[4,100]").out == "Wrote doubled.html\n"
    assert '"    return relu(x) * 2"' in Path("doubled.html").read_text()

    Path("saved.mlir").write_text(expected, encoding, newline=newline)
    assert cli("show saved.mlir --ir") == cli("opt saved.mlir") == (0, expected, "")


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        (KERNELS, "k.py:dubled", "did you mean 'doubled'"),
        (KERNELS + "\n@lw.kernel\ndef other(x):\n    return x\n", "k.py", "as in k.py:doubled"),
        ("x = 1\n", "k.py", "defines no kernel"),
        ("def f(:\n", "k.py", "k.py:1:7: "),
        ("\nimport no_such_module\n", "k.py", "k.py:2: ModuleNotFoundError"),
        ("raise SystemExit\n", "k.py", "k.py:1: SystemExit"),
        (KERNELS.replace("* 2", "* two"), "k.py", "k.py:9: NameError"),
        (KERNELS.replace("relu(x)", "np.sort(x)"), "k.py", 'k.py", line 9'),
    ],
)
def test_a_faulty_file_is_named_with_its_line(cli, text, reference, message):
    Path("k.py").write_text(text)
    assert_refused(cli(f"show {reference} f32[4]"), message)


def test_a_file_may_import_its_neighbours(cli):
    Path("folder").mkdir()
    Path("folder/neighbour_of_k.py").write_text(KERNELS)
    Path("folder/k.py").write_text("from neighbour_of_k import doubled\n")
    assert cli("show folder/k.py f32[4]").out.startswith("doubled for")


def test_the_case_of_a_suffix_does_not_matter(cli):
    text = cli("show softmax f32[4,100] --ir").out
    Path("ROWS.MLIR").write_text(text)
    assert cli("show ROWS.MLIR --ir") == (0, text, "")


def test_files_that_are_not_what_they_should_be(cli):
    Path("bad.mlir").write_text('lw.kernel "k" version 1 {\n  %x = lw.argumnet float32[3]\n}\n')
    assert_refused(cli("show bad.mlir"), "bad.mlir:2:")
    assert_refused(cli("show bad.mlir f32[3]"), "declares its own shapes")
    Path("binary.mlir").write_bytes(b"\n\x80\x81")
    assert_refused(cli("show binary.mlir"), "binary.mlir:2: this is not UTF-8")
    Path("steps.py").write_text("[open('touched', 'w')]")
    assert_refused(cli("show softmax f32[4] --use-schedule steps.py"), "steps.py: ")
    assert not Path("touched").exists()


def test_bench_reports_both_limits(cli):
    done = cli("bench matmul f32[32,48] f32[48,40]:const --threads 1 --tune 0.1")
    assert re.match(r"matmul on \S+: [\d.]+ .?s a call, 1 thread\n", done.out)
    assert "copying as many bytes" in done.out and f"{32 * 48 * 40:,} float32 multiply-adds" in done.out
    assert re.search("^Tun(ed|ing)", done.out, re.MULTILINE)


def test_bench_takes_ir_and_updates_in_place(cli):
    Path("k.mlir").write_text(cli("show peephole f32[256] f32[256] f32[256] --ir").out)
    assert "(4.0 KB)" in cli("bench k.mlir f32[256] f32[256] f32[256]").out
    assert_refused(cli("bench k.mlir f32[256] f32[256] f32[255]"), "(255,)")


def test_info(cli):
    text = cli("info").out
    assert re.search(rf"{softmax.compile(ROWS).target.name} +runs here \(the default\)", text)
    assert all(name in text for name in (*lw.primitives.__all__, "Devices", "opencl", "cuda"))


def test_cache(cli, cache_dir):
    assert "holds 0 entries" in cli("cache").out
    lw.kernel(lambda x: x * 71.25).compile(ROWS)
    (cache_dir / "notes.txt").write_text("mine")
    assert f"{cache_dir} holds 1 entry" in cli("cache").out
    assert "Removed 1 entry" in cli("cache clear").out
    assert "holds 0 entries" in cli("cache show").out and (cache_dir / "notes.txt").exists()


@pytest.mark.parametrize("command", ["", "show", "explore", "bench", "opt", "info", "cache"])
def test_help(cli, command):
    done = cli(f"{command} --help")
    assert done.status == 0 and done.out.startswith(f"usage: lanewise {command}".strip())
    assert ("example:" in done.out) == (command in ("show", "explore", "bench", "opt"))


def test_a_terminal_gets_colour():
    reader, writer = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run([*COMMAND, "show", "relu", "f32[9]", "--ir"], stdout=writer, env=environment, check=True, timeout=60)
    os.close(writer)
    with open(reader, "rb", buffering=0) as terminal:
        assert b"\x1b[36m%x" in terminal.read(4096)


def test_a_reader_may_leave_early():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "cache"], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
