"""Turns a build into its header and its object file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanewise.build import Build
from lanewise.export import constants, names, objects
from lanewise.export.header import header_of
from lanewise.export.prototype import Prototype
from lanewise.ir.errors import InvalidValue


def export(build: Build, directory: Path, name: str, given: Mapping[str, Any]) -> tuple[Path, Path]:
    """`given` has the value of each constant argument. Nothing is written unless all of it succeeds."""
    target = build.target
    if target.is_gpu:
        raise InvalidValue(
            f"only code for a CPU can be exported, and {build.name} was compiled for {target.name}; "
            "choose a CPU with options(target=)"
        )
    names.check_function_name(name)
    known = constants.Known.of(build, given)
    module = build.module(build.stages[-1])
    data = constants.embed(module, known)
    prototype = Prototype.of(name, build, known)
    header, code = header_of(prototype, build, data), objects.object_of(prototype, build, module, data)
    paths = directory / f"{name}.h", directory / f"{name}.o"
    directory.mkdir(parents=True, exist_ok=True)
    paths[0].write_text(header, encoding="utf-8")
    paths[1].write_bytes(code)
    return paths
