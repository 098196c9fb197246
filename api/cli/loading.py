"""Finds the kernel that a command names, and compiles it."""

from __future__ import annotations

import argparse
import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import lanewise as lw
from lanewise.cli.arguments import parse_arguments
from lanewise.cli.terminal import decoded, did_you_mean, read_text
from lanewise.ir.errors import Error, InvalidValue
from lanewise.passes.schedule.steps import Schedule


@dataclass(frozen=True)
class Job:
    """`kernel` is None for a file of IR."""

    kernel: lw.Kernel | None
    compiled: lw.Compiled
    args: list[Any]
    kwargs: dict[str, Any]


def load(options: argparse.Namespace, real: bool = False) -> Job:
    """With `real`, the arguments hold random data."""
    settings: dict[str, Any] = {"target": options.target, "threads": options.threads}
    settings["schedule"] = options.use_schedule and read_schedule(options.use_schedule)
    if options.kernel.lower().endswith(".mlir"):
        if options.dynamic or (options.arguments and not real):
            raise InvalidValue(f"{options.kernel} declares its own shapes, so it takes no arguments and no --dynamic")
        return Job(None, _from_ir(options.kernel, settings), *parse_arguments(options.arguments, real))
    settings["dynamic"] = True if options.dynamic == "all" else options.dynamic
    kernel = _find(options.kernel).options(**{name: value for name, value in settings.items() if value is not None})
    args, kwargs = parse_arguments(options.arguments, real)
    with _users_code():
        return Job(kernel, kernel.compile(*args, **kwargs), args, kwargs)


def read_schedule(path: str) -> Schedule:
    text = read_text(path)
    try:
        return Schedule.parse(text)
    except Error as error:
        raise InvalidValue(f"{path}: {error}") from None


def _from_ir(path: str, settings: dict[str, Any]) -> lw.Compiled:
    text = read_text(path)
    try:
        return lw.from_ir(text, **settings)
    except Error as error:
        raise InvalidValue(str(error).replace("<ir>", path)) from None


def _find(reference: str) -> lw.Kernel:
    path, colon, name = reference.rpartition(":")
    if not colon or not name.isidentifier():
        path, name = reference, ""
    if not name and reference.isidentifier():
        if reference not in lw.primitives.__all__:
            hint = did_you_mean(reference, lw.primitives.__all__) or "."
            raise InvalidValue(
                f"the library has no kernel {reference!r}{hint} `lanewise info` lists its kernels, "
                "and FILE.py:NAME names one of your own"
            )
        return getattr(lw.primitives, reference)
    module = _imported(path)
    kernels = {key: value for key, value in vars(module).items() if isinstance(value, lw.Kernel)}
    own = [key for key, value in kernels.items() if value.__module__ == module.__name__] or list(kernels)
    if name in kernels or (not name and len(own) == 1):
        return kernels[name or own[0]]
    if not kernels:
        raise InvalidValue(f"{path} defines no kernel; a kernel is a function under @lw.kernel")
    if not name:
        raise InvalidValue(f"{path} has several kernels; name one, as in {path}:{own[0]}. They are {', '.join(own)}")
    raise InvalidValue(f"{path} has no kernel {name!r}{did_you_mean(name, kernels) or '.'} It has {', '.join(own)}")


def _imported(path: str) -> ModuleType:
    """Runs the file as an import would, but leaves no bytecode beside it."""
    data = Path(path).read_bytes()
    # Python reads its own encodings from bytes. UTF-16 is not among them.
    source: bytes | str = decoded(data, path) if b"\0" in data else data
    if isinstance(source, str):
        linecache.cache[path] = (len(data), None, [f"{line}\n" for line in source.splitlines()], path)
    module = sys.modules["__kernels__"] = ModuleType("__kernels__")
    module.__file__ = path
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        position = "".join(f":{at}" for at in (getattr(error, "lineno", 0), getattr(error, "offset", 0)) if at)
        raise InvalidValue(f"{path}{position}: {error.args[0]}") from None
    with _users_code():
        exec(code, vars(module))
    return module


@contextlib.contextmanager
def _users_code() -> Iterator[None]:
    """What it prints stays out of the command's output, and what it raises becomes one message with its line."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [(frame, line) for frame, line in frames if frame.f_globals.get("__name__") == "__kernels__"]
        if not own or (isinstance(error, Error) and '  File "' in str(error)):
            raise
        frame, line = own[-1]
        raise InvalidValue(f"{frame.f_code.co_filename}:{line}: {type(error).__name__}: {error}") from None
