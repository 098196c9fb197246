"""Calls exported functions: from a C or C++ program of its own, or from a shared library in this process."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import lanewise as lw

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
C99, CPP = ["cc", "-std=c99"], ["c++", "-std=c++11", "-x", "c++"]
ARM = ["aarch64-linux-gnu-gcc", "-std=c99", "-static"]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def run(command, folder, **options):
    require(command[0])
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def build(folder, source, names, compiler=C99, flags=()):
    """Links a program with the exports of these names, and with no library but libc and pthreads."""
    (folder / "main.c").write_text("".join(f'#include "{name}.h"\n' for name in names) + source)
    objects = [f"{name}.o" for name in names]
    run([*compiler, *STRICT, "main.c", "-x", "none", *objects, "-pthread", *flags, "-o", "main"], folder)
    return str(folder / "main")


def storage(array):
    return array.data if isinstance(array, lw.Blocked) else array


def _owner(array):
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


def _c_type(dtype):
    plain = {"float32": "float", "float64": "double", "bool": "bool"}
    return plain.get(dtype.name, f"{dtype.name}_t" if dtype.kind in "iu" else f"uint{8 * dtype.itemsize}_t")


class Program:
    """Makes each (name, *arguments) call in turn. The arrays' memory goes to it in a file, and comes back."""

    def __init__(self, folder, calls, compiler=C99):
        self._folder, self._blocks, self._size = folder, {}, 0
        lines = [f'printf("%d\\n", {name}({", ".join(map(self._text, rest))}));' for name, *rest in calls]
        source = f"""
            #include <stdio.h>
            static unsigned char memory[{self._size + 1}];
            int main(void) {{
                FILE *file = fopen("memory", "r+b");
                size_t size = fread(memory, 1, sizeof memory, file);
                {" ".join(lines)}
                rewind(file);
                return fwrite(memory, 1, size, file) != size || fclose(file);
            }}
        """
        self._path = build(folder, source, dict.fromkeys(name for name, *_ in calls), compiler)

    def _text(self, value):
        if not isinstance(array := storage(value), np.ndarray):
            return repr(value) if isinstance(value, float) else str(int(value))
        owner = _owner(array)
        if id(owner) not in self._blocks:
            self._blocks[id(owner)] = self._size, owner.ravel("K").view(np.uint8)
            self._size += owner.nbytes + -owner.nbytes % 16
        return (
            f"({_c_type(array.dtype)} *)(memory + {self._blocks[id(owner)][0] + array.ctypes.data - owner.ctypes.data})"
        )

    def __call__(self, *emulator):
        """Returns the statuses."""
        memory = np.zeros(self._size, np.uint8)
        for start, block in self._blocks.values():
            memory[start : start + block.size] = block
        memory.tofile(self._folder / "memory")
        statuses = run([*emulator, self._path], self._folder)
        memory = np.fromfile(self._folder / "memory", np.uint8)
        for start, block in self._blocks.values():
            block[...] = memory[start : start + block.size]
        return list(map(int, statuses.split()))


def _argument(value):
    value = storage(value)
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value or 0)


def loaded(compiled, folder, name="exported", **options):
    """The export as a function of arrays, floats and integers, which gives the name of its status."""
    header, code = compiled.export(folder, name, **options)
    run(["cc", "-shared", code.name, "-pthread", "-Wl,-z,defs", "-o", f"{name}.so"], folder)
    function = getattr(ctypes.CDLL(folder / f"{name}.so"), name)
    macros = (line.split() for line in header.read_text().splitlines() if line.startswith("#define LANEWISE_"))
    statuses = {int(words[2]): words[1].removeprefix("LANEWISE_") for words in macros if len(words) == 3}
    return lambda *arguments: statuses[function(*map(_argument, arguments))]


def assert_same_bits(actual, expected):
    actual, expected = map(np.asarray, (storage(actual), storage(expected)))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))
