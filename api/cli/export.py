"""`lanewise export`."""

from __future__ import annotations

import argparse

from lanewise.cli.arguments import parse_arguments
from lanewise.cli.loading import load
from lanewise.cli.terminal import print_text
from lanewise.export.constants import MissingConstant
from lanewise.ir.errors import InvalidValue


def export(options: argparse.Namespace) -> None:
    constants = None
    if options.kernel.lower().endswith(".mlir"):
        (unnamed, constants), options.arguments = parse_arguments(options.arguments, real=False), []
        if unnamed:
            raise InvalidValue(f"{options.kernel} declares its own shapes; give only its constants, as in w=w.npy")
    compiled = load(options).compiled
    try:
        header, code = compiled.export(options.output, options.name, constants=constants)
    except MissingConstant as error:
        example = "w.npy:const" if constants is None else f"{error.name}=w.npy"
        raise InvalidValue(
            f"the constant {error.name!r} goes inside the object, so give its values, as in {example}"
        ) from None
    print_text(f"Wrote {header} and {code}", {})
