"""Reads a data set's folder, in whichever layout it has."""

import json
import re
import sys
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from riconv_ext.files import Columns, normalized, read_shape, spread_indices
from riconv_ext.folders import shape_files, visible_files
from riconv_ext.rotations import Up
from riconv_ext.storage import atomic_writer

from .class_folders import Entry, class_entries, split_in_name
from .hdf5 import find_tables, read_tables
from .labels import LABEL_SUFFIXES, sample_labelled
from .shapes import ShapeSet, Split
from .sources import cache_folder, fingerprint

Sample = tuple[np.ndarray, np.ndarray | None]  # points and their parts
Reader = Callable[[Path, int], Sample]
_SAMPLING = 4  # raise it when a file would give other points, so that cached ones are not used
_NO_SHAPES = re.compile(r"(?i)(\.(md|json|mtl|png|jpe?g|pdf|ini|db)|readme.*|licen[cs]e.*)$")


def read_folder(
    folder: Path, count: int, subset: str | None = None, columns: Columns = None
) -> ShapeSet:
    """`subset` picks among the split lists of ModelNet's text layout."""
    files = visible_files(folder)
    if tables := find_tables(files):
        root = _one_folder(tables)
        _report_left_out(files, tables, root)
        arrays = read_tables(tables, count)
        return _assemble(arrays, _class_names(root, arrays["labels"].max() + 1), "y")
    if lists := [f for f in files if f.parent.name == "train_test_split" and f.suffix == ".json"]:
        entries = _shapenet_entries(lists, root := _one_folder(lists).parent)
        _report_left_out(files, (entry.path for entry in entries), root)
        return _read_files(entries, _read_shapenet_text, count, "y")
    pattern = rf"{re.escape(subset or 'modelnet40')}_(train|val|test)\.txt"
    if lists := [f for f in files if re.fullmatch(pattern, f.name)]:
        entries = _modelnet_entries(lists, root := _one_folder(lists))
        _report_left_out(files, (entry.path for entry in entries), root)
        return _read_files(entries, _read_modelnet_text, count, "y")
    if other := next((f for f in files if re.fullmatch(r"modelnet\d+_test\.txt", f.name)), None):
        raise ValueError(f"{other.parent} has split lists for --subset {other.name.split('_')[0]}")
    if not (entries := class_entries(folder, shape_files(files))):
        raise ValueError(
            f"{folder} holds no data set: expected ply_data_{{train,test}}N.h5 files, the text "
            "layout of ModelNet or ShapeNetPart, or CLASS/ folders of shape files"
        )
    labels = _label_files(entries, files)
    _report_left_out(files, [*(entry.path for entry in entries), *labels.values()], folder)
    read = partial(_read_shape_file, labels, columns)
    return _read_files(entries, read, count, "z", list(labels.values()), columns)


def _one_folder(files: list[Path]) -> Path:
    if len(folders := {str(path.parent) for path in files}) > 1:
        raise ValueError(
            f"there are several data sets here; pass one of {', '.join(sorted(folders))}"
        )
    return files[0].parent


def _report_left_out(files: list[Path], used: Iterable[Path], root: Path) -> None:
    """Names whatever may be a shape and is not read. Text at the top describes the set."""
    others = [
        file
        for file in sorted(set(files).difference(used))
        if not _NO_SHAPES.search(file.name) and (file.parent, file.suffix) != (root, ".txt")
    ]
    if others:
        print(
            f"left out {len(others)} files that are of other kinds or in no split list: "
            f"{', '.join(map(str, others[:3]))}{', ...' * (len(others) > 3)}",
            file=sys.stderr,
        )


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _assemble(arrays: dict[str, np.ndarray], classes: list[str], up: Up) -> ShapeSet:
    """Validation shapes join the training shapes, as in the papers, or stand in for a test set."""
    splits = arrays["splits"]
    is_test = torch.from_numpy(splits == ("test" if "test" in splits else "val"))
    if is_test.all() or not is_test.any():
        raise ValueError(f"the data set has no {'training' if is_test.all() else 'test'} shapes")
    parts = torch.from_numpy(arrays["parts"]).long() if "parts" in arrays else None
    everything = Split(
        torch.from_numpy(arrays["points"]), torch.from_numpy(arrays["labels"]).long(), parts
    )
    part_labels = arrays["part_labels"].tolist() if "part_labels" in arrays else None
    return ShapeSet(everything.take(~is_test), everything.take(is_test), classes, up, part_labels)


def _class_names(folder: Path, needed: int) -> list[str]:
    for listing in folder / "all_object_categories.txt", folder / "shape_names.txt":
        if listing.exists():
            classes = [line.split("\t")[0] for line in _lines(listing)]
            if len(classes) < needed:
                raise ValueError(
                    f"{listing} names {len(classes)} classes, but the labels need {needed}"
                )
            return classes
    return [str(label) for label in range(needed)]


def _split_of_list(path: Path) -> str:
    if not (split := split_in_name(path)):
        raise ValueError(f"{path} is among the split lists, so must say train, val or test")
    return split


def _modelnet_entries(lists: list[Path], root: Path) -> list[Entry]:
    entries = []
    for path in lists:
        for name in _lines(path):
            class_name = name.rsplit("_", 1)[0]
            file = root / class_name / f"{name}.txt"
            entries.append(Entry(file, class_name, _split_of_list(path)))
    return entries


def _shapenet_entries(lists: list[Path], root: Path) -> list[Entry]:
    listing = root / "synsetoffset2category.txt"
    rows = [line.rsplit(maxsplit=1) for line in (_lines(listing) if listing.exists() else [])]
    names = {synset: name for name, synset in rows}
    return [
        Entry(root / synset / f"{name}.txt", names.get(synset, synset), _split_of_list(path))
        for path in lists
        for synset, name in (item.split("/")[-2:] for item in json.loads(path.read_bytes()))
    ]


def _label_files(entries: list[Entry], files: list[Path]) -> dict[Path, Path]:
    """Each shape's, or none."""
    by_stem: dict[Path, Path] = {}
    for file in (file for file in files if file.suffix.lower() in LABEL_SUFFIXES):
        if (other := by_stem.setdefault(file.with_suffix(""), file)) != file:
            raise ValueError(f"{other} and {file} both label one shape: keep one")
    bare = [entry.path for entry in entries if entry.path.with_suffix("") not in by_stem]
    if 0 < len(bare) < len(entries):
        raise ValueError(f"{bare[0]} has no .seg file, though other shapes do")
    return {} if bare else {entry.path: by_stem[entry.path.with_suffix("")] for entry in entries}


def _read_shapenet_text(path: Path, count: int) -> Sample:
    points = read_shape(path, columns=(0, 1, 2)).vertices
    chosen = spread_indices(points, count)
    return points[chosen], np.loadtxt(path, usecols=-1, ndmin=1)[chosen]


def _read_modelnet_text(path: Path, count: int) -> Sample:
    points = read_shape(path, columns=(0, 1, 2)).vertices
    return points[np.arange(count) % len(points)], None  # the first points are the even sample


def _read_shape_file(labels: dict[Path, Path], columns: Columns, path: Path, count: int) -> Sample:
    shape = read_shape(path, columns=columns)
    return sample_labelled(shape, labels[path], count) if labels else (shape.sample(count), None)


def _read_files(
    entries: list[Entry],
    read: Reader,
    count: int,
    up: Up,
    label_files: Iterable[Path] = (),
    columns: Columns = None,
) -> ShapeSet:
    """Samples each file once; the result is cached until a file changes."""
    classes = sorted({entry.class_name for entry in entries})
    files = [*(entry.path for entry in entries), *label_files]
    key = fingerprint(files, count, [entry[1:] for entry in entries], columns, _SAMPLING)
    cached = cache_folder() / f"samples-{key}.npz"
    try:
        with cached.open("rb") as stored:
            return _assemble(dict(np.load(stored)), classes, up)
    except FileNotFoundError, zipfile.BadZipFile, EOFError:
        pass
    samples = [read(entry.path, count) for entry in tqdm(entries, "reading", disable=None)]
    labels = np.array([classes.index(entry.class_name) for entry in entries])
    arrays = dict(
        points=np.stack([normalized(points) for points, _ in samples]),
        labels=labels,
        splits=np.array([entry.split for entry in entries]),
    )
    if labelled := [parts for _, parts in samples if parts is not None]:
        parts = np.stack(labelled).astype(np.int64)
        if label_files:  # these labels start afresh in each class
            stride = parts.max() + 1
            distinct, parts = np.unique(parts + labels[:, None] * stride, return_inverse=True)
            arrays["part_labels"] = distinct % stride
        arrays["parts"] = parts.reshape(len(entries), count)
    try:
        with atomic_writer(cached) as file:
            np.savez(file, allow_pickle=False, **arrays)
    except OSError as error:
        raise OSError(f"cannot write {cached}: {error}. RICONV_EXT_CACHE moves it") from error
    return _assemble(arrays, classes, up)
