import errno
import gc
import os
import pathlib
import shutil
import stat
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.cache import disk
from support.processes import run_python

pytestmark = pytest.mark.usefixtures("cache_dir")
KEY = disk.key_of("an entry")
X = np.arange(64, dtype=np.int8)
CALL = """
    import sys, numpy as np, lanewise as lw
    from lanewise.primitives import softmax
    assert np.allclose(softmax(np.zeros(4, np.float32)), 0.25)
    print(lw.cache_info().compiles, lw.cache_info().disk_hits, "xdsl" in sys.modules, "llvmlite.ir" in sys.modules)
"""


def test_importing_loads_no_compiler():
    script = "import sys, lanewise.primitives; print({'xdsl', 'llvmlite', 'rich'} & set(sys.modules))"
    assert run_python(script) == "set()"


def test_a_second_process_starts_without_the_compiler():
    assert run_python(CALL, env={"PYTHONHASHSEED": "1"}).startswith("1 0 True")
    assert run_python(CALL, env={"PYTHONHASHSEED": "2"}).startswith("0 1 False")


def test_whatever_changes_the_code_changes_the_key():
    def times(factor):
        return lw.kernel(lambda x: x * factor)

    def compile_all():
        times(3).compile(X)
        times(5).compile(X)
        times(3).compile(X[::2])
        times(3).compile(lw.constant(X))
        times(3).compile(lw.constant(X + 60))
        times(3).options(target="haswell").compile(X)
        times(3).options(target="nehalem").compile(X)
        times(3).options(schedule=[]).compile(X)
        gc.collect()
        return lw.cache_info()

    start, first, second = lw.cache_info(), compile_all(), compile_all()
    assert (first.compiles - start.compiles, second.compiles - first.compiles) == (8, 0)
    assert second.disk_hits - first.disk_hits == 8


def test_the_compilers_source_is_in_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(lw.passes, "__path__", [str(tmp_path)])
    fingerprints = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "unroll.py").write_text(text)
        fingerprints.add(disk.compiler_fingerprint.__wrapped__())
    assert len(fingerprints) == 2


def test_entries_are_private(cache_dir):
    disk.store(KEY, b"code")
    assert disk.load(KEY) == b"code"
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache_dir, *cache_dir.rglob("*")])


def link_to_a_copy(path):
    path.rename(path.with_name("copy"))
    path.symlink_to("copy")


FOREIGN = {
    "empty": lambda path: path.write_bytes(b""),
    "writable by others": lambda path: path.chmod(0o666),
    "a link": link_to_a_copy,
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "another key's": lambda path: (disk.store("f" * 64, b"code"), shutil.copy(disk._path("f" * 64), path)),
}


@pytest.mark.parametrize("spoil", FOREIGN.values(), ids=FOREIGN)
def test_a_foreign_entry_is_a_miss_and_is_replaced(spoil):
    disk.store(KEY, b"code")
    spoil(disk._path(KEY))
    assert disk.load(KEY) is None
    disk.store(KEY, b"new code")
    assert disk.load(KEY) == b"new code"


def test_another_users_entry_is_a_miss(monkeypatch):
    disk.store(KEY, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk.load(KEY) is None


def test_the_size_is_bounded_and_entries_in_use_stay(cache_dir, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "1")
    disk.store(KEY, b"in use")
    (cache_dir / KEY[0] / "notes.txt").write_text("not an entry")
    for number in range(400):
        disk.store(key := disk.key_of(number), bytes(10_000))
        os.utime(disk._path(key), (number, number))
    assert 2**19 < disk.usage()[1] <= 2**20
    assert disk.load(KEY) == b"in use"
    disk.clear()
    assert [path.name for path in cache_dir.glob("*/*")] == ["notes.txt"]


def test_a_size_of_zero_turns_it_off(cache_dir, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    disk.store(KEY, b"code")
    assert not cache_dir.exists()


@pytest.mark.parametrize("fault", ["unwritable", "full"])
def test_a_bad_disk_costs_one_warning(cache_dir, monkeypatch, fault):
    def run_out_of_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if fault == "full":
        monkeypatch.setattr(pathlib.Path, "replace", run_out_of_space)
    else:
        cache_dir.write_text("a file, since permissions do not stop root")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for factor in (11, 13):
            assert lw.kernel(lambda x, *, by: x * by + len(fault))(X, by=factor)[1] == factor + len(fault)
    assert ["cannot write to its cache" in str(warning.message) for warning in caught] == [True]
    assert disk.usage() == (0, 0)
