import platform
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.backend.llvm import compiler, linking
from lanewise.ir import errors
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import lane
from lanewise.ir.text import from_text
from lanewise.passes.pipeline import kernel_of
from support.low_level import declare, lowered

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="pretends to be another x86 CPU")


@pytest.fixture
def pretend(monkeypatch):
    """Gives the host the features of a named CPU."""

    def forget():
        targets.host.cache_clear()
        targets._named.cache_clear()

    def become(cpu, without=()):
        features = targets.resolve(cpu).features - set(without)
        monkeypatch.setattr(targets, "host_features", lambda: features)
        forget()

    yield become
    forget()


@on_x86
@pytest.mark.parametrize(
    ("cpu", "without", "best"),
    [
        ("znver4", (), "avx512"),
        ("znver4", ("avx512f",), "avx2"),
        ("skylake-avx512", ("avx512bw",), "avx2"),
        ("haswell", ("fma",), "sse4.1"),
        ("penryn", ("sse4.1",), "portable"),
    ],
)
def test_the_default_follows_the_feature_flags(pretend, cpu, without, best):
    pretend(cpu, without)
    assert targets.resolve(None).name == best
    targets.check_runnable(targets.host())


@on_x86
def test_dot_products_are_used_only_where_the_host_has_them(pretend):
    pretend("cascadelake")
    assert {"avx512vnni", "avx512bf16"} & targets.resolve("avx512").features == {"avx512vnni"}
    pretend("alderlake")
    assert "avxvnni" in targets.resolve("avx2").features
    assert "avx512vnni" not in targets.resolve("avx512").features


@on_x86
def test_a_target_that_the_host_lacks_cannot_run(pretend):
    pretend("haswell")
    with pytest.raises(errors.Unavailable, match=r"'avx512'.*lacks avx512bw.*'avx2'"):
        targets.check_runnable(targets.resolve("avx512"))
    with pytest.raises(errors.Unavailable, match="is not aarch64"):
        targets.check_runnable(targets.resolve("aarch64"))


def test_the_environment_chooses_the_default(monkeypatch):
    monkeypatch.setenv("LANEWISE_TARGET", "sse4.1")
    assert (targets.resolve(None).name, targets.resolve("avx2").name) == ("sse4.1", "avx2")
    monkeypatch.setenv("LANEWISE_TARGET", "sse")
    with pytest.raises(errors.InvalidValue, match="'sse' in LANEWISE_TARGET"):
        targets.resolve(None)


def test_an_unknown_target_is_refused_with_the_near_name():
    with pytest.raises(errors.InvalidValue, match="did you mean 'avx512'"):
        targets.resolve("AVX-512")
    with pytest.raises(errors.InvalidType, match="not int"):
        targets.resolve(512)


@pytest.mark.parametrize("cpu, hints", [("haswell", [True, True]), ("znver4", [False, True]), ("znver3", [False] * 2)])
def test_only_loops_that_gain_from_them_get_prefetch_hints(cpu, hints):
    kernels = (lw.kernel(function).options(target=cpu) for function in (lambda x: x.sum(1), lambda x: x + 1))
    assert ["prefetch" in each.compile(lw.spec((8192, 4096), np.float32)).asm() for each in kernels] == hints


@on_x86
def test_only_a_level_that_the_host_runs_takes_its_model_and_caches(pretend, monkeypatch):
    def on_host(cpu, l1, l2):
        monkeypatch.setattr(targets.llvm, "get_host_cpu_name", lambda: cpu)
        monkeypatch.setattr(targets, "cache_bytes", lambda: {1: l1 * 1024, 2: l2 * 1024})
        pretend(cpu)
        return {name: targets.resolve(name) for name in ("avx2", "avx512", "aarch64", *targets.CPU_NAMES)}

    small, large = on_host("znver3", 16, 128), on_host("icelake-server", 64, 4096)
    assert [name for name in small if small[name] != large[name]] == ["avx2", "avx512"]
    assert (small["avx2"].core, small["avx2"].l2) == ("zen3", 128 * 1024)
    assert (large["avx512"].core, large["avx512"].l2) == ("icelake", 4096 * 1024)
    assert replace(small["avx512"], name="x86-64-v4") == small["x86-64-v4"]


def test_later_stages_name_their_core_and_parse_back():
    text = (
        lw.kernel(lambda x: x + 1).options(target="icelake-server").compile(lw.spec((64,), np.float32)).ir("schedule")
    )
    assert kernel_of(from_text(text)).target == targets.resolve("icelake-server")
    with pytest.raises(lw.Error, match="no model of the core 'pentium'"):
        from_text(text.replace('core = "icelake"', 'core = "pentium"'))


@pytest.mark.parametrize("name", ["avx512", "avx2", "sse4.1", "aarch64", *targets.CPU_NAMES])
def test_every_target_compiles_here_at_its_full_width(name, capfd):
    target, b = targets.resolve(name), Builder()
    lanes = target.vector_bytes // 4
    x = declare(b, "x", "float32", lanes, written=True)
    value = b.load(x, lane(lanes).index * 4, types.vector(types.STORAGE["float32"], lanes))
    b.store(x, lane(lanes).index * 4, b.apply("mulf", value, value))
    code = codegen.generate(lowered(b, target), target)
    register = "v0.4s" if target.supports("aarch64") else {16: "xmm0", 32: "ymm0", 64: "zmm0"}[target.vector_bytes]
    (multiply,) = (line for line in code.assembly.splitlines() if "mul" in line)
    assert register in multiply and code.object
    assert not capfd.readouterr().err  # Where LLVM complains of a CPU or a feature that it does not know.


def test_bad_input_to_llvm_is_an_error():
    host = targets.host()
    with pytest.raises(errors.InvalidValue, match="cannot read"):
        compiler.compile_llvm("nonsense", host)
    with pytest.raises(errors.InvalidValue, match="rejects"):
        compiler.compile_llvm("define i32 @f() {\n%a = add i32 %a, 1\nret i32 %a\n}", host)
    calling = "declare void @lw_missing()\ndefine void @f() {\ncall void @lw_missing()\nret void\n}"
    with pytest.raises(errors.InvalidValue, match="cannot load"):
        linking.link(compiler.compile_llvm(calling, host), ["f"])
