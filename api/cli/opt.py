"""`lanewise opt`: xDSL's driver, with this dialect's reader, passes, verifier and printer."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from lanewise.cli import usage_error
from lanewise.cli.loading import read_schedule
from lanewise.cli.terminal import CODE, columns, decoded, did_you_mean, print_text
from lanewise.explain.words import summary_of_pass
from lanewise.ir.dialect.ops import KernelOp, context, kernel_of
from lanewise.ir.errors import Error, InvalidValue
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify
from lanewise.passes import pipeline
from lanewise.passes.placement.place import Place
from lanewise.passes.schedule.apply_schedule import ApplySchedule
from lanewise.runtime.cache.variants import resolve_target

_EXAMPLE = "lanewise show softmax 'f32[64,1000]' --after block | lanewise opt -p mask-tails,vectorize"


def run(arguments: list[str]) -> None:
    _Driver("Run passes on IR. With none, check the IR and print it back.", arguments).run()


class _Driver(xDSLOptMain):
    def register_all_dialects(self) -> None:
        self.ctx = context()

    def register_all_frontends(self) -> None:
        self.available_frontends["mlir"] = self._read

    def register_all_passes(self) -> None:
        for name in pipeline.by_name():
            self.register_pass(name, partial(pipeline.by_name().__getitem__, name))

    def register_all_targets(self) -> None:
        self.available_targets["mlir"] = self._write

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        arg_parser.prog, arg_parser.formatter_class = "lanewise opt", argparse.RawDescriptionHelpFormatter
        passes = columns((name, summary_of_pass(name)) for name in pipeline.by_name()).replace("%", "%%")
        arg_parser.epilog = f"passes:\n{passes}\n\nexample:\n  {_EXAMPLE}"
        arg_parser.error = partial(usage_error, arg_parser.prog)  # type: ignore[method-assign]
        add, choose = arg_parser.add_argument, arg_parser.add_mutually_exclusive_group().add_argument
        add("input_file", nargs="?", metavar="FILE", help="the IR (default: standard input)")
        choose("-p", "--passes", default="", help="names, separated by commas")
        choose("--until", metavar="PASS", help="the pipeline, from the IR's stage to this pass")
        choose("--all", action="store_true", help="the rest of the pipeline")
        add("-t", "--target", dest="processor", metavar="TARGET", help="default: the IR's own, or this CPU's best")
        add("--use-schedule", metavar="FILE", help="the steps for the pass `schedule`")
        add("-o", "--output", metavar="FILE", help="default: standard output")
        add("--print-between-passes", action="store_true", help="print the IR after each pass")
        add("--print-debuginfo", action="store_true", help="print each operation's source line")
        # What xDSL's driver reads, and this command does not offer.
        unused = "allow_unregistered_dialect disable_verify syntax_highlight split_input_file shrink"
        unused += " parsing_diagnostics verify_diagnostics"
        arg_parser.set_defaults(target="mlir", frontend=None, output_file=None, **dict.fromkeys(unused.split(), False))

    def setup_pipeline(self) -> None:
        try:
            names = [spec.name for spec in parse_pipeline(self.args.passes)]
        except ArgSpecParseError as error:
            *_, caret, reason = str(error).rstrip().splitlines()
            raise InvalidValue(f"--passes, column {caret.find('^') + 1}: {reason.strip()}") from None
        for name in filter(None, [*names, self.args.until]):
            if name not in self.available_passes:
                hint = did_you_mean(name, self.available_passes) or "."
                raise InvalidValue(f"unknown pass {name!r}{hint} `lanewise opt --help` lists the passes")
        try:
            self.pipeline = PassPipeline.parse_spec(self.available_passes, self.args.passes)
        except (TypeError, ValueError) as error:
            raise InvalidValue(f"--passes: {error}") from None

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        if self.args.input_file == "-":
            self.args.input_file = None
        if self.args.input_file is None and sys.stdin.isatty():
            usage_error("lanewise opt", "name a file of IR, or pipe one in")
        return super().get_input_stream()[0], "mlir"

    def apply_passes(self, prog: ModuleOp) -> None:
        passes, kernel = list(self.pipeline.passes), kernel_of(prog)
        if self.args.processor or (not kernel.target and (passes or self.args.until or self.args.all)):
            kernel.update(target=resolve_target(self.args.processor))
        if self.args.until or self.args.all:
            passes = self._remaining(kernel)
        if self.args.use_schedule:
            if not any(isinstance(each, Place | ApplySchedule) for each in passes):
                raise InvalidValue("--use-schedule needs `schedule` among the passes that run")
            steps = repr(read_schedule(self.args.use_schedule))
            passes = [
                replace(each, steps=steps) if isinstance(each, Place | ApplySchedule) else each for each in passes
            ]
        for each in passes:
            self._apply(each, prog)
            if self.args.print_between_passes and each is not passes[-1]:
                print_text(f"// after {each.name}\n{to_text(prog, self.args.print_debuginfo)}// -----", CODE)

    def _remaining(self, kernel: KernelOp) -> list[ModulePass]:
        names = ["traced", *pipeline.stages(kernel.target)]
        stage, last = kernel.stage, self.args.until or names[-1]
        if missing := [name for name in (stage, last) if name not in names]:
            raise InvalidValue(f"the pipeline for {kernel.target.name} has no stage {missing[0]!r}")
        if names.index(stage) > names.index(last):
            raise InvalidValue(f"the IR is at the stage {stage!r}, which comes after {last!r}")
        return [pipeline.by_name()[name]() for name in names[names.index(stage) + 1 : names.index(last) + 1]]

    def _apply(self, rewrite: ModulePass, module: ModuleOp) -> None:
        """A pass counts on those before it, so out of its order it may fail in any way."""
        kernel = kernel_of(module)
        stage, names = kernel.stage, ["traced", *pipeline.stages(kernel.target)]
        try:
            PassPipeline((rewrite,)).apply(self.ctx, module)
            verify(module)
        except Exception as error:
            if rewrite.name not in names:
                advice = f"It is no pass for {kernel.target.name}"
            elif (before := names[names.index(rewrite.name) - 1]) != stage:
                advice = f"It follows {before!r}; `--until {rewrite.name}` runs the passes in order"
            else:
                advice = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            where = f"{self.get_input_name()}: {rewrite.name} fails on this IR, whose stage is {stage!r}"
            raise InvalidValue(f"{where}. {advice}") from None

    def _read(self, stream: IO[bytes]) -> ModuleOp:
        return from_text(decoded(stream.read(), self.get_input_name()), self.get_input_name())

    def _write(self, module: ModuleOp, unused: IO[str]) -> None:
        """The driver would open the output before it reads the input, and would print without colour."""
        text = to_text(module, self.args.print_debuginfo)
        if self.args.output:
            Path(self.args.output).write_text(text, encoding="utf-8")
        else:
            print_text(text, CODE)
