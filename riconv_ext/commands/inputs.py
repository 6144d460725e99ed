"""Reading a user's many files, of which some may be bad."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..files import SUFFIXES, Columns, Shape, read_shape
from ..folders import shape_files, visible_files


class Reader:
    """Reports and skips each file that cannot be read."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.skipped = columns, set[Path]()

    def __call__(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Shape]]:
        for path in paths:
            if path in self.skipped:
                continue
            try:
                shape = read_shape(path, columns=self.columns)
                if (shape.vertices == shape.vertices[0]).all():
                    raise ValueError(f"{path} is a single point, and has no shape")
            except (ValueError, OSError, ModuleNotFoundError) as error:
                print(f"skipped: {error}", file=sys.stderr)
                self.skipped.add(path)
            else:
                yield path, shape

    def fail_if_any_skipped(self) -> None:
        if self.skipped:
            raise ValueError(f"{len(self.skipped)} of the files could not be read")


def expand(paths: Iterable[Path]) -> list[Path]:
    """The files, and the shape files below the folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = shape_files(visible_files(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} holds no shape files ({', '.join(SUFFIXES)})")
        found |= {file.resolve(): file for file in files}
    return list(found.values())
