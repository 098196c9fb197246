"""Names, the header's text, the object's symbols and the command."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from lanewise.cli import main
from lanewise.export.names import identifiers
from lanewise.export.platforms import platform_of
from support.c_programs import C99, CPP, Program, build, run

X = np.arange(4, dtype=np.float32)


@lw.kernel
def negate(x):
    return -x


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["", "3d", "a-b", "../up", "é", "f\n", "f(void); int g"], "not a C identifier"),
        (["int", "class", "bool", "_Foo", "a__b", "size_t", "INT64_MAX", "LANEWISE_OK", "linux"], "is reserved"),
        (["main", "free", "tanh", "select", "pthread_atfork"], "in every C program"),
        (["x" * 300], "longer than"),
        ([3, b"f"], "is a str"),
    ],
)
def test_bad_names_are_refused(names, message, tmp_path):
    compiled = negate.compile(X)
    for name in names:
        with pytest.raises(lw.Error, match=message):
            compiled.export(tmp_path, name)
    assert not list(tmp_path.iterdir())


def test_parameters_get_different_identifiers():
    texts = ["x", "_x", 'x["0"]', "x[0]", "x_0_3", "int", "int_", "é", "0", "size_t", "lanewise_message", "INT8_MAX"]
    assert identifiers(texts) == [
        *("x", "x_1", "x_0", "x_0_3", "x_0_3_4", "int_", "int_6", "arg", "arg_0", "size_t_"),
        *("arg_lanewise_message", "INT8_MAX_"),
    ]


def test_a_users_text_stays_a_comment(tmp_path):
    text = "*/ #error /* \\\n#error *\\\n/ ??/\n\r#error \0 \u202e \ud800 {name} é **// \\ "

    def hostile(double, int_, keyed, *, note):
        lw.require(len(double) > 1, text)
        return {text: double + int_ + keyed[text]}

    hostile.__doc__, hostile.__name__ = text, text
    compiled = lw.kernel(hostile).options(dynamic=True).compile(X, X, {text: X}, note=text)
    header, _ = compiled.export(tmp_path, "lw_kernel")
    comment, _, rest = header.read_text(encoding="utf-8").partition("*/")
    assert comment.count("#error") > 5
    assert "#error" not in rest
    for compiler in (C99, CPP):
        y = np.zeros_like(X)
        assert Program(tmp_path, [("lw_kernel", X.copy(), X.copy(), X.copy(), y, 4)], compiler)() == [0]
        assert y.tolist() == [0, 3, 6, 9]


def test_the_header_documents_the_call(tmp_path):
    x = lw.spec((2, 20, 3, 3), np.float16, layout="nChw16c")
    kernel = lw.kernel(lambda x, scale, *, power: (x * scale) ** power).options(target="haswell", threads=3)
    header = kernel.compile(x, 0.5, power=2).export(tmp_path / "new" / "folder", "scaled")[0].read_text()
    text = " ".join(header.replace("\n *", " ").split())
    for part in (
        "x86-64 Linux, with avx, avx2, bmi",
        "up to 3.",
        "power=2",
        "x an input: float16 (its bits) of shape (2, 20, 3, 3) strides (576, 288, 96, 32), 1152 bytes in all",
        "axis 1 is padded to whole blocks of 16",
        "int scaled(const uint16_t *x, double scale, uint16_t *out);",
    ):
        assert part in text


def test_a_kernel_with_no_parameter(tmp_path):
    lw.kernel(lambda: None).compile().export(tmp_path, "nothing")
    assert run([build(tmp_path, "int main(void) { return nothing(); }", ["nothing"])], tmp_path) == ""


def test_four_bit_elements_are_bytes(tmp_path):
    codes, widened = np.arange(-8, 8).astype(ml_dtypes.int4), np.zeros(16, np.int8)
    lw.kernel(lambda codes: codes.astype(np.int8)).compile(codes).export(tmp_path, "widen")
    assert Program(tmp_path, [("widen", codes, widened)])() == [0]
    assert widened.tolist() == list(range(-8, 8))


def test_a_bad_constant_is_described_as_it_was_given(tmp_path):
    codes = np.zeros((3, 8), ml_dtypes.int4)
    compiled = lw.kernel(lambda w: w.astype(np.int8)).compile(lw.constant(codes))
    for value, message in ((codes[:2], r"'w' has the shape \(2, 8\).* \(3, 8\)"), ("text", "'w' is a str")):
        with pytest.raises(lw.Error, match=message):
            compiled.export(tmp_path, "widen", constants={"w": value})


def test_an_object_defines_only_its_function_and_the_shared_runtime(tmp_path):
    negate.compile(X).export(tmp_path)
    symbols = [line.split()[1:] for line in run(["nm", "-g", "--defined-only", "negate.o"], tmp_path).splitlines()]
    assert [(kind, name[:17]) for kind, name in symbols] == [("W", "lanewise_runtime_"), ("T", "negate")]


def test_every_cpu_target_can_be_checked_for():
    for name in (*targets.NAMES, *targets.CPU_NAMES):
        if not (target := targets.resolve(name)).is_gpu:
            assert bool(platform_of(target).settings["NEEDED"]) == bool(target.features)


def test_an_object_for_macos(tmp_path):
    code = lw.kernel(lambda x: x + X).options(target="apple-m1").compile(X).export(tmp_path, "add")[1].read_bytes()
    assert code.startswith(bytes.fromhex("cffaedfe"))
    assert all(part in code for part in (b"_sysctlbyname", b"hw.optional.arm.FEAT_DotProd", X.tobytes()))


@pytest.mark.parametrize("target", ["cuda", "opencl"])
def test_gpu_targets_are_refused(target, tmp_path):
    with pytest.raises(lw.Error, match=f"only code for a CPU can be exported.* {target}"):
        negate.options(target=target).compile(X).export(tmp_path)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    w = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.save("w.npy", w)
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "saved.mlir").write_text(lw.primitives.matmul.compile(X[None], lw.constant(w)).ir())
    assert main(["export", "matmul", "f32[1,4]", "w.npy:ba:const", "--name", "dense", "-o", "out"]) == 0
    assert main(["export", "saved.mlir", "b=w.npy", "-o", "out"]) == 0
    assert capsys.readouterr().out == "Wrote out/dense.h and out/dense.o\nWrote out/matmul.h and out/matmul.o\n"
    x, y = X.copy(), np.zeros((2, 3), np.float32)
    assert Program(tmp_path / "out", [("dense", x, y[0]), ("matmul", x, y[1])])() == [0, 0]
    assert y.tolist() == [(X @ w).tolist()] * 2
    for words, message in [
        (["matmul", "f32[1,4]", "f32[4,3]:const"], "give its values, as in w.npy:const"),
        (["saved.mlir"], "give its values, as in b=w.npy"),
        (["saved.mlir", "w.npy"], "give only its constants"),
        (["matmul", "f32[1,4]", "absent.npy:const"], "absent.npy: No such file"),
        (["matmul", "f32[1,4]", "objects.npy"], "not an array that np.save wrote"),
        (["matmul", "f32[1,4]", "w.npy:nhwc"], "not const or a layout of 2 axes"),
        (["matmul", "f32[1,4]", "w.npy", "-o", "w.npy"], "w.npy: File exists"),
    ]:
        assert main(["export", *words]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.heavy
def test_exporting_needs_no_other_program(tmp_path):
    command = [sys.executable, "-m", "lanewise", "export", "softmax", "f32[4,8]"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path), "LANEWISE_CACHE_MB": "0"}, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["softmax.h", "softmax.o"]
