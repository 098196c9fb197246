"""The `lanewise` command. Each subcommand imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import lanewise
from lanewise.cli.terminal import did_you_mean, print_error
from lanewise.ir.errors import Error

_KERNEL_HELP = """\
kernels:
  softmax                   one of lanewise.primitives (`lanewise info` lists them)
  my.py:name, my.py         one in a file; the name may be left out if there is only one
  my.mlir                   traced or hand-written IR

arguments, in the kernel's order or as name=value (quote brackets in zsh):
  f32[64,1000]              an array of bool, i4..i64, u4..u64, f16, bf16, f32, f64, f8e4m3 or f8e5m2
  f32[1,96,55,55]:nhwc      its order in memory: nhwc, ba (transposed), or a blocked layout such as nChw16c
  i8[256,64,1,1]:const      a lw.constant
  w.npy:const               an array from a file; a layout may follow it too
  0.5  3  None  f32(0.5)    a Python scalar, an absent argument, a NumPy scalar
  size=7  op=max  dtype=u8  compile-time parameters

example:
  """


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage_error(self.prog, message)


def usage_error(command: str, message: str) -> NoReturn:
    print_error(f"{message} (see `{command} --help`)")
    raise SystemExit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status: 1 for bad input, 2 for bad usage."""
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (Error, MemoryError) as error:
        print_error(str(error) or "out of memory")
        return 1
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    return 0


def _run(argv: list[str]) -> None:
    parser, commands = _parsers()
    if not argv:
        return parser.print_help()
    if argv[0] == "opt":  # xDSL's driver parses its own arguments.
        return import_module("lanewise.cli.opt").run(argv[1:])
    if not argv[0].startswith("-") and argv[0] not in commands:
        parser.error(f"unknown command {argv[0]!r}{did_you_mean(argv[0], commands)}")
    # A kernel's arguments may follow the options, and may be negative numbers.
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if "arguments" not in options or re.match(r"--|-(?!inf$)[a-zA-Z]", word)]:
        command = commands.get(options.command, parser)
        command.error(f"unexpected {unknown[0]!r}{did_you_mean(unknown[0], command._option_string_actions)}")
    if rest:
        options.arguments += rest
    getattr(import_module(f"lanewise.cli.{options.module}"), options.command)(options)


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(prog="lanewise", description="See what lanewise makes of a kernel, and how fast it is.")
    parser.add_argument("--version", action="version", version=f"lanewise {lanewise.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, example: str | None = None) -> Parser:
        added = commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=example and _KERNEL_HELP + example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.set_defaults(module=module)
        if example:
            _add_kernel_options(added)
        return added

    show = command(
        "show", "show", "explain a kernel, or print its IR or assembly", "lanewise show softmax 'f32[64,1000]' --asm"
    )
    view = show.add_argument_group("what to print, instead of the explanation").add_mutually_exclusive_group()
    view.add_argument("--after", metavar="PASS", help="the IR after a pass")
    for name, summary in {
        "ir": "the IR as traced",
        "stages": "the passes, and what each does",
        "schedule": "the schedule, as Python",
        "llvm": "the LLVM IR",
        "asm": "the assembly, SPIR-V or PTX",
        "hot-loop": "the assembly of the hot loop, with what each instruction does",
    }.items():
        view.add_argument(f"--{name}", dest="view", action="store_const", const=name, help=summary)

    example = "lanewise explore lrn 'f32[1,90,55,55]:nChw16c' size=7 --open"
    explore = command("explore", "show", "write a page that links a kernel's source, IR and assembly", example)
    explore.add_argument("-o", "--output", metavar="FILE", help="where to write it (default: KERNEL.html)")
    explore.add_argument("--open", action="store_true", help="open it in the browser")

    example = "lanewise bench matmul 'f32[128,768]' 'f32[768,3072]:const' --tune 10"
    bench = command("bench", "bench", "time a kernel on random data, against this machine's limits", example)
    bench.add_argument("--tune", type=float, metavar="SECONDS", help="also search this long for a faster schedule")

    example = "lanewise export matmul 'f32[128,768]' w.npy:const --name dense -o build"
    export = command("export", "export", "write an object file and a header, for a C or C++ program", example)
    export.add_argument("-o", "--output", metavar="DIRECTORY", default=".", help="where to write them (default: .)")
    export.add_argument("--name", help="that of the function and its files (default: the kernel's)")

    command("opt", "opt", "run passes on IR from a file or standard input")
    command("info", "machine", "show the CPU, the targets, the devices and the library")
    cache = command("cache", "machine", "show or clear the disk cache")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser, commands.choices


def _add_kernel_options(parser: Parser) -> None:
    parser.add_argument("kernel", metavar="KERNEL")
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", default=[])
    parser.add_argument("-t", "--target", help="such as avx512, avx2 or opencl (default: this CPU's best)")
    parser.add_argument("--threads", type=int, metavar="N", help="the most threads to use (default: all cores)")
    parser.add_argument("--dynamic", metavar="AXES", help="make these extents run-time values: 'i j', or all")
    parser.add_argument("--use-schedule", metavar="FILE", help="a schedule as `show --schedule` prints it")
