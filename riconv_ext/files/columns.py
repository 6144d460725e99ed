"""Points as text columns. NumPy reads the table; this finds its start, and x, y and z."""

import io
import re

import numpy as np

from .shape import Fault, Shape

_SEPARATORS = (";", "|", ",", "\t", None)  # None is any white space
_COMMENTS = ("#", "//")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_AXIS_NAME = re.compile(
    r"[\W_]*(?:(?:pos(?:ition)?|points?|coord)[\W_]*)?([xyz])(?:\W.*|_m+|_coord)?"
)
_SYNONYMS = {"easting": "x", "northing": "y", "elevation": "z", "height": "z"}


def read_columns(data: bytes) -> Shape:
    if b"\0" in data:
        raise Fault("it is not UTF-8 text")
    numbered = enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1)
    lines = [(number, line.strip(" ")) for number, line in numbered if line.strip(' \t,;|"')]
    start, separator = _find_table(lines)
    rows = [row for row in lines[start:] if not row[1].startswith(_COMMENTS)]
    width = len(_fields(rows[0][1], separator))
    named = _named_columns([line for _, line in lines[:start]], separator, width)
    columns = named or [0, 1, 2]
    if len(_fields(rows[-1][1], separator)) < width and not data.endswith((b"\n", b"\r")):
        raise Fault(f"it is truncated: line {rows[-1][0]} stops short")

    text = "\n".join(line for _, line in rows)
    if separator != "," and "." not in text:
        text = _with_decimal_points(text)
    points = _read_table(text, separator, columns)
    if points is None:
        bad = (
            row
            for row, line in zip(rows, text.split("\n"), strict=True)
            if _read_table(line, separator, columns) is None
        )
        raise _bad_line(*next(bad))

    counts = [line.strip(' \t,;|"') for _, line in lines[:start]]
    if counts and counts[-1].isdecimal() and int(counts[-1]) != len(points):
        raise Fault(f"it is truncated: it promises {counts[-1]} points and has {len(points)}")
    if not named and width > 3 and len(points) > 3 and (np.diff(points[:, 0]) == 1).all():
        raise Fault("its first column counts the rows; add a header line that names x, y and z")
    return Shape(points)


def _with_decimal_points(text: str) -> str:
    with_commas = re.findall(r"\d*,[\d,]*", text)
    if with_commas and all(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", each) for each in with_commas):
        raise Fault(f"the comma in {with_commas[0]} may mark thousands or decimals; use points")
    return text.replace(",", ".")


def _read_table(text: str, separator: str | None, columns: list[int]) -> np.ndarray | None:
    """None unless every row has three finite coordinates."""
    try:
        points = np.loadtxt(
            io.StringIO(text),
            delimiter=separator,
            usecols=columns,
            quotechar='"',
            comments=None,
            ndmin=2,
        )
    except ValueError:
        return None
    return points if np.isfinite(points).all() else None


def _bad_line(number: int, line: str) -> Fault:
    return Fault(f"line {number} does not have three finite coordinates: {line[:60]!r}")


def _fields(line: str, separator: str | None) -> list[str]:
    fields = line.rstrip(separator).split(separator)
    return [field.strip().strip('"') for field in fields]


def _has_numbers(fields: list[str], columns: list[int]) -> bool:
    return all(c < len(fields) and _NUMBER.fullmatch(fields[c]) for c in columns)


def _find_table(lines: list[tuple[int, str]]) -> tuple[int, str | None]:
    """The first row of the table, after any title, header or count, and its separator."""
    for start, (_, line) in enumerate(lines[:1000]):
        for separator in () if line.startswith(_COMMENTS) else _SEPARATORS:
            fields = _fields(line, separator)
            named = _named_columns([line for _, line in lines[:start]], separator, len(fields))
            if _has_numbers(fields, named or [0, 1, 2]):
                _refuse_broken_rows(lines[:start], separator, len(fields))
                return start, separator
    raise Fault("no line starts with three numbers, and no header names x, y and z")


def _refuse_broken_rows(preamble: list[tuple[int, str]], separator: str | None, width: int) -> None:
    """A damaged first row must not pass for a title."""
    below_header = False
    for number, line in preamble:
        fields = _fields(line, separator)
        numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
        like_a_row = numbers >= 2 and (len(fields) == width or numbers >= len(fields) - 1)
        if (like_a_row or (below_header and numbers and len(fields) > 1)) and not line.startswith(
            _COMMENTS
        ):
            raise _bad_line(number, line)
        below_header = below_header or bool(_named_columns([line], separator, width))


def _named_columns(preamble: list[str], separator: str | None, width: int) -> list[int] | None:
    for line in reversed(preamble):
        names = [name.lower() for name in _fields(line.lstrip("#/ "), separator)]
        if separator is None:  # units, as in "x (m)", are no columns
            names = [name for name in names if not name.startswith(("(", "["))]
        matches = [_AXIS_NAME.fullmatch(_SYNONYMS.get(name, name)) for name in names]
        axes = [match and match[1] for match in matches]
        if all(axis in axes for axis in "xyz") and (columns := [axes.index(a) for a in "xyz"]):
            return columns if max(columns) < width else None
    return None
