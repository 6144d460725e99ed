"""PCD, NumPy's arrays and KITTI's frames, which are tables to NumPy, and LAS through laspy."""

import math
import re
from pathlib import Path

import numpy as np

from .axes import Columns, choose_axes
from .shape import Fault, Shape
from .text import check_count, read_points, text_rows


def read_pcd(path: Path, columns: Columns) -> Shape:
    data = path.read_bytes()
    if not (last := re.search(rb"(?i)[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\r|\n)", data)):
        raise Fault("it does not start with a whole PCD header")
    lines = [line.lower().split() for line in text_rows(data[: last.end()])]
    header, at = {key: values for key, *values in lines}, last.end()
    # Older versions say COLUMNS, and may leave out the sizes, types, counts and height.
    names = header.get("fields") or header["columns"]
    sizes, kinds, counts = (
        header.get(key, [default] * len(names))
        for key, default in (("size", "4"), ("type", "f"), ("count", "1"))
    )
    count = math.prod(map(int, header.get("points") or header["width"] + header.get("height", [])))
    axes, encoding = choose_axes(names, columns), header["data"][0]
    if encoding == "ascii":
        rows, places = text_rows(data[at:]), np.cumsum([0, *map(int, counts)])
        points = read_points(rows, count, places[axes].tolist())
        check_count(count, count + sum(1 for _ in rows), "points")
        return Shape(points)
    fields = [(f"<{k}{s}", int(c)) for k, s, c in zip(kinds, sizes, counts, strict=True)]
    if encoding == "binary":
        table = np.frombuffer(data, [("", kind, (width,)) for kind, width in fields], count, at)
    else:
        import lzf

        packed, size = np.frombuffer(data, "<u4", 2, at).tolist()
        body = lzf.decompress(data[at + 8 : at + 8 + packed], size)
        # It is stored a field at a time, and PCL leaves the padding out.
        layout = [("", kind, (count, width)) for kind, width in fields]
        if np.dtype(layout).itemsize != size:
            layout = [
                ("", "u1", (0, 0)) if n == "_" else f for n, f in zip(names, layout, strict=True)
            ]
        table = np.frombuffer(body, layout)[0]
    return Shape(np.stack([table[f"f{axis}"][:, 0] for axis in axes], 1, dtype=np.float64))


def read_las(path: Path, _: Columns) -> Shape:
    import laspy

    with laspy.open(path, read_evlrs=False) as file:
        points = file.read_points(-1)
        check_count(file.header.point_count, len(points), "points")
    return Shape(np.stack([points.x, points.y, points.z], 1))


def read_array(path: Path, columns: Columns) -> Shape:
    array = np.load(path, allow_pickle=False)
    if names := array.dtype.names:
        array = np.stack([array[names[axis]].ravel() for axis in choose_axes(names, columns)], 1)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise Fault(
            f"it holds {array.dtype} of shape {list(array.shape)}, not numbers of shape [N, 3]"
        )
    if columns is not None and not names:
        return Shape(array[:, choose_axes(list(map(str, range(array.shape[1]))), columns)])
    if array.shape[0] in (3, 4, 6) and array.shape[1] > 16:
        raise Fault(f"it has shape {list(array.shape)}; save its transpose, with a point a row")
    return Shape(array[:, :3])


def read_kitti(path: Path, columns: Columns) -> Shape:
    given = columns if isinstance(columns, int | np.integer) else None
    values, width = np.fromfile(path, "<f4"), 4 if given is None else int(given)
    if width < 3 or path.stat().st_size % (4 * width):
        problem = f"it is truncated, or its rows are not {width} floats long"
    elif given or _looks_like_kitti(values.reshape(-1, 4)[:4096]):
        return Shape(values.reshape(-1, width)[:, :3])
    else:
        problem = "it does not look like KITTI's x, y, z in metres and reflectance from 0 to 1"
    raise Fault(f"{problem}: pass `columns=` the length of a row, such as 5 for nuScenes")


def _looks_like_kitti(rows: np.ndarray) -> bool:
    """Rows of another length, cut into fours, put coordinates where the reflectance should be."""
    in_metres = all((np.abs(rows[half::2, :2]) > 1).any(0).all() for half in (0, 1))
    return bool(in_metres and 0 <= rows[:, 3].min() <= rows[:, 3].max() <= 1)
