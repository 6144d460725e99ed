"""Options that several commands take."""

import argparse
from typing import Any


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


class _Columns(argparse.Action):
    def __call__(self, parser: Any, options: Any, words: Any, option: str | None = None) -> None:
        columns = [int(word) if word.isdecimal() else word for word in words]
        setattr(options, self.dest, columns[0] if len(columns) == 1 else columns)


def add_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_Columns,
        help="the names of x, y and z in tables, or their numbers from 0; for .bin, a row's length",
    )


def add_model_and_files(parser: argparse.ArgumentParser, *, needs_up: bool = False) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="shape files, or folders of them, after any checkpoint (.pt or .pth)",
    )
    parser.add_argument("--up", choices=list("xyz"), required=needs_up, help="the files' up axis")
    add_columns(parser)
