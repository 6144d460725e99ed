"""Reads a data set's folder, in whichever of the published layouts it has."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from tqdm import tqdm

import riconv_ext as rx
from riconv_ext.checkpoint import atomic_writer
from riconv_ext.files import SUFFIXES, normalized, spread_indices
from riconv_ext.rotations import Up

from .shapes import ShapeSet, Split
from .sources import cache_folder, fingerprint

Reader = Callable[[Path, int], tuple[np.ndarray, np.ndarray | None]]  # to points and their parts
_SAMPLING = 2  # raise it when a file would give other points, so that cached ones are not used


class Entry(NamedTuple):
    path: Path
    class_name: str
    is_test: bool


def visible_files(folder: Path) -> list[Path]:
    """Every file below a folder, less hidden ones and what macOS adds to archives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )


def read_folder(folder: Path, count: int, subset: str | None = None) -> ShapeSet:
    """`subset` picks among the split lists of ModelNet's text layout."""
    files = visible_files(folder)
    if tables := [f for f in files if re.search(r"(train|val|test)\d*\.h(df)?5$", f.name.lower())]:
        return _read_hdf5(tables, count)
    if lists := [f for f in files if f.parent.name == "train_test_split" and f.suffix == ".json"]:
        return _read_files(_shapenet_entries(lists), _read_shapenet_text, count, "y")
    pattern = rf"{re.escape(subset or 'modelnet40')}_(train|test)\.txt"
    if lists := [f for f in files if re.fullmatch(pattern, f.name)]:
        return _read_files(_modelnet_entries(lists), _read_modelnet_text, count, "y")
    entries = [
        Entry(f, f.parent.parent.name, f.parent.name.lower() == "test")
        for f in files
        if f.parent.name.lower() in ("train", "test") and f.suffix.lower() in SUFFIXES
    ]
    if not entries:
        raise ValueError(
            f"{folder} holds no data set: expected ply_data_{{train,test}}N.h5 files, the text "
            "layout of ModelNet or ShapeNetPart, or CLASS/{train,test}/ folders of shape files"
        )
    return _read_files(entries, _read_shape_file, count, "z")


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _assemble(arrays: dict[str, np.ndarray], classes: list[str], up: Up) -> ShapeSet:
    is_test = torch.from_numpy(arrays["is_test"])
    if is_test.all() or not is_test.any():
        raise ValueError(f"the data set has no {'training' if is_test.all() else 'test'} shapes")
    parts = torch.from_numpy(arrays["parts"]).long() if "parts" in arrays else None
    everything = Split(
        torch.from_numpy(arrays["points"]), torch.from_numpy(arrays["labels"]).long(), parts
    )
    return ShapeSet(everything.take(~is_test), everything.take(is_test), classes, up)


def _read_hdf5(tables: list[Path], count: int) -> ShapeSet:
    """ShapeNetPart's validation shapes join its training shapes, as in the papers."""
    if len(folders := {str(path.parent) for path in tables}) > 1:
        raise ValueError(
            f"there are several data sets here; pass one of {', '.join(sorted(folders))}"
        )
    pieces = [_read_table(path, count) for path in tables]
    shared = set.intersection(*map(set, pieces))
    arrays = {key: np.concatenate([piece[key] for piece in pieces]) for key in shared}
    folder, needed = tables[0].parent, arrays["labels"].max() + 1
    classes = [str(label) for label in range(needed)]
    for listing in folder / "shape_names.txt", folder / "all_object_categories.txt":
        if listing.exists():
            classes = [line.split("\t")[0] for line in _lines(listing)]
            if len(classes) < needed:
                raise ValueError(
                    f"{listing} names {len(classes)} classes, but the labels need {needed}"
                )
    return _assemble(arrays, classes, "y")


def _read_table(path: Path, count: int) -> dict[str, np.ndarray]:
    try:
        with h5py.File(path) as table:
            points, labels = table["data"][:], table["label"][:].ravel().astype(np.int64)
            parts = table["pid"][:] if "pid" in table else None
    except (OSError, KeyError) as error:
        raise ValueError(
            f"cannot read {path}, which must hold `data` and `label`: {error}"
        ) from error
    if (
        points.ndim != 3
        or points.shape[2] < 3
        or labels.shape != points.shape[:1]
        or (labels < 0).any()
    ):
        raise ValueError(f"{path} must hold `data` [S, N, 3] and `label` [S] counting from 0")
    if not np.isfinite(points[..., :3]).all():
        raise ValueError(f"{path} has coordinates that are not finite")
    chosen = np.arange(count) % points.shape[1]  # the first points are the even sample
    is_test = np.full(len(labels), bool(re.search(r"test\d*$", path.stem.lower())))
    arrays = dict(points=normalized(points[:, chosen, :3]), labels=labels, is_test=is_test)
    return arrays if parts is None else dict(arrays, parts=parts[:, chosen])


def _modelnet_entries(lists: list[Path]) -> list[Entry]:
    entries = []
    for path in lists:
        for name in _lines(path):
            class_name = name.rsplit("_", 1)[0]
            file = path.parent / class_name / f"{name}.txt"
            entries.append(Entry(file, class_name, "test" in path.name))
    return entries


def _shapenet_entries(lists: list[Path]) -> list[Entry]:
    root = lists[0].parent.parent
    listing = root / "synsetoffset2category.txt"
    names = {
        line.split()[1]: line.split()[0] for line in (_lines(listing) if listing.exists() else [])
    }
    return [
        Entry(root / synset / f"{name}.txt", names.get(synset, synset), "test" in path.name)
        for path in lists
        for synset, name in (item.split("/")[-2:] for item in json.loads(path.read_bytes()))
    ]


def _read_shapenet_text(path: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    points = rx.load_points(path).numpy()
    chosen = spread_indices(points, count)
    return points[chosen], np.loadtxt(path, usecols=-1, ndmin=1)[chosen]


def _read_modelnet_text(path: Path, count: int) -> tuple[np.ndarray, None]:
    points = rx.load_points(path).numpy()
    return points[np.arange(count) % len(points)], None  # the first points are the even sample


def _read_shape_file(path: Path, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A .seg file beside it has a part label for each point."""
    if not (seg := path.with_suffix(".seg")).exists():
        return rx.load_points(path, count).numpy(), None
    points, parts = rx.load_points(path).numpy(), _lines(seg)
    if len(parts) != len(points) or not all(part.isdecimal() for part in parts):
        raise ValueError(f"{seg} must have a whole number a line, for each of {len(points)} points")
    chosen = spread_indices(points, count)
    return points[chosen], np.array(parts, dtype=np.int64)[chosen]


def _read_files(entries: list[Entry], read: Reader, count: int, up: Up) -> ShapeSet:
    """Samples each file once; the result is cached until a file changes."""
    classes = sorted({entry.class_name for entry in entries})
    segs = [seg for entry in entries if (seg := entry.path.with_suffix(".seg")).exists()]
    if segs and len(segs) < len(entries):
        bare = next(entry.path for entry in entries if not entry.path.with_suffix(".seg").exists())
        raise ValueError(f"{bare} has no .seg file, though other shapes do")
    files = [*(entry.path for entry in entries), *segs]
    key = fingerprint(files, count, [entry[1:] for entry in entries], _SAMPLING)
    cached = cache_folder() / f"samples-{key}.npz"
    if not cached.exists():
        samples = [read(entry.path, count) for entry in tqdm(entries, "reading", disable=None)]
        labels = np.array([classes.index(entry.class_name) for entry in entries])
        arrays = dict(
            points=np.stack([normalized(points) for points, _ in samples]),
            labels=labels,
            is_test=np.array([entry.is_test for entry in entries]),
        )
        if labelled := [parts for _, parts in samples if parts is not None]:
            parts = np.stack(labelled).astype(np.int64)
            if segs:  # these labels start afresh in each class
                distinct = parts + labels[:, None] * (parts.max() + 1)
                parts = np.unique(distinct, return_inverse=True)[1]
            arrays["parts"] = parts.reshape(len(entries), count)
        with atomic_writer(cached) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(cached) as stored:
        return _assemble(dict(stored), classes, up)
