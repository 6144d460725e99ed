"""PLY. No permissive library reads faces of mixed sizes, lists on vertices and doubles together."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .axes import Columns, choose_axes
from .polygons import triangulate
from .shape import Fault, Shape
from .text import check_count, read_points, read_ragged, text_rows

_HEADER = re.compile(rb"(?is)\W*ply\s(.*?[\r\n])[ \t]*end_header[ \t]*(?:\r\n|\r|\n|$)")
_C_TYPES = dict(char="i1", uchar="u1", short="i2", ushort="u2", int="i4", uint="u4", float="f4")


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # for a list


def read_ply(path: Path, columns: Columns) -> Shape:
    data = path.read_bytes()
    if not (header := _HEADER.match(data)):
        raise Fault("it does not start with a whole PLY header")
    encoding, elements = _parse_header(header[1])
    at, rows = header.end(), text_rows(data[header.end() :]) if encoding == "ascii" else None
    vertices, faces = np.empty((0, 3)), None
    for name, count, properties in elements:
        axes = choose_axes([p.name for p in properties], columns) if name == "vertex" else []
        lists = [place for place, p in enumerate(properties) if p.length_dtype is not None]
        if axes and rows and not (lists and lists[0] < max(axes)):
            vertices = read_points(rows, count, axes)
        elif axes and not lists:
            table = np.frombuffer(data, [("", p.dtype) for p in properties], count, at)
            vertices = np.stack([table[f"f{axis}"] for axis in axes], 1, dtype=np.float64)
            at += table.nbytes
        else:
            if rows:
                found = _text_records(rows, count, properties)
            else:
                found, at = _binary_records(data, at, count, properties, "big" in encoding)
            if axes:
                vertices = np.stack([found[axis][0][found[axis][1]] for axis in axes], 1)
            elif name == "face" and lists:
                faces = found[min(lists, key=lambda i: "vertex_ind" not in properties[i].name)]
    if any(rows) if rows else data[at:].strip(b" \r\n\0"):
        raise Fault("it has more data than its header promises")
    if not faces:
        return Shape(vertices)
    indices, starts, sizes = faces
    return triangulate(vertices, indices, starts, sizes, step=indices.itemsize)


def _parse_header(header: bytes) -> tuple[str, list[tuple[str, int, list[_Property]]]]:
    """Its encoding, and each element that has any records, with their number and properties."""
    encoding, elements = "", []

    def dtype(name: str) -> np.dtype:
        stored = "f8" if encoding == "ascii" else _C_TYPES.get(name, name)
        return np.dtype(stored).newbyteorder(">" if "big" in encoding else "<")

    for line in header.lower().splitlines():
        match line.decode(errors="replace").split():
            case ["format", "ascii" | "binary_little_endian" | "binary_big_endian" as encoding, *_]:
                pass
            case ["element", name, count]:
                elements.append((name, int(count), properties := list[_Property]()))
            case ["property", "list", length_type, item_type, name, *_]:
                properties.append(_Property(name, dtype(item_type), dtype(length_type)))
            case ["property", item_type, name, *_]:
                properties.append(_Property(name, dtype(item_type), None))
    if not encoding:
        raise Fault("its header names no known format")
    return encoding, [element for element in elements if element[1] and element[2]]


def _locate(
    data: bytes, starts: np.ndarray, properties: list[_Property]
) -> tuple[list, np.ndarray]:
    """Each property's values, offsets and lengths in the records at `starts`, and their ends."""

    def at_every_byte(dtype: np.dtype) -> np.ndarray:
        return np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))

    found = []
    for _, dtype, length_dtype in properties:
        lengths = np.ones(1, np.int64)
        if length_dtype is not None:
            view = at_every_byte(length_dtype)
            lengths = view[starts.clip(0, len(view) - 1)].astype(np.int64)
            starts = starts + length_dtype.itemsize
        found.append((at_every_byte(dtype), starts, lengths))
        starts = starts + lengths * dtype.itemsize
    return found, starts


def _text_records(rows: Iterator[str], count: int, properties: list[_Property]) -> list:
    """Once parsed, they are binary records of doubles."""
    values, starts, line_ends = read_ragged(rows, count)
    found, ends = _locate(values.tobytes(), 8 * starts, properties)
    if (ends > 8 * line_ends).any():
        raise Fault("it is truncated: a line stops short")
    return found


def _binary_records(
    data: bytes, at: int, count: int, properties: list[_Property], big_endian: bool
) -> tuple[list, int]:
    """Most often all are as long as the first. If not, each starts where the last one ends."""
    check_count(count, min(count, len(data) - at), "more records")
    size = _locate(data, np.array([at]), properties)[1][0] - at
    found, ends = _locate(data, at + size * np.arange(count), properties)
    if (np.diff(ends) != size).any():
        order: Literal["big", "little"] = "big" if big_endian else "little"
        layout = [(p.dtype.itemsize, getattr(p.length_dtype, "itemsize", 0)) for p in properties]
        starts = []
        for _ in range(count):
            starts.append(at)
            for item, prefix in layout:
                at += prefix + item * (
                    int.from_bytes(data[at : at + prefix], order) if prefix else 1
                )
        found, ends = _locate(data, np.array(starts), properties)
    check_count(ends[-1], min(ends[-1], len(data)), "bytes")
    return found, int(ends[-1])
