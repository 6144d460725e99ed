"""Data sets in PointNet's HDF5 layout."""

import importlib
from pathlib import Path
from types import ModuleType

import numpy as np

from riconv_ext.files import normalized

from .class_folders import split_in_name


def find_tables(files: list[Path]) -> list[Path]:
    """The files whose names give a split. Any other beside them must hold no shapes."""
    found = [file for file in files if file.suffix.lower() in (".h5", ".hdf5")]
    tables = [file for file in found if split_in_name(file)]
    for file in found:
        if tables and file not in tables and _holds_shapes(file):
            raise ValueError(f"{file} holds shapes, but its name must say train, val or test")
    return tables


def _import_h5py(path: Path) -> ModuleType:
    """The `examples` extra leaves it out on a Python for which it has no wheel."""
    try:
        return importlib.import_module("h5py")
    except ModuleNotFoundError as error:
        raise ValueError(f"reading {path} needs h5py: install it, or use Python 3.14") from error


def _holds_shapes(path: Path) -> bool:
    h5py = _import_h5py(path)
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as table:
        return "data" in table


def read_tables(tables: list[Path], count: int) -> dict[str, np.ndarray]:
    pieces = [_read_table(path, count) for path in tables]
    shared = set.intersection(*map(set, pieces))
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in shared}


def _read_table(path: Path, count: int) -> dict[str, np.ndarray]:
    h5py = _import_h5py(path)
    try:
        with h5py.File(path) as table:
            points, labels = table["data"][:], table["label"][:].ravel()
            parts = table["pid"][:] if "pid" in table else None
    except (OSError, KeyError) as error:
        raise ValueError(
            f"cannot read {path}, which must hold `data` and `label`: {error}"
        ) from error
    if (
        points.ndim != 3
        or points.shape[2] < 3
        or labels.shape != points.shape[:1]
        or labels.dtype.kind not in "fiu"
        or (labels != np.abs(labels).round()).any()
    ):
        raise ValueError(f"{path} must hold `data` [S, N, 3] and `label` [S] counting from 0")
    if parts is not None and parts.shape[:2] != points.shape[:2]:
        raise ValueError(f"{path} must hold a `pid` for each point, {list(points.shape[:2])}")
    if not np.isfinite(points[..., :3]).all():
        raise ValueError(f"{path} has coordinates that are not finite")
    chosen = np.arange(count) % points.shape[1]  # the first points are the even sample
    arrays = dict(
        points=normalized(points[:, chosen, :3]),
        labels=labels.astype(np.int64),
        splits=np.full(len(labels), split_in_name(path)),
    )
    return arrays if parts is None else dict(arrays, parts=parts[:, chosen])
