"""Points as text columns. NumPy reads the table; this finds its start, and x, y and z."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .shape import Fault, Shape

_SEPARATORS = (";", "|", ",", "\t", None)  # None is any white space
_FILLER = ' \t,;|"'
_COMMENT = re.compile(r"//|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #DIV/0!
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_AXIS_NAME = re.compile(
    r"[\W_]*(?:(?:pos(?:ition)?|points?|coord)[\W_]*)?([xyz])(?:\W.*|_m+|_coord)?"
)
_SYNONYMS = {"easting": "x", "northing": "y", "elevation": "z", "height": "z"}
_SYNONYMS |= {"points:0": "x", "points:1": "y", "points:2": "z"}
_FIRST_THREE = [0, 1, 2]


class _Line(NamedTuple):
    number: int
    text: str

    def fields(self, separator: str | None) -> list[str]:
        return _fields(self.text, separator)

    def has_numbers(self, separator: str | None, columns: list[int]) -> bool:
        fields = self.fields(separator)
        return all(c < len(fields) and _NUMBER.fullmatch(fields[c]) for c in columns)

    def fault(self) -> Fault:
        return Fault(
            f"line {self.number} does not have three finite coordinates: {self.text[:60]!r}"
        )


class _Header(NamedTuple):
    number: int
    columns: list[int]  # of x, y and z
    width: int


def read_columns(data: bytes) -> Shape:
    if b"\0" in data:
        raise Fault("it is not UTF-8 text")
    lines = data.decode("utf-8-sig", "replace").splitlines()
    head = list(itertools.islice(_numbered(lines), 1000))
    start, separator, header = _find_table(head)
    preamble, first = head[:start], head[start]
    width = len(first.fields(separator))
    _refuse_damaged_rows(preamble, separator, header, width)

    def numbered_rows() -> list[_Line]:
        """Only for a message: numbering every row takes as long as reading them."""
        below = (line for line in _numbered(lines) if line.number >= first.number)
        return [line for line in below if not _COMMENT.match(line.text)]

    if header and b"#" in data:
        _refuse_rows_like_comments(lines, separator, header)
    rows = [text.strip(" ") for text in lines[first.number - 1 :] if text.strip(_FILLER)]
    text = "\n".join(rows)
    if "#" in text or "//" in text:
        text = "\n".join(rows := list(itertools.filterfalse(_COMMENT.match, rows)))
    if len(_fields(rows[-1], separator)) < width and not data.endswith((b"\n", b"\r")):
        raise Fault(f"it is truncated: line {numbered_rows()[-1].number} stops short")

    if not header and first.fields(separator) == list(map(str, range(width))) and "." in text:
        raise Fault(
            f"line {first.number} may number the columns, as pandas does, or be a point; name the "
            "columns x, y and z"
        )
    columns = _choose_columns(header, first, separator)
    if separator != "," and "." not in text:
        rows = _with_decimal_points(text).split("\n")
    if (points := _read_table(rows, separator, columns)) is None:
        bad = next(
            i for i, row in enumerate(rows) if _read_table([row], separator, columns) is None
        )
        raise numbered_rows()[bad].fault()

    count = preamble[-1].text.strip(_FILLER) if preamble else ""
    if count.isdecimal() and int(count) != len(points):
        cause = "it is truncated: " * (int(count) > len(points))
        raise Fault(f"{cause}it promises {count} points and has {len(points)}")
    guessed = columns == _FIRST_THREE and width > 3 and (header is None or header.width != width)
    if guessed and len(points) > 3 and (np.diff(points[:, 0]) == 1).all():
        raise Fault("its first column counts the rows; add a header line that names every column")
    return Shape(points)


def _numbered(lines: list[str]) -> Iterator[_Line]:
    """Those that hold anything."""
    return (_Line(i, text.strip(" ")) for i, text in enumerate(lines, 1) if text.strip(_FILLER))


def _fields(text: str, separator: str | None) -> list[str]:
    text = text.rstrip(separator)
    fields = next(csv.reader([text], delimiter=separator)) if separator else text.split()
    return [field.strip().strip('"') for field in fields]


def _find_table(lines: list[_Line]) -> tuple[int, str | None, _Header | None]:
    """The table's first row, after any title, header or count; its separator; and its header."""
    headers: dict[str | None, _Header] = {}
    for start, line in enumerate(lines):
        for separator in _SEPARATORS:
            header = headers.get(separator)
            places = [_FIRST_THREE]
            if header:
                places += [header.columns, [column + 1 for column in header.columns]]
            is_row = any(line.has_numbers(separator, columns) for columns in places)
            if is_row and not _COMMENT.match(line.text):
                return start, separator, header
            if header := _as_header(line, separator):
                headers[separator] = header
    raise Fault("no line starts with three numbers, or has them below a header of x, y and z")


def _as_header(line: _Line, separator: str | None) -> _Header | None:
    names = _fields(line.text.lstrip("#/ ").lower(), separator)
    if separator is None:  # units, as in "x (m)", are no columns
        names = [name for name in names if not name.startswith(("(", "["))]
    matches = [_AXIS_NAME.fullmatch(_SYNONYMS.get(name, name)) for name in names]
    axes = [match and match[1] for match in matches]
    if not all(axis in axes for axis in "xyz"):
        return None
    return _Header(line.number, [axes.index(axis) for axis in "xyz"], len(names))


def _choose_columns(header: _Header | None, row: _Line, separator: str | None) -> list[int]:
    if header is None:
        return _FIRST_THREE
    width = len(row.fields(separator))
    if width == header.width + 1 and row.text.startswith('"'):  # R gives row names no heading
        return [column + 1 for column in header.columns]
    if separator is None and width != header.width and header.columns != _FIRST_THREE:
        raise Fault(
            f"its header has {header.width} words, but line {row.number} has {width} values"
        )
    return header.columns


def _refuse_damaged_rows(
    preamble: list[_Line], separator: str | None, header: _Header | None, width: int
) -> None:
    """A damaged first row must not pass for a title."""
    for line in preamble:
        fields = line.fields(separator)
        numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
        like_a_row = numbers >= 2 and (len(fields) == width or numbers >= len(fields) - 1)
        below_header = header and line.number > header.number and numbers and len(fields) > 1
        if (like_a_row or below_header) and not _COMMENT.match(line.text):
            raise line.fault()


def _refuse_rows_like_comments(lines: list[str], separator: str | None, header: _Header) -> None:
    for number, text in enumerate(lines[header.number :], header.number + 1):
        if re.match(r"#\w", text) and _Line(number, text).has_numbers(separator, header.columns):
            raise Fault(f"line {number} may be a comment or a point; quote its # or delete it")


def _with_decimal_points(text: str) -> str:
    with_commas = re.findall(r"\d*,[\d,]*", text)
    if with_commas and all(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", each) for each in with_commas):
        raise Fault(f"the comma in {with_commas[0]} may mark thousands or decimals; use points")
    return text.replace(",", ".")


def _read_table(rows: list[str], separator: str | None, columns: list[int]) -> np.ndarray | None:
    """None unless every row has three finite coordinates."""
    try:
        points = np.loadtxt(
            rows, delimiter=separator, usecols=columns, quotechar='"', comments=None, ndmin=2
        )
    except ValueError:
        return None
    return points if np.isfinite(points).all() else None
