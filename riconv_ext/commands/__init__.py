"""The `riconv` command. A subcommand is a module with `add_arguments(parser)` and `run(options)`.

`run` raises ValueError or OSError for bad input, which is then printed as one line.
"""

import argparse
import io
import sys
from collections.abc import Sequence

import torch

from ..version import __version__
from . import align, classify, register, segment, similar

SUBCOMMANDS = (classify, similar, segment, align, register)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Applies trained models to your own shape files.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in SUBCOMMANDS:
        name, text = module.__name__.rpartition(".")[2], module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=text.partition("\n")[0], description=text)
        subparser.set_defaults(run=module.run)
        module.add_arguments(subparser)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be in no encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with torch.inference_mode():
            options.run(options)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
