"""Lines of numbers, parsed by NumPy, which keeps every digit."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice

import numpy as np

from .shape import Fault


def text_lines(data: bytes) -> Iterator[str]:
    if b"\0" in data:
        raise Fault("it is not UTF-8 text: save it as UTF-8")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace")


def text_rows(data: bytes) -> Iterator[str]:
    """The lines that hold anything, less comments."""
    data = re.sub(rb"#[^\r\n]*", b"", data) if b"#" in data else data
    return filterfalse(str.isspace, text_lines(data))


def read_points(rows: Iterable[str], count: int | None, axes: Sequence[int]) -> np.ndarray:
    """Three columns of the next `count` rows, or of all."""
    rows = islice(rows, count)
    first = next(rows, None)  # NumPy warns of an empty table
    points = np.loadtxt(chain([first], rows), usecols=axes, ndmin=2) if first else np.empty((0, 3))
    check_count(count or len(points), len(points), "points")
    return points


def read_ragged(rows: Iterable[str], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the numbers in the next `count` rows, and where each row starts and ends among them."""
    rows = list(islice(rows, count))
    check_count(count, len(rows), "more lines")
    widths = np.fromiter(map(len, map(str.split, rows)), np.int64)
    values = np.fromstring(" ".join(rows), sep=" ")
    check_count(int(widths.sum()), len(values), "numbers")
    return values, widths.cumsum() - widths, widths.cumsum()


def check_count(promised: int, found: int, things: str) -> None:
    if found != promised:
        cause = "it is truncated: " * (found < promised)
        raise Fault(f"{cause}it promises {promised} {things} and has {found}")
