"""Finds each shape's class and split from the folders that it lies in."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from riconv_ext.files import read_shape

TEST_FRACTION = 0.2  # of each class, where the folders give no split
SPLITS = {"train": "train", "training": "train", "trainval": "train", "test": "test"}
SPLITS |= {"testing": "test", "val": "val", "valid": "val", "validation": "val"}


class Entry(NamedTuple):
    path: Path
    class_name: str
    split: str  # train, val or test


def split_in_name(path: Path) -> str | None:
    """From a whole word of a file's name, so that `latest` is no test set."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.stem)
    found = {SPLITS[word.lower()] for word in words if word.lower() in SPLITS}
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def class_entries(folder: Path, files: list[Path]) -> list[Entry]:
    """For `CLASS/SPLIT/`, `SPLIT/CLASS/` or `CLASS/`, each with any folders below it."""
    root, files = _unwrapped(folder, files)
    folders = {file: file.relative_to(root).parts[:-1] for file in files}
    tops = {parts[0] for parts in folders.values() if parts}
    splits_on_top = {SPLITS[top.lower()] for top in tops if top.lower() in SPLITS}
    own_name = root.resolve().name if root == folder else root.name  # of a lone class
    if splits_on_top - {"train"}:  # a lone `train` is the vehicle
        lone = own_name if all(len(parts) < 2 for parts in folders.values()) else None
        places = {file: _split_then_class(parts, lone) for file, parts in folders.items()}
        expected = "SPLIT/CLASS/"
    elif any(_class_then_split(parts) for parts in folders.values()):
        places = {file: _class_then_split(parts) for file, parts in folders.items()}
        expected = "CLASS/SPLIT/"
    else:
        return _split_by_seed(root, {file: [*folders[file], own_name][0] for file in files}, tops)
    _refuse_strays([file for file, place in places.items() if not place], expected)
    entries = [Entry(file, *place) for file, place in places.items() if place]
    if expected == "SPLIT/CLASS/":
        _refuse_untrained_classes(entries)
    return entries


def _unwrapped(folder: Path, files: list[Path]) -> tuple[Path, list[Path]]:
    """Enters any folder that has only notes beside it, as an archive's top folder does."""
    groups = defaultdict[Path, list[Path]](list)
    for file in files:
        groups[folder / file.relative_to(folder).parts[0]].append(file)
    with_shapes = [top for top, below in groups.items() if not all(map(_is_note, below))]
    if len(with_shapes) != 1 or not (top := with_shapes[0]).is_dir():
        return folder, files
    is_class = any(file.parent == top and not _is_note(file) for file in groups[top])
    if is_class and sum(other.is_dir() for other in groups) > 1:  # beside classes of damaged files
        return folder, files
    return _unwrapped(top, groups[top])


def _is_note(file: Path) -> bool:
    """Text that holds no points, such as a list of the classes."""
    if file.suffix.lower() not in (".txt", ".csv", ".tsv"):
        return False
    try:
        read_shape(file)
    except ValueError:
        return True
    return False


def _split_then_class(parts: tuple[str, ...], lone: str | None) -> tuple[str, str] | None:
    name = parts[1] if len(parts) > 1 else lone
    return (
        (name, SPLITS[parts[0].lower()]) if name and parts and parts[0].lower() in SPLITS else None
    )


def _class_then_split(parts: tuple[str, ...]) -> tuple[str, str] | None:
    for depth, part in enumerate(parts):
        if depth and part.lower() in SPLITS:
            return "/".join(parts[:depth]), SPLITS[part.lower()]
    return None


def _split_by_seed(root: Path, classes: dict[Path, str], tops: set[str]) -> list[Entry]:
    """By a hash of the names, so it holds on any machine, and `a.off` stays with `a.ply`."""
    loose = {file for file in classes if tops and file.parent == root}
    _refuse_strays(sorted(loose), "CLASS/")
    stems = {file: file.relative_to(root).with_suffix("").as_posix() for file in classes}
    members, held = defaultdict[str, set[str]](set), set[str]()
    for file in classes.keys() - loose:
        members[classes[file]].add(stems[file])
    for names in members.values():
        order = sorted(names, key=lambda name: hashlib.sha256(bytes(Path(name))).digest())
        held.update(order[: max(round(TEST_FRACTION * len(order)), len(order) > 1)])
    return [
        Entry(file, name, "test" if stems[file] in held else "train")
        for file, name in classes.items()
        if file not in loose
    ]


def _refuse_strays(files: list[Path], expected: str) -> None:
    if stray := next((file for file in files if not _is_note(file)), None):
        raise ValueError(
            f"{stray} is not in a {expected} folder, as the other shapes are: move it into one, or "
            "out of the data set"
        )


def _refuse_untrained_classes(entries: list[Entry]) -> None:
    trained = {entry.class_name for entry in entries if entry.split == "train"}
    if stray := next((entry for entry in entries if entry.class_name not in trained), None):
        raise ValueError(f"{stray.path} is of class {stray.class_name}, which train/ lacks")
