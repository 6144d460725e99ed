"""Points as text columns. NumPy reads the table; this finds its start, and x, y and z."""

import contextlib
import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .axes import Columns, choose_axes, given_axes, named_axes
from .shape import Fault, Shape
from .text import check_count, text_lines

_SEPARATORS = (";", "|", ",", "\t", None)  # None is any white space
_FILLER = ' \t,;|"\n'
_COMMENT = re.compile(r" *(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
_ROW = re.compile(rf"(?![{_FILLER}]*$|{_COMMENT.pattern})")
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_FIRST_THREE = [0, 1, 2]
_NUMBER = re.compile(r"(?i)[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)")
_THOUSANDS = re.compile(r"\d[\xa0\u202f]\d{3}|(^|\t)-?\d{1,3}( \d{3})+([.,]\d+)?\t[^ ]*\d")
_TOTAL = re.compile(r"(?i)((grand|sub) ?)?(totals?|sum|average|mean):?")
_COLUMN_WORD = re.compile(
    r"(?i)\b(?!by|my)(\w?_?[xyz]|id|[en]|lat|lon|range)\b|east|north|azim|elev"
)


class _Line(NamedTuple):
    number: int
    text: str

    def fields(self, separator: str | None) -> list[str]:
        text = self.text.rstrip(separator)
        fields = next(csv.reader([text], delimiter=separator)) if separator else text.split()
        return [field.strip().strip('"') for field in fields]

    def numbers(self, separator: str | None) -> int:
        return sum(bool(_NUMBER.fullmatch(field)) for field in self.fields(separator))

    def names(self, separator: str | None) -> list[str]:
        """As a header: less its comment mark, and with units, as in "x (m)", joined on."""
        text = self.text if separator else re.sub(r" +(?=[(\[])", "", self.text)
        return _Line(0, re.sub(r"^[#/% ]*(\w+: )?", "", text)).fields(separator)

    def fault(self) -> Fault:
        return Fault(f"line {self.number} does not have three coordinates: {self.text[:60]!r}")


def read_columns(path: Path, columns: Columns) -> Shape:
    data = path.read_bytes()
    head = list(islice(_numbered(data), 1000))
    start, separator = _find_table(head)
    preamble, rows = head[:start], [line for line in head[start:] if _ROW.match(line.text)]
    first = rows[0].fields(separator)
    header, axes = _find_axes(preamble, rows[0], separator, columns)
    _refuse_damaged_rows(preamble, header, separator, len(first))
    if 0 not in axes and b"#" in data and re.search(rb"[\r\n]#\w", data):
        _refuse_rows_like_comments(data, separator)
    filled = [field for field in first if field]
    if not header and filled == list(map(str, range(len(filled)))) and b"." in data:
        raise Fault(
            f"line {rows[0].number} may number the columns, as pandas does, or be a point; name "
            "the columns x, y and z"
        )
    is_regular = len({len(row.text.split()) for row in rows}) == 1
    if separator == "\t" and is_regular and not (header or columns is not None or all(first[:3])):
        separator, first = None, rows[0].fields(None)  # the tabs only line the columns up
    _refuse_odd_rows(rows, data[-4096:].decode(errors="replace"), separator)
    points = _read_table(path, data, rows, separator, axes)
    if preamble and (count := preamble[-1].text.strip(_FILLER)).isdecimal():
        check_count(int(count), len(points), "points")
    all_named = header and len(header.names(separator)) >= len(first)
    if columns is None and axes == _FIRST_THREE and len(first) > 3 and not all_named:
        _refuse_ids(points[:1000])
    return Shape(points)


def _numbered(data: bytes) -> Iterator[_Line]:
    """The lines that hold anything."""
    lines = enumerate(text_lines(data), 1)
    return (_Line(number, text.strip(" \n")) for number, text in lines if text.strip(_FILLER))


def _find_table(lines: list[_Line]) -> tuple[int, str | None]:
    """The table's first row, after any title, header or count, and its separator."""
    for start, line in enumerate(lines):
        for separator in _SEPARATORS:
            if line.numbers(separator) >= 3 and _ROW.match(line.text):
                return start, separator
    raise Fault("no line holds three numbers, written with no thousands separators")


def _find_axes(
    preamble: list[_Line], row: _Line, separator: str | None, columns: Columns
) -> tuple[_Line | None, list[int]]:
    """The header, if there is one, and the places of x, y and z."""
    width = len(row.fields(separator))
    places = list(map(str, range(width)))
    headers = [line for line in preamble[::-1] if _may_be_header(line, separator, width)]
    if columns is not None and (axes := given_axes(places, columns)):
        return next(iter(headers), None), axes
    for line in preamble[::-1]:
        names = max(line.names(separator), line.names(None), key=lambda names: min(len(names), 3))
        if not (axes := named_axes(names) if columns is None else given_axes(names, columns)):
            continue
        if width == len(names) + 1 and row.text.startswith('"'):  # R gives row names no heading
            return line, [axis + 1 for axis in axes]
        if width == len(names) or axes == _FIRST_THREE or (separator and width < len(names)):
            return line, axes
        raise Fault(
            f"its header has {len(names)} words, but line {row.number} has {width} values: pass "
            "`columns=` the places of x, y and z, from 0"
        )
    if headers or columns is not None:
        return None, choose_axes(headers[-1].names(separator) if headers else places, columns)
    return None, _FIRST_THREE


def _may_be_header(line: _Line, separator: str | None, width: int) -> bool:
    """As against a title, a remark or a damaged row."""
    count, hints = len(line.names(separator)), len(_COLUMN_WORD.findall(line.text))
    if separator:
        fits = count >= max(3, width - 1)
    else:  # any remark may have that many words
        fits = count == width and (hints > 0 or not _COMMENT.match(line.text))
    return line.numbers(separator) < 2 and (fits or hints >= 3)


def _refuse_damaged_rows(
    preamble: list[_Line], header: _Line | None, separator: str | None, width: int
) -> None:
    """A damaged first row must not pass for a title."""
    for line in preamble:
        count, numbers = len(line.fields(separator)), line.numbers(separator)
        like_a_row = numbers == 2 and count in (2, 3, width)
        below_header = header and line.number > header.number and numbers and count > 1
        if (like_a_row or below_header) and _ROW.match(line.text):
            raise line.fault()


def _refuse_rows_like_comments(data: bytes, separator: str | None) -> None:
    for line in _numbered(data):
        if re.match(r"#\w", line.text) and line.numbers(separator) >= 3:
            raise Fault(f"line {line.number} may be a comment or a point; quote its # or delete it")


def _refuse_odd_rows(rows: list[_Line], tail: str, separator: str | None) -> None:
    """Among the first rows and the last, those that would pass for points."""
    if not separator and (row := next((row for row in rows if _THOUSANDS.search(row.text)), None)):
        raise Fault(f"a space in line {row.number} may mark thousands: {row.text[:60]!r}")
    *ended, last = re.split(r"[\r\n]", tail)
    if _ROW.match(last) and len(last.split(separator)) < len(rows[0].fields(separator)):
        raise Fault("it is truncated: its last line stops short")
    for text in filter(_ROW.match, [*ended[-9:], last]):
        if any(map(_TOTAL.fullmatch, _Line(0, text).fields(separator))):
            raise Fault(f"it ends with a summary, which is no point: {text[:60]!r}")


def _refuse_ids(points: np.ndarray) -> None:
    ids, are_whole = points[:, 0], (points == points.round()).all(0)
    are_distinct = len(np.unique(ids)) == len(ids) > 3
    if are_whole[0] and are_distinct and ((np.diff(ids) > 0).all() or not are_whole.all()):
        raise Fault("its first column may be an id: add a header line, or pass `columns=(1, 2, 3)`")


def _read_table(
    path: Path, data: bytes, rows: list[_Line], separator: str | None, axes: list[int]
) -> np.ndarray:
    """`rows` are the table's first."""
    load = partial(np.loadtxt, delimiter=separator, usecols=axes, quotechar='"', comments=None)
    above, body = rows[0].number - 1, data.find(rows[0].text[:40].encode())
    if data.find(b"#", body) < 0 and data.find(b"/", body) < 0:
        with contextlib.suppress(ValueError):  # a clean table needs none of what follows
            return load(path, skiprows=above, encoding="utf-8-sig", ndmin=2)
    values = [value for row in rows for i, value in enumerate(row.fields(separator)) if i in axes]
    plain = data
    if separator != "," and (commas := [value for value in values if "," in value]):
        if all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", value) for value in commas):
            raise Fault(f"the comma in {commas[0]} may mark thousands or decimals; use points")
        plain = data.translate(_SWAP_MARKS)  # a point, which would mark thousands, then fails
    lines = list(islice(text_lines(plain), above, None))
    try:
        return load(filter(_ROW.match, lines), ndmin=2)
    except ValueError:
        for number, text in enumerate(lines, above + 1):
            try:
                _ROW.match(text) and load([text])
            except ValueError:
                raise next(
                    line for line in _numbered(data) if line.number == number
                ).fault() from None
        raise
