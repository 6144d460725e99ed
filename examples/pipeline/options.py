"""The command line that the training scripts share."""

import argparse
from collections.abc import Collection

from riconv_ext.commands.arguments import add_columns, positive

from .recipes import PROTOCOLS
from .sources import DOWNLOADS


def fraction(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, not {text}")
    return float(text)


def make_parser(description: str | None, batch_size: int = 32) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--data",
        help=f"a folder, an archive, or one of {', '.join(DOWNLOADS)} (default: generated shapes)",
    )
    add(
        "--subset",
        choices=["modelnet10", "modelnet40"],
        help="which lists of ModelNet's text layout",
    )
    add(
        "--up",
        choices=list("xyz"),
        help="the data's up axis (default: z for class folders, else y)",
    )
    add_columns(parser)
    add("--points", type=positive, help="points in each shape (default: the paper's)")
    add("--epochs", type=positive, help="(default: a full run, or a few on generated shapes)")
    add(
        "--validation",
        type=fraction,
        metavar="FRACTION",
        help="score on held-out training shapes, not the test set",
    )
    add_run_options(parser, batch_size)
    return parser


def add_run_options(parser: argparse.ArgumentParser, batch_size: int) -> None:
    """Those that `launch` and `train` read."""
    add = parser.add_argument
    add(
        "--batch-size",
        type=positive,
        default=batch_size,
        help="over all processes (default: %(default)s)",
    )
    add("--score-every", type=positive, default=1, metavar="EPOCHS", help="(default: 1)")
    add("--bfloat16", action="store_true", help="train under autocast")
    add("--seed", type=int, default=0)
    add("--deterministic", action="store_true", help="the same bits on every run, on a GPU too")
    add("--device", help="cpu or cuda (default: cuda where there is one)")
    add("--out", help="a new folder for the results (default: a new one under runs/)")
    add(
        "--resume",
        metavar="FOLDER",
        help="carry on a run, with the settings that it was started with",
    )


def add_protocol_and_recipe(parser: argparse.ArgumentParser, recipes: Collection[str]) -> None:
    add = parser.add_argument
    add("--protocol", choices=PROTOCOLS, default="z/SO3", help="rotations in training / test")
    add("--recipe", choices=recipes, default="paper", help="the later ones are more accurate")
    add(
        "--init",
        metavar="CHECKPOINT",
        help="fine-tune this model, or `pretrained`, on the data's classes, in place of a recipe",
    )
    add_unprepared(parser)


def add_unprepared(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unprepared",
        action="store_true",
        help="as in the papers, the model takes clouds as they come, and trains on one count",
    )
