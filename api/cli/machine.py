"""`lanewise info` and `lanewise cache`."""

from __future__ import annotations

import argparse
import platform
import textwrap
from importlib.metadata import version

import llvmlite.binding as llvm

import lanewise as lw
from lanewise.backend import targets
from lanewise.cli.terminal import columns, print_text
from lanewise.explain.words import counted, size
from lanewise.ir.errors import Unavailable
from lanewise.runtime.cache import disk
from lanewise.runtime.gpu import devices
from lanewise.runtime.native.threads import default_threads


def info(options: argparse.Namespace) -> None:
    host, default = targets.host(), targets.resolve(None)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "xdsl", "llvmlite"))
    cpu = [
        ("model", f"{llvm.get_host_cpu_name()} ({platform.machine()})"),
        ("threads", str(default_threads())),
        ("caches", f"{size(host.l1)} and {size(host.l2)} for each core"),
        ("vectors", f"{host.registers} registers of {host.vector_bytes} bytes"),
        ("features", " ".join(sorted(host.features)) or "the baseline"),
    ]
    found = devices.available()
    states = [(name, _state(name, found) + " (the default)" * (name == default.name)) for name in targets.NAMES]
    absent = "  None. OpenCL needs PyOpenCL and a driver that takes SPIR-V; CUDA needs NVIDIA's driver."
    sections = {
        f"lanewise {lw.__version__}": f"  Python {platform.python_version()}, {libraries}",
        "CPU": columns(cpu),
        "Targets": columns(states),
        "Devices": columns(found.items()) or absent,
        "Library": textwrap.indent(textwrap.fill(" ".join(lw.primitives.__all__), 100), "  "),
    }
    print_text("\n\n".join(f"{title}\n{body}" for title, body in sections.items()))


def _state(name: str, found: dict[str, str]) -> str:
    target = targets.resolve(name)
    try:
        targets.check_runnable(target)
        runs = not target.is_gpu or any(device.startswith(name) for device in found)
    except Unavailable:
        runs = False
    return "runs here" if runs else "compiles only"


def cache(options: argparse.Namespace) -> None:
    entries, total = disk.usage()
    held = f"{counted(entries, 'entry')} ({size(total)})"
    if options.action == "clear":
        disk.clear()
        print_text(f"Removed {held} from {disk.directory()}", {})
    else:
        limit = f"the limit is {size(disk.limit())}" if disk.limit() else "LANEWISE_CACHE_MB=0 turns it off"
        print_text(f"{disk.directory()} holds {held}; {limit}", {})
