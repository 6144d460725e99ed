"""Points as text columns. pandas reads the table; this finds where it starts and which are x, y, z."""

import io
import re

import numpy as np

from .shape import Fault, Shape

_SEPARATORS = (";", "|", ",", "\t", r"\s+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_AXIS_NAME = re.compile(r"[\W_]*(?:(?:pos(?:ition)?|points?|coord)[\W_]*)?([xyz])(?:\W.*|_m+|_coord)?")
_SYNONYMS = {"easting": "x", "northing": "y", "elevation": "z", "height": "z"}


def read_columns(data: bytes) -> Shape:
    import pandas

    if b"\0" in data:
        raise Fault("it is not UTF-8 text")
    numbered = enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1)
    lines = [(number, line.strip(" ")) for number, line in numbered if line.strip(' \t,;|"')]
    start, separator = _find_table(lines)
    rows = [row for row in lines[start:] if not row[1].startswith(("#", "//"))]
    width = len(_fields(rows[0][1], separator))
    named = _named_columns([line for _, line in lines[:start]], separator, width)
    columns = named or [0, 1, 2]
    if len(_fields(rows[-1][1], separator)) < width and not data.endswith((b"\n", b"\r")):
        raise Fault(f"it is truncated: line {rows[-1][0]} stops short")

    text = "\n".join(line for _, line in rows)
    decimal = "," if separator != "," and "," in text and "." not in text else "."
    options = dict(sep=separator, decimal=decimal, skipinitialspace=True, float_precision="round_trip")
    table = pandas.read_csv(io.StringIO(text), header=None, usecols=columns, low_memory=False, **options)
    points = table[columns].apply(pandas.to_numeric, errors="coerce").to_numpy(np.float64)
    if not (finite := np.isfinite(points).all(1)).all():
        # With decimal commas, one bad cell leaves its whole column as text.
        number, line = next(
            (row for row in rows if not _has_numbers(_fields(row[1], separator), columns)),
            rows[finite.argmin()],
        )
        raise Fault(f"line {number} does not have three finite coordinates: {line[:60]!r}")

    counts = [line.strip(' \t,;|"') for _, line in lines[:start]]
    if counts and counts[-1].isdecimal() and int(counts[-1]) != len(points):
        raise Fault(f"it is truncated: it promises {counts[-1]} points and has {len(points)}")
    if not named and width > 3 and len(points) > 3 and (np.diff(points[:, 0]) == 1).all():
        raise Fault("its first column counts the rows; add a header line that names x, y and z")
    return Shape(points)


def _fields(line: str, separator: str) -> list[str]:
    fields = line.split() if separator == r"\s+" else line.rstrip(separator).split(separator)
    return [field.strip().strip('"') for field in fields]


def _has_numbers(fields: list[str], columns: list[int]) -> bool:
    return all(c < len(fields) and _NUMBER.fullmatch(fields[c]) for c in columns)


def _find_table(lines: list[tuple[int, str]]) -> tuple[int, str]:
    """The first row of the table, after any title, header or count, and its separator."""
    for start, (_, line) in enumerate(lines[:1000]):
        for separator in () if line.startswith(("#", "//")) else _SEPARATORS:
            fields = _fields(line, separator)
            named = _named_columns([line for _, line in lines[:start]], separator, len(fields))
            if _has_numbers(fields, named or [0, 1, 2]):
                _refuse_broken_rows(lines[:start], separator)
                return start, separator
    raise Fault("no line starts with three numbers, and no header names x, y and z")


def _refuse_broken_rows(preamble: list[tuple[int, str]], separator: str) -> None:
    """A damaged first row must not pass for a title."""
    for number, line in preamble:
        fields = _fields(line, separator)
        numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
        if numbers >= 2 and numbers >= len(fields) - 1 and not line.startswith(("#", "//")):
            raise Fault(f"line {number} does not have three finite coordinates: {line[:60]!r}")


def _named_columns(preamble: list[str], separator: str, width: int) -> list[int] | None:
    for line in reversed(preamble):
        names = [name.lower() for name in _fields(line.lstrip("#/ "), separator)]
        if separator == r"\s+":  # units, as in "x (m)", are no columns
            names = [name for name in names if not name.startswith(("(", "["))]
        matches = [_AXIS_NAME.fullmatch(_SYNONYMS.get(name, name)) for name in names]
        axes = [match and match[1] for match in matches]
        if all(axis in axes for axis in "xyz") and (columns := [axes.index(a) for a in "xyz"]):
            return columns if max(columns) < width else None
    return None
